#include <algorithm>
#include <cmath>
#include <ranges>

#include "octavo/formats/common/axes.h"
#include "octavo/formats/tflite/write/legal/legal.h"
#include "octavo/formats/tflite/write/legal/rules.h"
#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"
#include "octavo/passes/spell_out.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

using B = BinaryKind;
using U = UnaryKind;

/// How many axes the kernels that a node becomes can broadcast over, if it needs them to.
std::optional<int> most_broadcast_axes(const Node& node) {
  if (const auto* binary = node.as<op::Binary>()) {
    const auto kinds = {B::Add, B::Sub, B::Mul, B::Div, B::Min, B::Max};
    return std::ranges::count(kinds, binary->kind) > 0 ? 5 : 4;
  }
  const op::Unary* clip = as_unary(&node, U::Clip);
  if (node.is<op::Select>() || as_unary(&node, U::Reciprocal) != nullptr ||
      (clip != nullptr && !is_fusable_clip(*clip))) {
    return 5;
  }
  return {};
}

Term sign_of(Term x) {
  return less(x.like(0), x).cast(x.dtype()) - less(x, x.like(0)).cast(x.dtype());
}

/// C's remainder. It takes no magnitude of x, since the least integer of a type has none.
Term integer_fmod(Term x, Term divisor) {
  const Term wide = size_of(x.dtype()) < 4 ? x.cast(DType::Int32) : x;
  const Term size = divisor.cast(wide.dtype()).unary(U::Abs);
  const Term rest = wide.binary(B::Mod, size);
  const Term zero = wide.like(0);
  const Term is_negative = less(wide, zero).binary(B::And, less(zero, rest));
  return is_negative.select(rest - size, rest).cast(x.dtype());
}

bool has_kernel(const Quantization& quantization, bool is_weights) {
  const auto is_usual = [&](const Affine& channel) {
    return std::isnormal(channel.scale) && channel.scale > 0 &&
           (size_of(quantization.dtype) == 1 || channel.zero_point == 0);
  };
  const bool is_byte = size_of(quantization.dtype) == 1;
  return std::ranges::all_of(quantization.channels, is_usual) &&
         (is_byte || quantization.dtype == DType::Int16) &&
         (quantization.per_tensor() || (is_weights && is_byte));
}

/// The scales and the zero points, as floats that broadcast with x.
std::pair<Term, Term> parameters(Term x, const Quantization& quantization) {
  std::vector<float> scales;
  std::vector<float> zero_points;
  for (const Affine& channel : quantization.channels) {
    scales.push_back(channel.scale);
    zero_points.push_back(static_cast<float>(channel.zero_point));
  }
  const auto spread = [&](const std::vector<float>& list) {
    const Term vector = x.tensor(Tensor::vector(list));
    return quantization.per_tensor() ? vector.scalar() : vector.along(quantization.axis, x.rank());
  };
  return {spread(scales), spread(zero_points)};
}

/// The sizes that the first `count` axes of a result have, of which a and b have the last ones.
Term batch_sizes(Term a, Term b, int count) {
  Terms sizes;
  for (int back = count + 2; back > 2; --back) {
    const auto size = [&](Term x) {
      return back <= x.rank() ? x.size(x.rank() - back) : x.ints({1});
    };
    sizes.push_back(size(a).binary(B::Max, size(b)));
  }
  return concat(sizes);
}

}  // namespace

bool is_dense_layer(const Graph& graph, const Node& node) {
  const Fact& weights = graph.fact(node.inputs[1]);
  return weights.rank() == 2 && weights.dtype == DType::Float32 && is_stored(graph, node.inputs[1]);
}

Replacement clip_before_moving(Rewriter& rewriter, const Node& node) {
  if (as_unary(&node, U::Clip) == nullptr) return {};
  std::vector<const Node*> movers;
  const Node* source = rewriter.sole_producer(node.inputs[0]);
  while (source != nullptr && (is_reshaping(*source) || source->is<op::Slice, op::Transpose>())) {
    movers.push_back(source);
    source = rewriter.sole_producer(source->inputs[0]);
  }
  if (movers.empty() || source == nullptr ||
      !source->is<op::Conv, op::ConvTranspose, op::MatMul, op::Pool, op::Binary>()) {
    return {};
  }
  ValueId result = rewriter.add(node.op, {source->output()});
  for (const Node* mover : std::views::reverse(movers)) {
    std::vector<ValueId> inputs = mover->inputs;
    inputs[0] = result;
    result = rewriter.add(mover->op, inputs, mover->name);
  }
  return result;
}

Replacement flatten_elementwise(Rewriter& rewriter, const Node& node) {
  const std::optional<int> most = most_broadcast_axes(node);
  const Fact& result = rewriter.fact(node.output());
  if (!most || result.rank() <= *most) return {};
  Terms inputs = operands(rewriter, node);
  Term whole = inputs[0];
  for (const Term& input : inputs) {
    if (!same(whole.fact().dims, result.dims)) whole = whole.expand(input.shape());
  }
  for (Term& input : inputs) {
    const bool is_single = input.fact().shape() == Shape(input.rank(), 1);
    const bool is_whole = same(input.fact().dims, result.dims);
    input = (is_single || is_whole ? input : input.expand(whole.shape())).reshape({-1});
  }
  return with_sizes(inputs[0].apply(node.op, {inputs.begin() + 1, inputs.end()}), {whole.shape()})
      .id();
}

Replacement spell_arithmetic(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Unary, op::Binary>()) return {};
  const Terms inputs = operands(rewriter, node);
  const Term x = inputs[0];
  if (is_binary(node, B::Fmod)) {
    if (is_integer(x.dtype())) return integer_fmod(x, inputs[1]).id();
    return (sign_of(x) * x.unary(U::Abs).binary(B::Mod, inputs[1].unary(U::Abs))).id();
  }
  if (is_binary(node, B::Prelu) &&
      (x.dtype() != DType::Float32 || !same(x.fact().dims, rewriter.fact(node.output()).dims))) {
    return less(x, x.like(0)).select(x * inputs[1], x).id();
  }
  if (x.dtype() != DType::Int64 && x.dtype() != DType::UInt32) return {};
  if (as_unary(&node, U::Sign) != nullptr) return sign_of(x).id();
  if (as_unary(&node, U::Abs) != nullptr) return (x * sign_of(x)).id();
  return {};
}

Replacement spell_quantization(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Quantize, op::Dequantize>()) return {};
  const Term x(rewriter, node.inputs[0]);
  if (const auto* quantize = node.as<op::Quantize>()) {
    if (has_kernel(*quantize, false)) return {};
    const auto [scale, zero_point] = parameters(x, *quantize);
    const auto limit = [&](double end) {
      return to_vector<float>(cast(Tensor::scalar(end), quantize->dtype)).front();
    };
    const Term steps = (x / scale).unary(U::Round) + zero_point;
    return steps.unary(U::Clip, limit(-HUGE_VAL), limit(HUGE_VAL)).cast(quantize->dtype).id();
  }
  const op::Dequantize& dequantize = *node.as<op::Dequantize>();
  const bool is_weights = x.constant() != nullptr;
  // A bias keeps its integers for the layer that takes it.
  if (has_kernel(dequantize, is_weights) || (is_weights && x.dtype() == DType::Int32)) return {};
  const auto [scale, zero_point] = parameters(x, dequantize);
  return ((x.cast(DType::Float32) - zero_point) * scale).id();
}

Replacement fit_mat_mul(Rewriter& rewriter, const Node& node) {
  constexpr int kMostAxes = 5;
  constexpr int64_t kMostProducts = int64_t{1} << 24;
  if (!node.is<op::MatMul>() || is_dense_layer(rewriter.graph(), node)) return {};
  const Terms inputs = operands(rewriter, node);
  const Term a = inputs[0];
  const Term b = inputs[1];
  if (inputs.size() > 2) return (a.apply(node.op, {b}) + inputs[2]).id();
  const Fact& result = rewriter.fact(node.output());
  const int rank = result.rank();
  if (is_integer(a.dtype())) {
    // There is no kernel for plain integers, so every product is held in memory.
    Dims products = result.dims;
    products.push_back(a.dim(a.rank() - 1));
    if (!all_constant(products) || element_count(to_shape(products)) > kMostProducts) return {};
    const Term columns = node.as<op::MatMul>()->transpose_b ? b : b.swap_last_axes();
    return (a.unsqueeze({a.rank() - 1}) * columns.unsqueeze({b.rank() - 2}))
        .reduce(op::Reduce::Kind::Sum, {rank}, false)
        .id();
  }
  if (rank <= kMostAxes) return {};
  const Term batch = batch_sizes(a, b, rank - 2);
  const auto stacked = [&](Term x) {
    return merge_axes(x.expand(concat({batch, x.ints({1, 1})})), 0, rank - 2);
  };
  const Term product = stacked(a).apply(node.op, {stacked(b)});
  return with_sizes(product, {batch, product.sizes(1, 3)}).id();
}

Replacement reduce_by_axes(Rewriter& rewriter, const Node& node) {
  using Kind = op::Reduce::Kind;
  constexpr int64_t kMostTerms = 1 << 14;
  const auto* op = node.as<op::Reduce>();
  if (op == nullptr || (op->kind != Kind::Sum && op->kind != Kind::Mean)) return {};
  const Term x(rewriter, node.inputs[0]);
  if (x.dtype() != DType::Float32 ||
      rewriter.graph().produced_by<op::Dequantize>(x.id()) != nullptr) {
    return {};
  }
  const Shape sizes = permuted(x.fact().shape(), op->axes);
  if (sizes.size() < 2 ||
      (std::ranges::count(sizes, kOpen) == 0 && element_count(sizes) <= kMostTerms)) {
    return {};
  }
  return x.reduce(op->kind, {op->axes.back()}, op->keep_dims)
      .reduce(op->kind, {op->axes.begin(), op->axes.end() - 1}, op->keep_dims)
      .id();
}

Replacement fit_softmax(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Softmax>()) return {};
  op::Softmax softmax = *node.as<op::Softmax>();
  const Term x(rewriter, node.inputs[0]);
  const int last = x.rank() - 1;
  if (softmax.axis == last) return {};
  std::vector<int> swap = axis_range(0, x.rank());
  std::swap(swap[std::exchange(softmax.axis, last)], swap[last]);
  return x.transpose(swap).apply(softmax).transpose(swap).id();
}

Replacement fit_arg_reduce(Rewriter& rewriter, const Node& node) {
  const auto* op = node.as<op::ArgReduce>();
  if (op == nullptr || (!op->keep_dims && !op->last_of_ties)) return {};
  const Term x(rewriter, node.inputs[0]);
  const op::ArgReduce plain{op->largest, op->axis, false, false};
  const Term index = op->last_of_ties
                         ? x.size(op->axis).scalar() - 1 - reversed(x, op->axis).apply(plain)
                         : x.apply(plain);
  return (op->keep_dims ? index.unsqueeze({op->axis}) : index).id();
}

Replacement spell_local_response_norm(Rewriter& rewriter, const Node& node) {
  const auto* norm = node.as<op::LocalResponseNorm>();
  if (norm == nullptr) return {};
  const Term x(rewriter, node.inputs[0]);
  // The channels become the width of a map, for a pool to average the squares along.
  const Term squares =
      with_sizes(x * x, {x.count(0, x.rank() - 1), x.ints({1}), x.size(x.rank() - 1), x.ints({1})});
  const Term mean = padded(squares, 2, (norm->size - 1) / 2, norm->size / 2)
                        .apply(op::Pool{op::Pool::Kind::Average, Window::dense({1, norm->size}),
                                        false, false, Layout::ChannelsLast});
  const Term base = (with_sizes(mean, {x.shape()}) * norm->alpha) + norm->bias;
  return (x / base.binary(B::Pow, x.like(norm->beta))).id();
}

}  // namespace octavo::tflite::writing
