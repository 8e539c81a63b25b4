#include <cmath>

#include "octavo/passes/passes.h"
#include "passes/net.h"

namespace octavo::testing {
namespace {

using enum UnaryKind;
using enum BinaryKind;

void check(const std::vector<Case>& cases) { check_cases(simplify, 2e-5, cases); }

Term image(Net& n) { return n.input({-2, 4, 5, 5}); }
Term rows(Net& n) { return n.input({-2, 3, 6}); }
Term batch_norm(Term x, const Shape& shape) {
  const Term scaled = x * x.net->weights(shape);
  return scaled + x.net->weights(shape);
}

TEST(Simplify, FoldsScalesAndShiftsIntoLayers) {
  check({
      {"batch norm", "Conv", [](Net& n) { return batch_norm(image(n).conv(3), {3, 1, 1}); }},
      {"channels last", "Conv",
       [](Net& n) { return batch_norm(image(n).conv(3, 1, Layout::ChannelsLast), {3}); }},
      {"every operator", "Conv",
       [](Net& n) {
         const Term y = (image(n).conv(3) - n.weights({1, 3, 1, 1})) / n.weights({3, 1, 1});
         return n.number(2) - (y * 3);
       }},
      {"grouped transposed convolution", "ConvTranspose",
       [](Net& n) {
         const op::ConvTranspose conv{Window::dense({2, 2}), 2};
         return batch_norm(image(n).then(conv, {n.weights({4, 3, 2, 2})}), {6, 1, 1});
       }},
      {"dense", "MatMul", [](Net& n) { return batch_norm(rows(n).dense(4), {4}); }},
      {"batched and transposed matrix", "MatMul",
       [](Net& n) {
         const Term x = n.input({2, 3, 6});
         return batch_norm(x.then(op::MatMul{true}, {n.weights({2, 4, 6})}), {4});
       }},
      {"group norm", "GroupNorm",
       [](Net& n) {
         const Term y = image(n).then(op::GroupNorm{2}, {n.weights({4}), n.weights({4})});
         return batch_norm(y, {4, 1, 1});
       }},
      {"shared weights", "Conv Conv Add",
       [](Net& n) {
         const Term x = image(n);
         const Term w = n.weights({3, 4, 1, 1});
         const op::Conv conv{Window::dense({1, 1})};
         const Term first = batch_norm(x.then(conv, {w}), {3, 1, 1});
         return first + x.then(conv, {w});
       }},
      {"float bias for quantized weights", "Dequantize MatMul",
       [](Net& n) {
         return rows(n).then(op::MatMul{}, {n.quantized_weights({6, 4}, 1)}) + n.weights({4});
       }},
      {"quantized bias", "Dequantize Conv",
       [](Net& n) { return image(n).conv(3) + n.quantized_weights({1, 3, 1, 1}, 1); }},
  });
}

TEST(Simplify, LeavesLayersThatCannotAbsorb) {
  check({
      {"along the width", kUnchanged, [](Net& n) { return image(n).conv(5) * n.weights({5}); }},
      {"more axes", kUnchanged, [](Net& n) { return rows(n).dense(4) + n.weights({1, 1, 1, 4}); }},
      {"more channels", kUnchanged, [](Net& n) { return rows(n).dense(1) + n.weights({4}); }},
      {"result is an output", kUnchanged, [](Net& n) { return image(n).conv(3).shown() * 2; }},
      {"dividend", kUnchanged, [](Net& n) { return n.number(2) / image(n).conv(3); }},
      {"infinite scale", kUnchanged, [](Net& n) { return image(n).conv(3) / 0; }},
      {"weights quantized along their inputs", kUnchanged,
       [](Net& n) { return rows(n).then(op::MatMul{}, {n.quantized_weights({6, 4}, 0)}) * 2; }},
      {"computed weights", kUnchanged,
       [](Net& n) {
         const Term x = rows(n);
         return x.then(op::MatMul{true}, {x}) * 2;
       }},
      {"tied matrices", kUnchanged,
       [](Net& n) {
         const Term w = n.weights({6, 6});
         return rows(n).then(op::MatMul{}, {w}).then(op::MatMul{}, {w}) * 2;
       }},
  });
}

TEST(Simplify, MergesChainsOfArithmetic) {
  check({
      {"two norms", "Mul Add", [](Net& n) { return batch_norm(batch_norm(rows(n), {6}), {6}); }},
      {"scales", "Mul", [](Net& n) { return rows(n) * 2 / 3 * 5; }},
      {"neutral", "Relu", [](Net& n) { return ((rows(n) * 1) + 0).relu() / 1; }},
      {"neutral but broadcast", kUnchanged,
       [](Net& n) { return rows(n) + n.term(Tensor::zeros(DType::Float32, {2, 1, 1, 1})); }},
      {"zero minus", kUnchanged, [](Net& n) { return n.number(0) - rows(n); }},
      {"no shorter", kUnchanged, [](Net& n) { return (rows(n) - 3) / 7; }},
      {"integers", kUnchanged, [](Net& n) { return n.input({9}, DType::Int32) / 4 * 4; }},
      {"outer product", kUnchanged,
       [](Net& n) { return rows(n) * n.weights({3, 1}) * n.weights({6}); }},
      {"underflow", kUnchanged, [](Net& n) { return rows(n) * 1e-30 * 1e-30; }},
      {"a bias after a mask", kUnchanged,
       [](Net& n) { return ((n.number(1) - rows(n)) * -1e9) + n.weights({6}); }},
      {"sizes", kUnchanged,
       [](Net& n) { return (rows(n).size(0).then(op::Cast{}) / 41 * 41).then(Floor); }},
      {"clips", "Clip", [](Net& n) { return rows(n).then(Max, -1).then(Min, 2).relu(); }},
      {"disjoint clips", "Clip",
       [](Net& n) { return rows(n).then(Clip, -3, -2).then(Clip, 1, 2); }},
      {"bound with more axes", kUnchanged,
       [](Net& n) { return n.input({4}).then(Max, n.weights({1, 1})); }},
      {"one slope", "LeakyRelu", [](Net& n) { return rows(n).then(Prelu, n.weights({1})); }},
      {"many slopes", kUnchanged, [](Net& n) { return rows(n).then(Prelu, n.weights({6})); }},
      {"square", "Mul", [](Net& n) { return rows(n).then(Pow, 2); }},
  });
}

struct Formula {
  std::string ops;
  Term (*of)(Term x);
};

/// Checks each formula on an input, and on a layer's result, which must not swallow a part of it.
void check_formulas(const std::vector<Formula>& formulas) {
  for (const Formula& formula : formulas) {
    const std::string name = "formula " + std::to_string(&formula - formulas.data());
    const std::string after_layer =
        formula.ops == kUnchanged ? kUnchanged : "MatMul " + formula.ops;
    check({{name, formula.ops, [&](Net& n) { return formula.of(rows(n)); }},
           {name, after_layer, [&](Net& n) { return formula.of(rows(n).dense(6)); }}});
  }
}

Term erf_step(Term x) { return (x / std::sqrt(2.0)).then(Erf) + 1; }
Term tanh_step(Term inner) { return (inner * 0.7978845608).then(Tanh) + 1; }

TEST(Simplify, RecognizesActivations) {
  check_formulas({
      {"Silu", [](Term x) { return x * x.then(Sigmoid); }},
      {"Silu", [](Term x) { return x.then(Sigmoid) * x; }},
      {"HardSigmoid", [](Term x) { return (x + 3).then(Clip, 0, 6) / 6; }},
      {"HardSigmoid", [](Term x) { return (x + 3).relu().then(Min, 6) * 0.16666667; }},
      {"HardSwish", [](Term x) { return x * x.then(HardSigmoid, 1.0F / 6, 0.5F); }},
      {"HardSwish", [](Term x) { return x * (x + 3).then(Clip, 0, 6) / 6; }},
      {"HardSwish", [](Term x) { return x * ((x + 3).then(Clip, 0, 6) / 6); }},
      {"HardSwish", [](Term x) { return x / 6 * (x + 3).then(Clip, 0, 6); }},
      {"HardSwish", [](Term x) { return x * ((x / 6) + 0.5).then(Min, 1).then(Max, 0); }},
      {"Mish", [](Term x) { return x * x.then(Softplus).then(Tanh); }},
      {"Mish", [](Term x) { return x * (x.then(Exp) + 1).then(Log).then(Tanh); }},
      {"Gelu", [](Term x) { return x * erf_step(x) * 0.5; }},
      {"Gelu", [](Term x) { return x * 0.5 * erf_step(x); }},
      {"Gelu", [](Term x) { return x * (erf_step(x) / 2); }},
      {"Gelu", [](Term x) { return x * (((x * 0.70710678).then(Erf) * 0.5) + 0.5); }},
      {"GeluTanh", [](Term x) { return x * 0.5 * tanh_step(x + (x.then(Pow, 3) * 0.044715)); }},
      {"GeluTanh", [](Term x) { return x * (tanh_step(x + (x * x * x * 0.044715)) * 0.5); }},
      {"GeluTanh", [](Term x) { return x * 0.5 * tanh_step(x * ((x * 0.044715 * x) + 1)); }},
      {kUnchanged, [](Term x) { return x * x.then(Sigmoid).shown(); }},
      {kUnchanged, [](Term x) { return x * x.relu().then(Sigmoid); }},
      {kUnchanged, [](Term x) { return x * x.then(HardSigmoid, 0.2F, 0.5F); }},
      {kUnchanged, [](Term x) { return x * erf_step(x) * 0.501; }},
      {kUnchanged, [](Term x) { return x.then(Clip, 0, 6) / 5; }},
      {kUnchanged,
       [](Term x) {
         return x * erf_step(x) * x.net->term(Tensor::of<float>({1, 1, 1, 1}, {0.5F}));
       }},
  });
}

Term deviation(Term centred, int axis = 2) {
  return (centred.then(Pow, 2).mean({axis}) + 1e-3).then(Sqrt);
}

TEST(Simplify, RecognizesLayerNorm) {
  check_formulas({
      {"LayerNorm",
       [](Term x) {
         const Term centred = x - x.mean({2});
         return batch_norm(centred / deviation(centred), {6});
       }},
      {"LayerNorm",
       [](Term x) { return (x - x.mean({2})) * deviation(x - x.mean({2})).then(Reciprocal); }},
      {"LayerNorm",
       [](Term x) {
         const Term mean = x.mean({2});
         const Term gain = deviation(x - mean).then(Reciprocal) * x.net->weights({6});
         return (x * gain) + (x.net->weights({6}) - (mean * gain));
       }},
  });
  check({{"another axis", "ReduceMean Sub Mul ReduceMean Add Sqrt Div", [](Net& n) {
            const Term x = rows(n);
            const Term centred = x - x.mean({1});
            return centred / deviation(centred, 1);
          }}});
}

TEST(Simplify, KeepsTheSourcesNamesAndSharesUnchangedWeights) {
  Net n;
  n.set_scope("stem");
  const Term stem = image(n).conv(3).named("stem_out");
  n.set_scope("norm");
  const Term norm = batch_norm(stem, {3, 1, 1}).named("norm_out");
  n.set_scope("head");
  const Graph before = n.finish(norm.conv(2) + n.weights({2, 1, 1}));
  const Graph after = simplify(before);
  ASSERT_EQ(ops_of(after), "Conv Conv");
  EXPECT_EQ(after.nodes()[0].name, "stem");
  EXPECT_EQ(after.value(after.nodes()[0].output()).name, "norm_out");
  EXPECT_EQ(after.constant(after.nodes()[1].inputs[1])->data(),
            before.constant(before.nodes()[3].inputs[1])->data());
}

TEST(Simplify, CollapsesChainsOfAnyDepth) {
  Net n;
  Term x = rows(n).dense(6);
  for (int i = 0; i < 1000; ++i) x = (x + 0.25).transpose({0, 2, 1}).transpose({0, 2, 1});
  EXPECT_EQ(ops_of(simplify(n.finish(x))), "MatMul");
}

}  // namespace
}  // namespace octavo::testing
