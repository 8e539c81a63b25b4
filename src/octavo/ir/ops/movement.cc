#include "octavo/ir/ops/movement.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "octavo/base/integer.h"
#include "octavo/ir/broadcast.h"
#include "octavo/ir/ops/inference.h"

namespace octavo {
namespace {

/// How many of start, start + step and so on come before `limit`. Exact for any values.
uint64_t count_steps(int64_t start, int64_t limit, int64_t step) {
  if (step == 0) fail("a step must not be 0");
  if (step > 0 ? limit <= start : limit >= start) return 0;
  const uint64_t distance =
      static_cast<uint64_t>(std::max(start, limit)) - static_cast<uint64_t>(std::min(start, limit));
  const uint64_t stride = step > 0 ? step : 0 - static_cast<uint64_t>(step);
  return ((distance - 1) / stride) + 1;
}

int64_t modulo(int64_t value, int64_t period) {
  return value - (floor_div(value, period) * period);
}

/// The index that stands in for one outside 0 to `size`.
int64_t fold_inside(op::Pad::Mode mode, int64_t index, int64_t size) {
  if (mode == op::Pad::Mode::Wrap) return modulo(index, size);
  if (mode == op::Pad::Mode::Edge || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t period = 2 * (size - 1);
  const int64_t phase = modulo(index, period);
  return std::min(phase, period - phase);
}

}  // namespace

op::SliceRange op::resolve_slice(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (start < 0) start += size;
  if (end < 0) end += size;
  const int64_t last = step > 0 ? size : size - 1;
  start = std::min(std::max<int64_t>(start, 0), last);
  end = std::clamp<int64_t>(end, step > 0 ? 0 : -1, last);
  const auto count = static_cast<int64_t>(count_steps(start, end, step));
  // A step that is never taken may be large enough to overflow a stride.
  return {count > 0 ? start : 0, count > 1 ? step : 1, count};
}

std::vector<int64_t> op::pad_sources(Pad::Mode mode, int64_t size, int64_t before, int64_t after) {
  // Cropping comes first, so what is cropped is not reflected or wrapped back in.
  const int64_t first = std::max<int64_t>(-before, 0);
  const int64_t kept = size - first + std::min<int64_t>(after, 0);
  std::vector<int64_t> sources(size + before + after);
  int64_t index = -std::max<int64_t>(before, 0);
  for (int64_t& source : sources) {
    if (index >= 0 && index < kept) {
      source = first + index;
    } else {
      source = mode == Pad::Mode::Constant ? kPadValue : first + fold_inside(mode, index, kept);
    }
    ++index;
  }
  return sources;
}

namespace inference {
namespace {

/// Beyond any open size.
constexpr int64_t kToTheEnd = INT32_MAX;

Dim product(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), Dim(1), multiply);
}

/// The size for the -1 of a Reshape, where `others` has 1 in its place. An axis that is empty on
/// both sides cancels, as an open one does, so that an empty batch can be flattened.
Dim leftover_size(Dims from, Dims others) {
  for (size_t axis = 0; axis < from.size() && axis < others.size(); ++axis) {
    if (from[axis].is(0) && others[axis].is(0)) from[axis] = others[axis] = 1;
  }
  const Dim total = product(from);
  const Dim taken = product(others);
  return total.is(0) || taken.is(0) ? 0 : total / taken;
}

/// An open size in the target is taken at its word, though at run time a 0 would copy x's size:
/// a model that relies on that has an empty tensor in hand, whose shape it has scrambled.
Dims reshaped_dims(const Dims& from, Dims target, bool allow_zero) {
  std::optional<size_t> leftover;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (target[axis].is(-1)) {
      if (leftover) fail("only one size may be -1, found it at axes {} and {}", *leftover, axis);
      leftover = axis;
      target[axis] = 1;
    } else if (target[axis].is(0) && !allow_zero) {
      if (axis >= from.size()) fail("a 0 cannot copy axis {} of {}", axis, to_string(from));
      target[axis] = from[axis].non_negative();
    }
  }
  target = as_sizes(std::move(target), "a size other than -1");
  if (leftover) {
    target[*leftover] = leftover_size(from, target);
    return target;
  }
  // Any of these could turn out to be the -1.
  for (Dim& size : target) size = size.is_non_negative() ? size : Dim::unknown();
  return target;
}

Dim sliced_size(const Dim& size, const Dim& start, const Dim& end, const Dim& step) {
  if (step.is(0)) fail("a step must not be 0");
  if (all_constant({size, start, end, step})) {
    return op::resolve_slice(size.constant(), start.constant(), end.constant(), step.constant())
        .count;
  }
  const bool to_the_end = same(end, size) || (end.is_constant() && end.constant() >= kToTheEnd);
  if (start.is(0) && to_the_end && step.is_constant() && step.constant() > 0) {
    return (size - 1) / step + 1;
  }
  if (start.is(-1) && step.is(-1) && end.is_constant() && end.constant() < -kToTheEnd) return size;
  return Dim::apply("slice", Dim::apply("bounds", start, end), Dim::apply("by", size, step));
}

std::optional<Dims> sliced_elements(const Fact& x, const Dims& starts, const Dims& ends,
                                    const Dims& steps) {
  std::optional<Dims> elements = elements_of(x);
  if (!elements || starts.empty()) return elements;
  if (!all_constant({starts[0], ends[0], steps[0]})) return std::nullopt;
  const op::SliceRange range = op::resolve_slice(std::ssize(*elements), starts[0].constant(),
                                                 ends[0].constant(), steps[0].constant());
  Dims taken;
  for (int64_t i = 0; i < range.count; ++i) {
    taken.push_back((*elements)[range.start + (i * range.step)]);
  }
  return taken;
}

void expect_distinct_axes(std::vector<int> axes, int rank) {
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    fail("axis {} is listed twice", *twice);
  }
  expect_ascending_axes(axes, rank);
}

void check_pads(op::Pad::Mode mode, int axis, const Dim& size, const Dim& before,
                const Dim& after) {
  constexpr int64_t kMaxPad = int64_t{1} << 44;
  for (const Dim& pad : {before, after}) {
    if (pad.is_constant()) expect_between(pad.constant(), -kMaxPad, kMaxPad, "a pad");
  }
  if (!all_constant({size, before, after})) return;
  const auto [low, high] = std::minmax({before.constant(), after.constant()});
  const int64_t kept = size.constant() + std::min<int64_t>(low, 0) + std::min<int64_t>(high, 0);
  if (kept < 0 && high > 0 && mode == op::Pad::Mode::Constant) {
    unsupported("a pad of {} crops more than axis {}, of size {}", low, axis, size.constant());
  }
  if (kept < 0 || (kept == 0 && high > 0 && mode != op::Pad::Mode::Constant)) {
    fail("axis {}, of size {}, is too short for pads of {} and {}", axis, size.constant(),
         before.constant(), after.constant());
  }
}

Dim checked_length(double length) {
  constexpr double kMaxLength = 0x1p44;
  if (std::isnan(length) || length > kMaxLength) fail("a range cannot have {} elements", length);
  return static_cast<int64_t>(std::max(length, 0.0));
}

Dim float_range_length(const Inputs& inputs) {
  std::vector<double> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Tensor>& constant = inputs[i].constant;
    if (!constant) return Dim::unknown();
    values.push_back(to_vector<double>(*constant)[0]);
  }
  if (values[2] == 0) fail("a step must not be 0");
  double distance = values[1] - values[0];
  if (inputs[0].dtype == DType::Float32) distance = static_cast<float>(distance);
  return checked_length(std::ceil(distance / values[2]));
}

Dim integer_scalar(const Fact& fact) {
  if (fact.constant) return to_vector<int64_t>(*fact.constant)[0];
  return fact.elements ? fact.elements->front() : Dim::unknown();
}

Dim integer_range_length(const Dim& start, const Dim& limit, const Dim& step) {
  if (all_constant({start, limit, step})) {
    return checked_length(
        static_cast<double>(count_steps(start.constant(), limit.constant(), step.constant())));
  }
  const Dim distance = limit - start;
  if (distance.is_non_negative() && step.is_constant() && step.constant() > 0) {
    return (distance - 1) / step + 1;
  }
  return Dim::apply("range", distance, step);
}

}  // namespace

Facts outputs(const op::Reshape& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  const Dims target = size_operand(inputs[1], "the shape");
  const Dims dims = reshaped_dims(x.dims, target, op.allow_zero);
  if (differ(product(x.dims), product(dims))) {
    fail("cannot reshape {} to {}", to_string(x.dims), to_string(target));
  }
  return {with_elements({x.dtype, dims}, elements_of(x))};
}

Facts outputs(const op::Squeeze& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  expect_ascending_axes(op.axes, x.rank());
  Dims dims = x.dims;
  for (const int axis : std::views::reverse(op.axes)) {
    if (differ(dims[axis], 1)) fail("axis {} of {} must have size 1", axis, to_string(x));
    dims.erase(dims.begin() + axis);
  }
  return {with_elements({x.dtype, dims}, elements_of(x))};
}

Facts outputs(const op::Unsqueeze& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  expect_ascending_axes(op.axes, x.rank() + static_cast<int>(op.axes.size()));
  Dims dims = x.dims;
  for (const int axis : op.axes) dims.insert(dims.begin() + axis, 1);
  return {with_elements({x.dtype, dims}, elements_of(x))};
}

Facts outputs(const op::Transpose& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  if (std::ssize(op.permutation) != x.rank()) {
    fail("a permutation of {} axes does not fit {}", op.permutation.size(), to_string(x));
  }
  expect_distinct_axes(op.permutation, x.rank());
  Dims dims;
  for (const int axis : op.permutation) dims.push_back(x.dims[axis]);
  return {{x.dtype, dims}};
}

Facts outputs(const op::Concat& op, const Inputs& inputs) {
  const Fact& first = inputs.expect(1, SIZE_MAX);
  expect_axis(op.axis, first.rank());
  Dims dims = first.dims;
  Dim length = 0;
  std::optional<Dims> elements = Dims();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Fact& x = inputs[i];
    dims[op.axis] = Dim::unknown();
    expect_tensor(x, first.dtype, dims, "each input");
    for (int axis = 0; axis < x.rank(); ++axis) {
      dims[axis] = unify(dims[axis], x.dims[axis], "the sizes");
    }
    length = length + x.dims[op.axis];
    check_dims({length});
    if (const std::optional<Dims> more = elements_of(x); elements && more) {
      elements->insert(elements->end(), more->begin(), more->end());
    } else {
      elements.reset();
    }
  }
  dims[op.axis] = length;
  return {with_elements({first.dtype, dims}, elements)};
}

Facts outputs(const op::Slice& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(4);
  expect_distinct_axes(op.axes, x.rank());
  const auto count = static_cast<int>(op.axes.size());
  const Dims starts = size_operand(inputs[1], count, "the starts");
  const Dims ends = size_operand(inputs[2], count, "the ends");
  const Dims steps = size_operand(inputs[3], count, "the steps");
  Dims dims = x.dims;
  for (int i = 0; i < count; ++i) {
    dims[op.axes[i]] = sliced_size(x.dims[op.axes[i]], starts[i], ends[i], steps[i]);
  }
  return {with_elements({x.dtype, dims}, sliced_elements(x, starts, ends, steps))};
}

Facts outputs(const op::Pad& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(3);
  const Dims pads = size_operand(inputs[1], 2 * x.rank(), "the pads");
  expect_tensor(inputs[2], x.dtype, {}, "the value");
  Dims dims = x.dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    check_pads(op.mode, axis, dims[axis], pads[axis], pads[x.rank() + axis]);
    dims[axis] = dims[axis] + (pads[axis] + pads[x.rank() + axis]);
  }
  return {{x.dtype, dims}};
}

Facts outputs(const op::Expand& /*op*/, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  const Dims target = as_sizes(size_operand(inputs[1], "the shape"), "a size");
  return {{x.dtype, broadcast_dims(x.dims, target)}};
}

Facts outputs(const op::Tile& /*op*/, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  Dims dims = as_sizes(size_operand(inputs[1], x.rank(), "the repeats"), "the repeats");
  for (int axis = 0; axis < x.rank(); ++axis) dims[axis] = multiply(x.dims[axis], dims[axis]);
  return {{x.dtype, dims}};
}

Facts outputs(const op::ShapeOf& /*op*/, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  Dims sizes = x.dims;
  for (Dim& size : sizes) size = size.non_negative();
  return {with_elements({DType::Int64, {x.rank()}}, sizes)};
}

Facts outputs(const op::Range& /*op*/, const Inputs& inputs) {
  const Fact& start = inputs.expect(3);
  expect_number(start, "the start");
  if (start.dtype == DType::UInt64) unsupported("a range of uint64 is not supported");
  expect_rank(start, 0, "the start");
  expect_tensor(inputs[1], start.dtype, {}, "the limit");
  expect_tensor(inputs[2], start.dtype, {}, "the step");
  const Dim length = is_float(start.dtype)
                         ? float_range_length(inputs)
                         : integer_range_length(integer_scalar(start), integer_scalar(inputs[1]),
                                                integer_scalar(inputs[2]));
  return {{start.dtype, {length}}};
}

}  // namespace inference
}  // namespace octavo
