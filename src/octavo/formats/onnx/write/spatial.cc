#include <algorithm>

#include "octavo/base/integer.h"
#include "octavo/formats/onnx/write/node_writer.h"
#include "octavo/formats/onnx/write/windows.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

AttributeList window_attributes(const Window& window) {
  AttributeList attributes = {{"kernel_shape", window.size}, {"strides", window.strides}};
  if (is_dilated(window)) attributes.push_back({"dilations", window.dilations});
  if (window.padding == Padding::Explicit) {
    Shape pads = window.pads_before;
    pads.insert(pads.end(), window.pads_after.begin(), window.pads_after.end());
    attributes.push_back({"pads", pads});
  } else {
    attributes.push_back(word("auto_pad", kPaddingWords, window.padding));
  }
  return attributes;
}

/// Whether the pool's output has the sizes of the plain formula, rounded by `divide`.
bool rounds_by(int64_t (*divide)(int64_t, int64_t), const Window& window, const NodeWriter& out) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim size = out.fact(0).dims[axis + 2];
    if (!size.is_constant()) {
      if (divide != ceil_div) return false;
      continue;
    }
    const int64_t span =
        size.constant() + window.pads_before[axis] + window.pads_after[axis] - window.extent(axis);
    if (!out.result().dims[axis + 2].is(divide(span, window.strides[axis]) + 1)) return false;
  }
  return true;
}

/// A vector as axis 1 of a value of `rank` axes, which is at least 3.
Slot along_channels(NodeWriter& out, Slot vector, int rank) {
  Shape shape(rank - 1, 1);
  shape.front() = -1;
  return out.add("Reshape", {vector, out.ints(shape)});
}

Slot pad_with_zeros(NodeWriter& out, Slot x, const Shape& pads) {
  if (out.opset() >= 11) return out.add("Pad", {x, out.ints(pads)});
  return out.add("Pad", {x}, {{"pads", pads}});
}

}  // namespace

Slot write_op(const op::Conv& op, NodeWriter& out) {
  if (!is_float(out.fact(0).dtype)) unsupported("ONNX has no Conv on integers");
  AttributeList attributes = window_attributes(portable_window(op.window, out.fact(0)));
  attributes.push_back({"group", op.groups});
  return out.add("Conv", out.inputs(), attributes);
}

Slot write_op(const op::ConvTranspose& op, NodeWriter& out) {
  // A negative pad is output_padding where that can hold it, and otherwise a Pad of the result.
  const int rank = out.fact(0).rank();
  Window window = op.window;
  Shape output_padding(window.rank());
  Shape margins(size_t{2} * rank);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t after = std::max<int64_t>(-window.pads_after[axis], 0);
    (after < window.strides[axis] ? output_padding[axis] : margins[rank + axis + 2]) = after;
    window.pads_after[axis] += after;
    margins[axis + 2] = std::max<int64_t>(-window.pads_before[axis], 0);
    window.pads_before[axis] += margins[axis + 2];
  }
  AttributeList attributes = window_attributes(window);
  attributes.push_back({"group", op.groups});
  attributes.push_back({"output_padding", output_padding});
  if (std::ranges::max(margins) == 0) return out.add("ConvTranspose", out.inputs(), attributes);
  const Slot y = pad_with_zeros(
      out, out.add("ConvTranspose", {out.input(0), out.input(1)}, attributes), margins);
  return out.input_count() < 3 ? y : out.add("Add", {y, along_channels(out, out.input(2), rank)});
}

Slot write_op(const op::Pool& op, NodeWriter& out) {
  const bool is_max = op.kind == op::Pool::Kind::Max;
  const Window window = portable_window(op.window, out.fact(0));
  AttributeList attributes = window_attributes(window);
  out.need(is_max ? 10 : 19, is_dilated(window));
  out.need(12, !is_float(out.fact(0).dtype));
  if (op.ceil_mode && op.window.padding == Padding::Explicit &&
      !rounds_by(floor_div, window, out)) {
    // Before opset 22, ONNX's inferred shapes count a window that starts in the padding.
    out.need(rounds_by(ceil_div, window, out) ? 10 : 22);
    attributes.push_back(flag("ceil_mode", true));
  }
  if (!is_max) attributes.push_back(flag("count_include_pad", op.count_padding));
  return out.add(is_max ? "MaxPool" : "AveragePool", out.inputs(), attributes);
}

Slot write_op(const op::GroupNorm& op, NodeWriter& out) {
  const Fact& x = out.fact(0);
  const Model::Attribute epsilon{"epsilon", op.epsilon};
  if (x.dims[1].is(op.groups)) return out.add("InstanceNormalization", out.inputs(), {epsilon});
  if (out.opset() >= 21) {
    return out.add("GroupNormalization", out.inputs(), {epsilon, {"num_groups", op.groups}});
  }
  const auto filled = [&](float value) {
    return out.constant(cast(Tensor::vector(std::vector<float>(op.groups, value)), x.dtype));
  };
  const Slot grouped = out.add("Reshape", {out.input(0), out.ints({0, op.groups, -1})});
  const Slot normal = out.add("InstanceNormalization", {grouped, filled(1), filled(0)}, {epsilon});
  const Slot restored = out.add("Reshape", {normal, out.add("Shape", {out.input(0)})});
  const Slot scaled = out.add("Mul", {restored, along_channels(out, out.input(1), x.rank())});
  return out.add("Add", {scaled, along_channels(out, out.input(2), x.rank())});
}

Slot write_op(const op::LocalResponseNorm& op, NodeWriter& out) {
  return out.add("LRN", out.inputs(),
                 {{"size", op.size}, {"alpha", op.alpha}, {"beta", op.beta}, {"bias", op.bias}});
}

Slot write_op(const op::DepthToSpace& op, NodeWriter& out) {
  AttributeList attributes = {{"blocksize", op.block}};
  out.need(11, op.channel_major);
  if (op.channel_major) attributes.push_back(word("mode", kBlockOrderWords, true));
  return out.add("DepthToSpace", out.inputs(), attributes);
}

Slot write_op(const op::SpaceToDepth& op, NodeWriter& out) {
  return out.add("SpaceToDepth", out.inputs(), {{"blocksize", op.block}});
}

Slot write_op(const op::Resize& op, NodeWriter& out) {
  out.need(op.coordinates == op::Resize::Coordinates::HalfPixelSymmetric ? 19 : 11);
  AttributeList attributes = {
      word("mode", kInterpolationWords, op.interpolation),
      word("coordinate_transformation_mode", kCoordinateWords, op.coordinates)};
  if (op.interpolation == op::Interpolation::Nearest) {
    attributes.push_back(word("nearest_mode", kRoundingWords, op.rounding));
  } else {
    out.need(18, op.antialias);
    if (op.antialias) attributes.push_back(flag("antialias", true));
    // Without antialiasing, two linear taps give the edge's value either way.
    const bool is_cubic = op.interpolation == op::Interpolation::Cubic;
    if (is_cubic || op.antialias) attributes.push_back(flag("exclude_outside", op.exclude_outside));
    if (is_cubic) attributes.push_back({"cubic_coeff_a", op.cubic_coefficient});
  }
  const Slot unused = out.opset() >= 13 ? kOmitted : out.constant(Tensor());
  Slots inputs = {out.input(0), unused};
  if (out.fact(1).dtype == DType::Int64) inputs.push_back(unused);
  inputs.push_back(out.input(1));
  const Dims& from = out.fact(0).dims;
  const Dims& to = out.result().dims;
  if (op.interpolation != op::Interpolation::Cubic || from.size() != 4) {
    return out.add("Resize", inputs, attributes);
  }
  // ONNX Runtime has cubic filters only for channels-first images. Yet it moves a Transpose from
  // before the Resize to after it, unless it meets an op such as this pool, which changes nothing.
  const bool channels_last = !same(from[1], to[1]) && same(from[3], to[3]);
  if (channels_last) {
    const std::vector<int> order = permutation_to(Layout::ChannelsFirst, 4);
    inputs.front() = transpose(out, inputs.front(), order);
    inputs.back() = out.add("Gather", {inputs.back(), out.ints({order.begin(), order.end()})});
  }
  if (out.has_written("Transpose") && out.fact(0).dtype == DType::Float32) {
    inputs.front() = out.add("AveragePool", {inputs.front()}, {{"kernel_shape", Shape{1, 1}}});
  }
  const Slot y = out.add("Resize", inputs, attributes);
  return channels_last ? transpose(out, y, permutation_to(Layout::ChannelsLast, 4)) : y;
}

Slot write_op(const op::GridSample& op, NodeWriter& out) {
  out.need(16);
  const Words modes = out.opset() < 20 ? Words(kOldGridWords) : Words(kInterpolationWords);
  return out.add(
      "GridSample", out.inputs(),
      {word("mode", modes, op.interpolation), word("padding_mode", kOutsideWords, op.outside),
       flag("align_corners", op.align_corners)});
}

Slot write_op(const op::RoiAlign& op, NodeWriter& out) {
  out.need(op.half_pixel ? 16 : 10);
  AttributeList attributes = {word("mode", kRegionPoolWords, op.maximum),
                              {"output_height", op.size[0]},
                              {"output_width", op.size[1]},
                              {"sampling_ratio", int64_t{op.samples}},
                              {"spatial_scale", op.scale}};
  if (out.opset() >= 16) {
    attributes.push_back(word("coordinate_transformation_mode", kRegionOffsetWords, op.half_pixel));
  }
  Slots inputs = out.inputs();
  inputs[2] = convert(out, inputs[2], out.fact(2).dtype, DType::Int64);
  return out.add("RoiAlign", inputs, attributes);
}

}  // namespace octavo::onnx
