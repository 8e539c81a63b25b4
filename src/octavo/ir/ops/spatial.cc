#include "octavo/ir/ops/spatial.h"

#include <algorithm>
#include <cstdlib>

#include "octavo/base/integer.h"
#include "octavo/ir/ops/inference.h"

namespace octavo {

Window resolve_padding(const Window& window, const Shape& spatial_sizes) {
  Window result = window;
  result.padding = Padding::Explicit;
  if (window.padding == Padding::Explicit) return result;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t size = spatial_sizes[axis];
    const int64_t last_start = round_up(size, window.strides[axis]) - window.strides[axis];
    const int64_t total = std::max<int64_t>(last_start + window.extent(axis) - size, 0);
    result.pads_before[axis] = (total + (window.padding == Padding::SameLower ? 1 : 0)) / 2;
    result.pads_after[axis] = total - result.pads_before[axis];
  }
  return result;
}

bool is_unpadded(const Window& window) { return window == without_pads(window); }

Window without_pads(Window window, Padding padding) {
  window.pads_before = window.pads_after = Shape(window.rank(), 0);
  window.padding = padding;
  return window;
}

namespace inference {
namespace {

/// Beyond any real model, and low enough that the product of two cannot overflow.
constexpr int64_t kMaxAttribute = int64_t{1} << 24;

void check_window_list(const Shape& list, size_t rank, int64_t least, int64_t most,
                       std::string_view what) {
  if (list.size() != rank) {
    fail("expected {} for each of {} spatial axes, found {}", what, rank, list.size());
  }
  for (const int64_t value : list) expect_between(value, least, most, what);
}

void check_window(const Window& window, size_t rank, int64_t least_pad) {
  if (rank > 3) unsupported("a window may have up to 3 spatial axes, but the input has {}", rank);
  check_window_list(window.size, rank, 1, kMaxAttribute, "a window size");
  check_window_list(window.strides, rank, 1, kMaxAttribute, "a stride");
  check_window_list(window.dilations, rank, 1, kMaxAttribute, "a dilation");
  const int64_t most_pad = window.padding == Padding::Explicit ? kMaxAttribute : 0;
  check_window_list(window.pads_before, rank, least_pad, most_pad, "a pad");
  check_window_list(window.pads_after, rank, least_pad, most_pad, "a pad");
  element_count(window.size);
}

/// How many windows there are along one axis.
Dim window_count(const Window& window, int axis, const Dim& size, bool ceil_mode) {
  const int64_t stride = window.strides[axis];
  if (window.padding != Padding::Explicit) return (size - 1) / stride + 1;
  // Where the last window may start, counted from the end of the input.
  int64_t last_start = window.pads_after[axis] - window.extent(axis);
  if (ceil_mode) last_start = std::min<int64_t>(last_start + stride - 1, -1);
  Dim count = (size + (window.pads_before[axis] + last_start)) / stride + 1;
  if (count.is_constant() && (size.is(0) ? !count.is(0) : count.constant() <= 0)) {
    fail("a window that spans {} does not fit spatial axis {}, of size {} with pads of {} and {}",
         window.extent(axis), axis, size.constant(), window.pads_before[axis],
         window.pads_after[axis]);
  }
  return count;
}

/// Kernels may lay out the padded image, so its size must not overflow even where strides skip most
/// of it.
void check_padded_size(FeatureMap map, const Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t pads = window.padding == Padding::Explicit ? std::abs(window.pads_before[axis]) +
                                                                   std::abs(window.pads_after[axis])
                                                             : window.extent(axis);
    map.space[axis] = map.space[axis] + pads;
  }
  with_context("with its padding", [&] { check_dims(map.dims(Layout::ChannelsFirst)); });
}

void slide(FeatureMap& map, const Window& window, bool ceil_mode) {
  check_padded_size(map, window);
  for (int axis = 0; axis < window.rank(); ++axis) {
    map.space[axis] = window_count(window, axis, map.space[axis], ceil_mode);
  }
}

void expect_multiple(const Dim& size, int64_t divisor, std::string_view what) {
  if (size.is_constant() && size.constant() % divisor != 0) {
    fail("{} must be a multiple of {}, found {}", what, divisor, size.constant());
  }
}

/// Checks what Conv and ConvTranspose share, and gives the first two sizes of the weights.
std::pair<Dim, Dim> check_weights(const Window& window, int64_t groups, const Inputs& inputs) {
  const Fact& x = inputs[0];
  const Fact& weights = inputs[1];
  expect_number(x);
  expect_between(groups, 1, kMaxAttribute, "the number of groups");
  expect_rank(weights, x.rank(), "the weights");
  Dims expected = {weights.dims[0], weights.dims[1]};
  expected.insert(expected.end(), window.size.begin(), window.size.end());
  expect_tensor(weights, x.dtype, expected, "the weights");
  if (expected[0].is(0) || expected[1].is(0)) {
    fail("the weights must not be empty, found {}", to_string(weights));
  }
  expect_multiple(expected[0], groups, "with these groups, the first size of the weights");
  return {expected[0], expected[1]};
}

/// Checks the channels that a convolution takes, and sets those that it gives.
void map_channels(FeatureMap& map, const Dim& taken, const Dim& given, const Inputs& inputs) {
  if (differ(map.channels, taken)) {
    fail("the weights {} need an input with {} channels, found {}", to_string(inputs[1].dims),
         to_shape({taken})[0], to_string(inputs[0]));
  }
  if (inputs.size() > 2) expect_tensor(inputs[2], inputs[0].dtype, {given}, "the bias");
  map.channels = given;
}

FeatureMap block_input(const Inputs& inputs, int64_t block, Layout layout) {
  expect_rank(inputs.expect(1), 4, "the input");
  expect_between(block, 1, kMaxAttribute, "the block size");
  return FeatureMap::of(inputs[0], layout);
}

}  // namespace

Facts outputs(const op::Conv& op, const Inputs& inputs) {
  FeatureMap map = FeatureMap::of(inputs.expect(2, 3), op.layout);
  check_window(op.window, map.space.size(), 0);
  const auto [given, taken_by_group] = check_weights(op.window, op.groups, inputs);
  map_channels(map, multiply(taken_by_group, op.groups), given, inputs);
  slide(map, op.window, false);
  return {{inputs[0].dtype, map.dims(op.layout)}};
}

Facts outputs(const op::ConvTranspose& op, const Inputs& inputs) {
  const Window& window = op.window;
  FeatureMap map = FeatureMap::of(inputs.expect(2, 3), op.layout);
  if (window.padding != Padding::Explicit) fail("the padding must be explicit");
  check_window(window, map.space.size(), -kMaxAttribute);
  const auto [taken, given_by_group] = check_weights(window, op.groups, inputs);
  map_channels(map, taken, multiply(given_by_group, op.groups), inputs);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim& size = map.space[axis];
    const int64_t cut = window.pads_before[axis] + window.pads_after[axis];
    const int64_t stride = window.strides[axis];
    const Dim result = multiply(size, stride) + (window.extent(axis) - stride - cut);
    if (size.is_constant() && (size.is(0) || !result.is_constant() || result.constant() <= 0)) {
      fail("spatial axis {}, of size {}, leaves no output after pads of {} and {}", axis,
           size.constant(), window.pads_before[axis], window.pads_after[axis]);
    }
    map.space[axis] = result;
  }
  check_padded_size(map, window);
  return {{inputs[0].dtype, map.dims(op.layout)}};
}

Facts outputs(const op::Pool& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  expect_number(x);
  if (op.kind == op::Pool::Kind::Average) expect_float(x);
  FeatureMap map = FeatureMap::of(x, op.layout);
  check_window(op.window, map.space.size(), 0);
  for (int axis = 0; axis < op.window.rank(); ++axis) {
    const int64_t pad = std::max(op.window.pads_before[axis], op.window.pads_after[axis]);
    if (pad >= op.window.extent(axis)) {
      fail("a pad must be less than the window's span of {}, found {}", op.window.extent(axis),
           pad);
    }
  }
  slide(map, op.window, op.ceil_mode);
  return {{x.dtype, map.dims(op.layout)}};
}

Facts outputs(const op::GroupNorm& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(3);
  expect_float(x);
  expect_epsilon(op.epsilon);
  expect_between(op.groups, 1, kMaxAttribute, "the number of groups");
  const FeatureMap map = FeatureMap::of(x, op.layout);
  expect_multiple(map.channels, op.groups, "the number of channels");
  expect_tensor(inputs[1], x.dtype, {map.channels}, "the scale");
  expect_tensor(inputs[2], x.dtype, {map.channels}, "the bias");
  return {{x.dtype, x.dims}};
}

Facts outputs(const op::LocalResponseNorm& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  expect_float(x);
  expect_least_rank(x, 3);
  expect_between(op.size, 1, kMaxAttribute, "the size");
  expect_finite(op.alpha, "alpha");
  expect_finite(op.beta, "beta");
  expect_finite(op.bias, "the bias");
  return {{x.dtype, x.dims}};
}

Facts outputs(const op::DepthToSpace& op, const Inputs& inputs) {
  FeatureMap map = block_input(inputs, op.block, op.layout);
  expect_multiple(map.channels, op.block * op.block, "the number of channels");
  map.channels = map.channels / (op.block * op.block);
  for (Dim& size : map.space) size = multiply(size, op.block);
  return {{inputs[0].dtype, map.dims(op.layout)}};
}

Facts outputs(const op::SpaceToDepth& op, const Inputs& inputs) {
  FeatureMap map = block_input(inputs, op.block, op.layout);
  map.channels = multiply(map.channels, op.block * op.block);
  for (Dim& size : map.space) {
    expect_multiple(size, op.block, "a spatial size");
    size = size / op.block;
  }
  return {{inputs[0].dtype, map.dims(op.layout)}};
}

}  // namespace inference
}  // namespace octavo
