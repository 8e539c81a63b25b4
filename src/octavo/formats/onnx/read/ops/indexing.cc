#include <limits>

#include "octavo/formats/common/recipes/indexing.h"
#include "octavo/formats/onnx/read/ops/ops.h"

namespace octavo::onnx {
namespace {

Terms gather(NodeReader& node) {
  const Term x = node.input(0);
  return {x.gather(node.axis(x.rank(), 0), node.input(1))};
}

Terms gather_elements(NodeReader& node) {
  const Term x = node.input(0);
  return {x.apply(op::GatherElements{node.axis(x.rank(), 0)}, {node.input(1)})};
}

Terms gather_nd(NodeReader& node) {
  const Term x = node.input(0);
  const int batch_axes = resolve_axis(node.integer("batch_dims", 0), x.rank());
  return {x.apply(op::GatherNd{batch_axes}, {node.input(1)})};
}

op::Combine combine(NodeReader& node) {
  return node.choice("reduction", kCombineWords, op::Combine::Replace);
}

Terms scatter_elements(NodeReader& node) {
  const Term x = node.input(0);
  return {x.apply(op::ScatterElements{node.axis(x.rank(), 0), combine(node)},
                  {node.input(1), node.input(2)})};
}

Terms scatter_nd(NodeReader& node) {
  return {node.input(0).apply(op::ScatterNd{combine(node)}, {node.input(1), node.input(2)})};
}

Terms top_k(NodeReader& node) {
  const Term x = node.input(0);
  node.ignore("sorted");  // Sorted results satisfy both settings.
  const Term k = node.has("k") ? x.ints({node.integer("k")}) : node.sizes_input(1);
  return x.apply_all(op::TopK{node.axis(x.rank(), -1), node.flag("largest", true)}, {k});
}

Terms non_zero(NodeReader& node) { return {node.input(0).apply(op::NonZero{})}; }

Terms compress(NodeReader& node) {
  const Term x = node.input(0);
  const Term kept = node.input(1).apply(op::NonZero{}).squeeze({0});
  if (!node.has("axis")) return {merge_axes(x, 0, x.rank()).gather(0, kept)};
  return {x.gather(node.axis(x.rank(), 0), kept)};
}

Terms non_max_suppression(NodeReader& node) {
  const auto scalar = [&](int index, const Tensor& fallback) {
    const std::optional<Term> given = node.optional_input(index);
    return given ? given->scalar() : node.constant(fallback);
  };
  return {node.input(0).apply(
      op::NonMaxSuppression{node.flag("center_point_box")},
      {node.input(1), scalar(2, Tensor::scalar(int64_t{0})), scalar(3, Tensor::scalar(0.0F)),
       scalar(4, Tensor::scalar(-std::numeric_limits<float>::infinity()))})};
}

Terms trilu(NodeReader& node) {
  const Term x = node.input(0);
  const Term diagonal = recipes::diagonal_numbers(x);
  const Term k = node.optional_input(1).value_or(diagonal.like(0)).scalar();
  const Term kept = node.flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k);
  return {kept.select(x, x.like(0))};
}

Terms eye_like(NodeReader& node) {
  const DType dtype = dtype_of_code(node.integer("dtype", type_code(node.file_type(0))));
  node.set_float_type(0, dtype);
  const Term k = node.constant(Tensor::scalar(node.integer("k", 0)));
  return {equal(recipes::diagonal_numbers(node.input(0)), k).cast(widened(dtype))};
}

Terms one_hot(NodeReader& node) {
  Term indices = node.input(0).cast(DType::Int64);
  const Term depth = node.input(1).cast(DType::Int64).scalar();
  const Term values = node.input(2);
  node.set_float_type(0, node.file_type(2));
  indices = less(indices, indices.like(0)).select(indices + depth, indices);
  return {recipes::one_hot(indices, depth, entry(values, 1), entry(values, 0),
                           node.integer("axis", -1))};
}

Terms hardmax(NodeReader& node) {
  return {over_softmax_axis(node, [](Term x, int axis) {
    const Term best = x.apply(op::ArgReduce{.axis = axis});
    return equal(best, x.indices(axis).along(axis, x.rank())).cast(x.dtype());
  })};
}

Terms reverse_sequence(NodeReader& node) {
  return {recipes::reverse_sequence(node.input(0), node.input(1), node.integer("time_axis", 0),
                                    node.integer("batch_axis", 1))};
}

}  // namespace

OpTable indexing_ops() {
  return {
      {"Compress", compress},
      {"EyeLike", eye_like},
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"Hardmax", hardmax},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TopK", top_k},
      {"Trilu", trilu},
  };
}

}  // namespace octavo::onnx
