// Layers as Keras and TensorFlow spell them.
#include <cmath>

#include "octavo/passes/passes.h"
#include "passes/net.h"

namespace octavo::testing {
namespace {

using enum UnaryKind;
using enum op::Reduce::Kind;
constexpr Layout kLast = Layout::ChannelsLast;

void check(const std::vector<Case>& cases) { check_cases(simplify, 2e-5, cases); }

Term image(Net& n) { return n.input({-2, 4, 5, 6}); }
Term open_image(Net& n) { return n.input({-2, -4, -5, 6}); }
Term sequence(Net& n) { return n.input({-2, -7, 6}); }

Term batch_norm(Term x) {
  const Term scaled = x * x.net->weights({x.fact().shape().back()});
  return scaled + x.net->weights({x.fact().shape().back()});
}

Term int32(Net& n, const std::vector<int32_t>& values) { return n.term(Tensor::vector(values)); }
Term shape_of(Term x) { return x.then(op::ShapeOf{}).then(op::Cast{DType::Int32}); }
Term product(Term sizes) { return sizes.then(op::Reduce{Product, {0}}); }
Term reshape_to(Term x, const std::vector<Term>& sizes) {
  return x.then(op::Reshape{.allow_zero = true}, {concat(0, sizes).then(op::Cast{DType::Int64})});
}

TEST(SimplifyKeras, RecognizesActivations) {
  const auto after_layer = [](Term (*activation)(Term)) {
    return [=](Net& n) { return activation(batch_norm(image(n).conv(3, 1, kLast))); };
  };
  check({
      {"swish", "Conv Silu", after_layer([](Term x) { return x * (x * 1).then(Sigmoid); })},
      {"hard swish", "Conv HardSwish",
       after_layer([](Term x) { return x * ((x + 3).then(Clip, 0, 6) * (1.0 / 6)); })},
      {"hard sigmoid", "Conv HardSigmoid",
       after_layer([](Term x) { return (x + 3).then(Clip, 0, 6) / 6; })},
      {"gelu by erfc", "Conv Gelu", after_layer([](Term x) {
         const Term half = x * 0.5;
         return half * (x.net->number(1) - (x.then(Neg) * std::sqrt(0.5)).then(Erf));
       })},
      {"prelu", "Conv Prelu", after_layer([](Term x) {
         const Term above = x.relu();
         return above + (x.net->weights({1, 1, 3}).then(Neg) * x.then(Neg).relu());
       })},
      {"leaky relu", "Conv LeakyRelu", after_layer([](Term x) {
         const Term above = x.relu();
         return above - (x.then(Neg).relu() * 0.1);
       })},
      {"leaky relu with a ceiling", kUnchanged,
       [](Net& n) {
         const Term x = image(n);
         return x.then(Clip, 0, 2) - (x.then(Neg).relu() * 0.1);
       }},
      {"reciprocal", "Exp Div",
       [](Net& n) {
         const Term x = image(n);
         return x.then(Exp).then(Reciprocal) * x;
       }},
      {"rescaling and normalization", "Mul Add",
       [](Net& n) { return ((image(n) / 255) + 0 - n.weights({6})) / n.weights({1, 1, 1, 6}); }},
  });
}

Term softmax(Term x, const std::vector<int>& axes, const std::vector<int>& summed) {
  const Term power = (x - x.then(op::Reduce{Max, axes})).then(Exp);
  return power / power.then(op::Reduce{Sum, summed});
}

TEST(SimplifyKeras, RecognizesSoftmax) {
  check({
      {"one axis", "Softmax", [](Net& n) { return softmax(image(n), {1}, {1}); }},
      {"two axes", kUnchanged, [](Net& n) { return softmax(image(n), {1, 2}, {1, 2}); }},
      {"different axes", kUnchanged, [](Net& n) { return softmax(image(n), {1}, {2}); }},
  });
}

Term square(Term x) { return x * x; }

/// As tf.nn.moments has it, with a correction for the rounding of the mean.
Term inverse_deviation(Term x, const std::vector<int>& axes) {
  const Term centred = x - x.mean(axes);
  const Term variance = square(centred).mean(axes) - square(centred.mean(axes));
  return (variance.then(BinaryKind::Max, 0) + 1e-3).then(Sqrt).then(Reciprocal);
}

Term normalized(Term x, const std::vector<int>& axes, const Shape& parameters) {
  const Term gain = inverse_deviation(x, axes) * x.net->weights(parameters);
  return ((x - x.mean(axes)) * gain) + x.net->weights(parameters);
}

TEST(SimplifyKeras, RecognizesNormalizations) {
  check({
      {"layer", "LayerNorm", [](Net& n) { return normalized(open_image(n), {3}, {6}); }},
      {"with a negated mean", "LayerNorm",
       [](Net& n) {
         const Term x = image(n);
         const Term gain = inverse_deviation(x, {3}) * n.weights({6});
         return (x * gain) + ((x.mean({3}).then(Neg) * gain) + n.weights({6}));
       }},
      {"gains that differ", "ReduceMean Sub Mul ReduceMean Add Sqrt Reciprocal Mul Mul Mul Sub",
       [](Net& n) {
         const Term x = image(n);
         const Term inverse = (square(x - x.mean({3})).mean({3}) + 1).then(Sqrt).then(Reciprocal);
         return (x * inverse) - (x.mean({3}) * (inverse * n.weights({6})));
       }},
      {"layer, as a batch norm of rows", "LayerNorm",
       [](Net& n) {
         const Term x = sequence(n);
         const Term count = product(shape_of(x).slice(0, 0, 2));
         const Term y = reshape_to(x, {int32(n, {1}), count, int32(n, {6, 1})});
         const Term ones = n.number(1).then(op::Expand{}, {count.then(op::Cast{DType::Int64})});
         const Term gain = inverse_deviation(y, {0, 2, 3}) * ones.then(op::Unsqueeze{{1, 2}});
         return batch_norm(reshape_to((y - y.mean({0, 2, 3})) * gain, {shape_of(x)}));
       }},
      {"instance", "GroupNorm", [](Net& n) { return normalized(open_image(n), {1, 2}, {6}); }},
      {"group", "GroupNorm",
       [](Net& n) {
         const Term x = image(n).reshape({-1, 4, 5, 2, 3});
         return normalized(x, {1, 2, 4}, {1, 1, 1, 2, 3}).reshape({-1, 4, 5, 6});
       }},
  });
}

Term tensordot(Term x, int32_t columns) {
  Net& n = *x.net;
  const Term leading = shape_of(x).slice(0, 0, -1);
  const Term rows = reshape_to(x, {product(leading), product(shape_of(x).slice(0, -1, 9))});
  return reshape_to(rows.dense(columns), {leading, int32(n, {columns})});
}

Term conv_1d(Term x, Term weights) {
  const op::Conv conv{Window::dense({1, 3}), 1, kLast};
  return x.then(op::Unsqueeze{{1}}).then(conv, {weights}).then(op::Squeeze{{1}});
}

Term repeated(Term x, int axis, int32_t count) {
  Shape repeats(5, 1);
  repeats[axis + 1] = count;
  const Term tiled = x.then(op::Unsqueeze{{axis + 1}}).then(op::Tile{}, {x.net->sizes(repeats)});
  const Term sizes = shape_of(x);
  return reshape_to(tiled, {sizes.slice(0, 0, axis), sizes.slice(0, axis, axis + 1) * count,
                            sizes.slice(0, axis + 1, 4)});
}

TEST(SimplifyKeras, UnwrapsLayersFromReshapes) {
  check({
      {"dense on a sequence", "MatMul Relu MatMul",
       [](Net& n) { return tensordot(batch_norm(tensordot(sequence(n), 4)).relu(), 3); }},
      {"dense whose rows are regrouped", kUnchanged,
       [](Net& n) { return n.input({2, 3, 6}).reshape({6, 6}).dense(4).reshape({3, 2, 4}); }},
      {"a bias for each head", "MatMul Reshape",
       [](Net& n) { return sequence(n).dense(8).reshape({0, 0, 2, 4}) + n.weights({2, 4}); }},
      {"a bias that heads share", kUnchanged,
       [](Net& n) { return sequence(n).dense(8).reshape({0, 0, 2, 4}) + n.weights({4}); }},
      {"a bias across rows", kUnchanged,
       [](Net& n) { return n.input({2, 6}).dense(4).reshape({4, 2}) + n.weights({4, 1}); }},
      {"causal Conv1D", "Conv Relu",
       [](Net& n) {
         const Term x = sequence(n).pad({0, 2, 0, 0, 0, 0});
         return batch_norm(conv_1d(x, n.weights({4, 6, 1, 3})) + n.weights({4})).relu();
       }},
      {"quantized Conv1D", "Dequantize Conv",
       [](Net& n) {
         return batch_norm(conv_1d(sequence(n), n.quantized_weights({4, 6, 1, 3}, 0)));
       }},
      {"Conv1D with its activation inside", "Conv Relu MaxPool",
       [](Net& n) {
         const op::Pool pool{.window = Window::dense({2, 1}), .layout = kLast};
         const Term x = sequence(n).then(op::Unsqueeze{{2}}).conv(3, 1, kLast).relu();
         return x.then(pool).then(op::Squeeze{{2}});
       }},
      {"Conv1DTranspose", "ConvTranspose",
       [](Net& n) {
         const op::ConvTranspose conv{{{1, 3}, {1, 2}, {1, 1}, {0, 0}, {0, 1}}, 1, kLast};
         const Term x = sequence(n).then(op::Unsqueeze{{1}});
         return batch_norm(x.then(conv, {n.weights({6, 4, 1, 3})}).then(op::Squeeze{{1}}));
       }},
      {"upsampling", "Resize",
       [](Net& n) { return repeated(repeated(open_image(n), 1, 2), 2, 3); }},
      {"tiling", kUnchanged,
       [](Net& n) {
         const Term x = image(n).then(op::Unsqueeze{{1}});
         return x.then(op::Tile{}, {n.sizes({1, 2, 1, 1, 1})}).reshape({-1, 8, 5, 6});
       }},
  });
}

Term padded_maximum(Term x) {
  return x.pad({0, 1, 1, 0, 0, 1, 1, 0})
      .then(op::Pool{.window = Window::dense({3, 3}), .layout = kLast});
}

TEST(SimplifyKeras, FoldsZerosIntoAMaximumOfNonNegativeValues) {
  check({
      {"relu", "Relu MaxPool", [](Net& n) { return padded_maximum(image(n).relu()); }},
      {"integers from zero", "Quantize Dequantize MaxPool",
       [](Net& n) { return padded_maximum(image(n).rounded({0.1F, -128}, DType::Int8)); }},
      {"other integers", kUnchanged,
       [](Net& n) { return padded_maximum(image(n).rounded({0.1F, 0}, DType::Int8)); }},
  });
}

Term padded_layer(Net& n, Affine before, Affine after) {
  const Term x = image(n).rounded(before).pad({0, 0, 0, 0, 0, 1, 1, 0});
  return x.rounded(after).conv(2, 3, kLast);
}

TEST(SimplifyKeras, FoldsPaddingThatIsQuantizedLikeItsInput) {
  check({
      {"alike", "Quantize Dequantize Conv",
       [](Net& n) { return padded_layer(n, {0.1F, 9}, {0.1F, 9}); }},
      {"coarser", kUnchanged, [](Net& n) { return padded_layer(n, {0.1F, 9}, {0.3F, 9}); }},
  });
}

Term layer_of(Term weights) {
  const op::Conv conv{Window::dense({1, 1}), 1, kLast};
  return weights.net->input({1, 2, 2, weights.fact().shape()[1]}).then(conv, {weights});
}

Term two_filters(Net& n, int8_t weight) {
  return n.term(Tensor::of<int8_t>({2, 1, 1, 1}, {5, weight})).dequantize({0.5F, 0});
}

TEST(SimplifyKeras, FoldsBatchNormsIntoQuantizedWeights) {
  check({
      {"behind a transpose", "Dequantize Conv",
       [](Net& n) {
         const Term weights = n.quantized_weights({1, 1, 6, 4}, 3).transpose({3, 2, 0, 1});
         return batch_norm(layer_of(weights) + n.weights({4}));
       }},
      {"depthwise with a multiplier", "Dequantize Conv",
       [](Net& n) {
         const Term weights = n.quantized_weights({3, 3, 6, 2}, 3).reshape({3, 3, 1, 12});
         const op::Conv conv{Window::dense({3, 3}), 6, kLast};
         return batch_norm(image(n).then(conv, {weights.transpose({3, 2, 0, 1})}));
       }},
      {"dense", "Dequantize MatMul",
       [](Net& n) {
         return batch_norm(sequence(n).then(op::MatMul{}, {n.quantized_weights({6, 4}, 1)}));
       }},
      {"a dead channel", "Dequantize Conv",
       [](Net& n) { return layer_of(two_filters(n, 9)) * n.term(Tensor::vector<float>({2, 0})); }},
      {"no room for the sign", kUnchanged,
       [](Net& n) { return layer_of(two_filters(n, -128)) * -2; }},
  });
}

TEST(SimplifyKeras, KeepsWeightScalesPositive) {
  Net n;
  const Term gains = n.term(Tensor::vector<float>({3, -2}));
  const Graph graph = simplify(n.finish(layer_of(two_filters(n, 9)) * gains));
  const Node& weights = graph.nodes().front();
  EXPECT_EQ(weights.op, Op(op::Dequantize{{DType::Int8, {{1.5F, 0}, {1, 0}}, 0}}));
  EXPECT_EQ(*graph.constant(weights.inputs[0]), Tensor::of<int8_t>({2, 1, 1, 1}, {5, -9}));
}

}  // namespace
}  // namespace octavo::testing
