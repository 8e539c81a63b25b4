#include "octavo/formats/onnx/read/ops/ops.h"

namespace octavo::onnx {

ReadOp find_op(std::string_view name) {
  static const OpTable kAll = [] {
    OpTable all;
    for (const auto family :
         {attention_ops, elementwise_ops, indexing_ops, movement_ops, normalization_ops,
          product_ops, quantized_ops, recurrent_ops, reduction_ops, sampling_ops, spatial_ops}) {
      all.merge(family());
    }
    return all;
  }();
  const auto row = kAll.find(name);
  return row == kAll.end() ? nullptr : row->second;
}

Term over_softmax_axis(NodeReader& node, Term (*apply)(Term x, int axis)) {
  const Term x = node.input(0);
  if (node.opset() >= 13) return apply(x, node.axis(x.rank(), -1));
  const int first = node.axis(x.rank(), x.rank() == 1 ? 0 : 1);
  std::vector<int> axes = axis_range(first, x.rank());
  std::erase_if(axes, [&](int axis) { return x.dim(axis).is(1); });
  if (axes.size() <= 1) return apply(x, axes.empty() ? first : axes.front());
  Shape merged(first, 0);
  merged.push_back(-1);
  return apply(x.reshape(merged), first).reshape(x.shape());
}

}  // namespace octavo::onnx
