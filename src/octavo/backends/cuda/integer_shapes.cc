#include "octavo/backends/cuda/integer_shapes.h"

#include "octavo/base/error.h"

namespace octavo::cuda {

std::optional<IntegerGroup> match_integer_layer(const Lowering& lowering, const Node& root) {
  const std::optional<LayerGroup> group = lowering.match_layer(root);
  if (!group) return std::nullopt;
  const Node& node = *group->shared.layer;
  const int rank = lowering.graph().fact(node.inputs[1]).rank();
  const bool fits = node.is<op::Conv>() ? rank <= 4 : node.is<op::MatMul>() && rank == 2;
  if (!fits || !cpu::is_weight(lowering.graph(), node.inputs[1]) ||
      !lowering.source(node.inputs[0]).format.quantized()) {
    return std::nullopt;
  }
  IntegerGroup found{*group, cpu::describe_layer(lowering.shared(), group->shared)};
  if (!found.layer.arithmetic.input) return std::nullopt;
  return found;
}

Slides Slides::of(const Window& window, const Shape& input, const Shape& output) {
  const Window padded = resolve_padding(window, Shape(input.begin() + 1, input.end() - 1));
  const auto slide = [&](int axis) {
    checked_count(padded.extent(axis) + (output[axis + 1] * padded.strides[axis]));
    return Slide{checked_count(input[axis + 1]),        checked_count(output[axis + 1]),
                 checked_count(padded.size[axis]),      checked_count(padded.strides[axis]),
                 checked_count(padded.dilations[axis]), checked_count(padded.pads_before[axis])};
  };
  return {window.rank() == 2 ? slide(0) : Slide(), slide(window.rank() - 1)};
}

std::vector<int64_t> Slides::describe() const {
  return {y.size, y.stride, y.dilation, y.padding, x.size, x.stride, x.dilation, x.padding};
}

int32_t checked_count(int64_t count) {
  // With room to count on past the end by a grid's worth of tiles.
  constexpr int64_t kMost = 2'000'000'000;
  if (count > kMost) {
    unsupported(
        "the GPU's kernels take up to {} pixels, and this layer has {}. Use a smaller batch", kMost,
        count);
  }
  return static_cast<int32_t>(count);
}

}  // namespace octavo::cuda
