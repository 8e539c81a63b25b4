#include "octavo/formats/onnx/read/ops/ops.h"

#include <algorithm>

namespace octavo::onnx {

ReadOp find_op(std::string_view name) {
  static const OpTable kAll = [] {
    OpTable all;
    for (const auto family :
         {attention_ops, elementwise_ops, indexing_ops, movement_ops, normalization_ops,
          product_ops, quantized_ops, reduction_ops, sampling_ops, spatial_ops}) {
      all.merge(family());
    }
    return all;
  }();
  const auto row = kAll.find(name);
  return row == kAll.end() ? nullptr : row->second;
}

Term spread_over_axes(Term values, const std::vector<int>& axes, Term defaults) {
  if (!values.dim(0).is(std::ssize(axes))) {
    fail("expected {} values, one for each axis, found {}", axes.size(),
         to_string(values.fact().shape()));
  }
  const auto rank = static_cast<int>(fixed_size(defaults, 0));
  if (axes == axis_range(0, rank)) return values;
  std::vector<int64_t> sources;
  for (int axis = 0; axis < rank; ++axis) {
    const auto given = std::ranges::find(axes, axis);
    sources.push_back(given == axes.end() ? axis : rank + (given - axes.begin()));
  }
  return concat({defaults, values}).gather(0, values.ints(sources));
}

Term merge_axes(Term x, int begin, int end) {
  if (end == begin) return x.unsqueeze({begin});
  if (end == begin + 1) return x;
  const Term shape = concat({x.sizes(0, begin), x.count(begin, end), x.sizes(end, x.rank())});
  return x.apply(op::Reshape{.allow_zero = true}, {shape});
}

int spatial_rank(Term x) {
  if (x.rank() < 3 || x.rank() > 5) {
    unsupported("its input has {} axes, and only 3 to 5 are supported", x.rank());
  }
  return x.rank() - 2;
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
