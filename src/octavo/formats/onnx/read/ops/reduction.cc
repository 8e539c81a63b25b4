#include <limits>

#include "octavo/formats/onnx/read/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using Kind = op::Reduce::Kind;

/// The operand and attributes that every Reduce op has.
struct Reduction {
  explicit Reduction(NodeReader& node)
      : x(node.input(0)),
        axes(sorted_axes(node.constant_list("axes", 1), x.rank())),
        keep_dims(node.flag("keepdims", true)) {
    if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  }

  Term sum(Term term) const { return term.reduce(Kind::Sum, axes, keep_dims); }
  /// `x` in a type that has roots and logarithms.
  Term real() const { return is_float(x.dtype()) ? x : x.cast(DType::Float64); }

  Term x;
  std::vector<int> axes;
  bool keep_dims;
};

template <Kind Which>
Terms reduce(NodeReader& node) {
  const Reduction r(node);
  return {r.x.reduce(Which, r.axes, r.keep_dims)};
}

Terms reduce_l1(NodeReader& node) {
  const Reduction r(node);
  return {r.sum(r.x.unary(UnaryKind::Abs))};
}

Terms reduce_sum_square(NodeReader& node) {
  const Reduction r(node);
  return {r.sum(r.x * r.x)};
}

Terms reduce_l2(NodeReader& node) {
  const Reduction r(node);
  const Term x = r.real();
  return {r.sum(x * x).unary(UnaryKind::Sqrt).cast(r.x.dtype())};
}

Terms reduce_log_sum(NodeReader& node) {
  const Reduction r(node);
  return {r.sum(r.real()).unary(UnaryKind::Log).cast(r.x.dtype())};
}

Terms reduce_log_sum_exp(NodeReader& node) {
  const Reduction r(node);
  const Term x = r.real();
  const Term largest = x.reduce(Kind::Max, r.axes);
  const Term infinity = x.like(std::numeric_limits<double>::infinity());
  const Term shift = less(largest.unary(UnaryKind::Abs), infinity).select(largest, x.like(0));
  const Term shifted = r.sum((x - shift).unary(UnaryKind::Exp)).unary(UnaryKind::Log);
  return {(shifted + (r.keep_dims ? shift : shift.squeeze(r.axes))).cast(r.x.dtype())};
}

template <bool Largest>
Terms arg_reduce(NodeReader& node) {
  const Term x = node.input(0);
  return {x.apply(op::ArgReduce{Largest, node.axis(x.rank(), 0), node.flag("keepdims", true),
                                node.flag("select_last_index")})};
}

Terms cum_sum(NodeReader& node) {
  const Term x = node.input(0);
  const std::vector<int> axes = resolve_axes(node.constant_list("axis", 1), x.rank());
  if (axes.size() != 1) fail("expected one axis, found {}", axes.size());
  return {x.apply(op::CumSum{axes.front(), node.flag("exclusive"), node.flag("reverse")})};
}

template <bool Log>
Terms softmax(NodeReader& node) {
  return {
      over_softmax_axis(node, [](Term x, int axis) { return x.apply(op::Softmax{axis, Log}); })};
}

template <Kind Which>
Terms global_pool(NodeReader& node) {
  const Term x = node.input(0);
  return {x.reduce(Which, axis_range(2, x.rank()))};
}

}  // namespace

OpTable reduction_ops() {
  return {
      {"ArgMax", arg_reduce<true>},
      {"ArgMin", arg_reduce<false>},
      {"CumSum", cum_sum},
      {"GlobalAveragePool", global_pool<Kind::Mean>},
      {"GlobalMaxPool", global_pool<Kind::Max>},
      {"LogSoftmax", softmax<true>},
      {"ReduceL1", reduce_l1},
      {"ReduceL2", reduce_l2},
      {"ReduceLogSum", reduce_log_sum},
      {"ReduceLogSumExp", reduce_log_sum_exp},
      {"ReduceMax", reduce<Kind::Max>},
      {"ReduceMean", reduce<Kind::Mean>},
      {"ReduceMin", reduce<Kind::Min>},
      {"ReduceProd", reduce<Kind::Product>},
      {"ReduceSum", reduce<Kind::Sum>},
      {"ReduceSumSquare", reduce_sum_square},
      {"Softmax", softmax<false>},
  };
}

}  // namespace octavo::onnx
