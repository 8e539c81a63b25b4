#include <algorithm>

#include "octavo/formats/onnx/read/ops/ops.h"

namespace octavo::onnx {
namespace {

/// Keeps products of a window's numbers far from overflow.
constexpr int64_t kMaxWindowValue = int64_t{1} << 30;

Shape window_list(NodeReader& node, std::string_view name, const Shape& fallback) {
  Shape list = node.integers(name);
  if (list.empty()) list = fallback;
  const auto is_absurd = [](int64_t value) { return value < 0 || value > kMaxWindowValue; };
  if (list.size() != fallback.size() || std::ranges::any_of(list, is_absurd)) {
    fail("expected {} sizes in '{}', found {}", fallback.size(), name, to_string(list));
  }
  return list;
}

/// The window over the node's first input, of `size` unless the node says otherwise.
Window read_window(NodeReader& node, const Shape& size) {
  Window window = Window::dense(window_list(node, "kernel_shape", size));
  window.strides = window_list(node, "strides", window.strides);
  window.dilations = window_list(node, "dilations", window.dilations);
  const Shape pads = window_list(node, "pads", Shape(2 * size.size(), 0));
  const std::string_view automatic = node.text("auto_pad", "");
  if (automatic == "VALID") return window;
  if (!automatic.empty()) window.padding = node.choice("auto_pad", kPaddingWords, window.padding);
  if (window.padding == Padding::Explicit) {
    window.pads_before.assign(pads.begin(), pads.begin() + window.rank());
    window.pads_after.assign(pads.begin() + window.rank(), pads.end());
  }
  return window;
}

Window filter_window(NodeReader& node) {
  Shape size(spatial_rank(node.input(0)));
  for (int axis = 0; axis < std::ssize(size); ++axis)
    size[axis] = fixed_size(node.input(1), axis + 2);
  return read_window(node, size);
}

Terms weights_and_bias(NodeReader& node) {
  Terms operands = {node.input(1)};
  if (const std::optional<Term> bias = node.optional_input(2)) operands.push_back(*bias);
  return operands;
}

Terms conv(NodeReader& node) {
  const op::Conv conv{filter_window(node), node.integer("group", 1)};
  return {node.input(0).apply(conv, weights_and_bias(node))};
}

Terms conv_transpose(NodeReader& node) {
  const Term x = node.input(0);
  Window window = filter_window(node);
  const Shape extra = window_list(node, "output_padding", Shape(window.rank(), 0));
  Shape wanted = node.integers("output_shape");
  if (std::ssize(wanted) == x.rank()) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && std::ssize(wanted) != window.rank()) {
    fail("expected {} sizes in 'output_shape', found {}", window.rank(), to_string(wanted));
  }
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (!wanted.empty() || window.padding != Padding::Explicit) {
      // What the full result has beyond size * stride, and then beyond the wanted size.
      Dim surplus = window.extent(axis) + extra[axis] - window.strides[axis];
      if (!wanted.empty()) {
        surplus = surplus + (Dim(fixed_size(x, axis + 2)) * window.strides[axis]) - wanted[axis];
      }
      if (!surplus.is_constant()) fail("'output_shape' is out of range");
      const int64_t cut = std::max<int64_t>(surplus.constant(), 0);
      window.pads_before[axis] = window.padding == Padding::SameUpper ? cut / 2 : cut - (cut / 2);
      window.pads_after[axis] = surplus.constant() - window.pads_before[axis];
    }
    window.pads_after[axis] -= extra[axis];
  }
  window.padding = Padding::Explicit;
  return {x.apply(op::ConvTranspose{window, node.integer("group", 1)}, weights_and_bias(node))};
}

op::Pool read_pool(NodeReader& node, op::Pool::Kind kind) {
  if (!node.has("kernel_shape")) fail("the attribute 'kernel_shape' is missing");
  const Window window = read_window(node, Shape(spatial_rank(node.input(0)), 0));
  return {kind, window, node.flag("ceil_mode") && window.padding == Padding::Explicit};
}

Terms max_pool(NodeReader& node) {
  node.ignore("storage_order");  // Only bears on the indices.
  return {node.input(0).apply(read_pool(node, op::Pool::Kind::Max))};
}

Terms average_pool(NodeReader& node) {
  op::Pool pool = read_pool(node, op::Pool::Kind::Average);
  pool.count_padding = node.flag("count_include_pad");
  // ONNX's tests count an overhang in the divisor here, but not elsewhere, and runtimes never do.
  if (pool.count_padding && pool.ceil_mode && std::ranges::max(pool.window.dilations) > 1) {
    unsupported("count_include_pad with both ceil_mode and dilations is ambiguous");
  }
  return {node.input(0).apply(pool)};
}

/// The p-th root of what `sum` makes of |x| to the p.
template <class Sum>
Term p_norm(NodeReader& node, const Sum& sum) {
  const Term x = node.input(0);
  const auto p = static_cast<double>(node.integer("p", 2));
  const Term powers = x.unary(UnaryKind::Abs).binary(BinaryKind::Pow, x.like(p));
  return sum(powers).binary(BinaryKind::Pow, x.like(1 / p));
}

Terms lp_pool(NodeReader& node) {
  op::Pool pool = read_pool(node, op::Pool::Kind::Average);
  if (pool.ceil_mode) unsupported("ceil_mode=1 is not supported");
  pool.count_padding = true;
  const auto taps = static_cast<double>(element_count(pool.window.size));
  return {p_norm(node, [&](Term x) { return x.apply(pool) * taps; })};
}

Terms global_lp_pool(NodeReader& node) {
  return {p_norm(node,
                 [](Term x) { return x.reduce(op::Reduce::Kind::Sum, axis_range(2, x.rank())); })};
}

Terms depth_to_space(NodeReader& node) {
  return {node.input(0).apply(
      op::DepthToSpace{node.integer("blocksize"), node.choice("mode", kBlockOrderWords, false)})};
}

Terms space_to_depth(NodeReader& node) {
  const Term x = node.input(0);
  const Term y = x.apply(op::SpaceToDepth{node.integer("blocksize")});
  if (!node.choice("mode", kBlockOrderWords, false)) return {y};
  const Term by_position = y.indices(1).reshape(concat({x.ints({-1}), x.size(1)}));
  return {y.gather(1, by_position.swap_last_axes().reshape(Shape{-1}))};
}

}  // namespace

OpTable spatial_ops() {
  return {
      {"AveragePool", average_pool},
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
      {"DepthToSpace", depth_to_space},
      {"GlobalLpPool", global_lp_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"SpaceToDepth", space_to_depth},
  };
}

}  // namespace octavo::onnx
