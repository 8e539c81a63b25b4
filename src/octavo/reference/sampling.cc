#include <algorithm>
#include <cmath>
#include <utility>

#include "octavo/reference/arithmetic.h"
#include "octavo/reference/compute.h"
#include "octavo/reference/strided.h"

namespace octavo::reference {
namespace {

/// x resampled along one axis, as float64.
Tensor interpolate(const Tensor& x, int axis, const op::ResizeTaps& taps) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(taps.indices) / taps.width;
  Shape strides = strides_of(x.shape());
  const int64_t step = std::exchange(strides[axis], 0);
  const Values<double> from(x);
  Tensor result(DType::Float64, shape);
  double* y = result.values<double>().data();
  walk<2>(shape, {strides, index_strides(x.rank(), axis)}, [&](const auto& at) {
    double sum = 0;
    for (int64_t tap = at[1] * taps.width; tap < (at[1] + 1) * taps.width; ++tap) {
      // Leaving out a weight of 0 keeps an infinite neighbour from making a NaN.
      if (taps.weights[tap] != 0)
        sum += taps.weights[tap] * from[at[0] + (taps.indices[tap] * step)];
    }
    *y++ = sum;
  });
  return result;
}

struct Tap {
  int64_t index = 0;
  double weight = 0;
};

/// The two pixels along one axis that make up the sample at `coordinate`.
std::array<Tap, 2> grid_taps(const op::GridSample& op, double coordinate, int64_t size) {
  using Outside = op::GridSample::Outside;
  const auto last = static_cast<double>(size - 1);
  const double low = op.align_corners ? 0 : -0.5;
  const double span = op.align_corners ? last : last + 1;
  double distance = (coordinate + 1) / 2 * span;
  if (op.outside == Outside::Reflect && span > 0) {
    distance = std::abs(std::remainder(distance, 2 * span));
  }
  // fmin and fmax also take a NaN to a definite place.
  const double margin = op.outside == Outside::Zeros ? 1 : 0;
  double position = std::fmin(std::fmax(low + distance, -margin), last + margin);
  if (op.interpolation == op::Interpolation::Nearest) position = std::nearbyint(position);
  const auto index = static_cast<int64_t>(std::floor(position));
  const double fraction = position - std::floor(position);
  std::array<Tap, 2> taps = {{{index, 1 - fraction}, {index + 1, fraction}}};
  for (Tap& tap : taps) {
    if (tap.index < 0 || tap.index >= size) tap = {};
  }
  return taps;
}

}  // namespace

Tensor compute(const op::Resize& op, const Task& task) {
  Tensor result = task.inputs[0];
  for (int axis = 0; axis < result.rank(); ++axis) {
    const op::ResizeTaps taps =
        op::resize_taps(op, task.inputs[1], axis, result.shape()[axis], task.shape[axis]);
    if (taps.identity) continue;
    result = op.interpolation == op::Interpolation::Nearest ? take(result, axis, taps.indices)
                                                            : interpolate(result, axis, taps);
  }
  return cast(result, task.dtype);
}

Tensor compute(const op::GridSample& op, const Task& task) {
  const Shape& in = task.inputs[0].shape();
  const Values<double> x(task.inputs[0]);
  const Values<double> grid(task.inputs[1]);
  const int64_t points = task.shape[2] * task.shape[3];
  Tensor result(DType::Float64, task.shape);
  double* y = result.values<double>().data();
  for (int64_t map = 0; map < in[0] * in[1]; ++map) {
    const int64_t first_point = map / in[1] * points;
    for (int64_t point = first_point; point < first_point + points; ++point) {
      double sum = 0;
      for (const Tap& row : grid_taps(op, grid[(2 * point) + 1], in[2])) {
        for (const Tap& column : grid_taps(op, grid[2 * point], in[3])) {
          const double weight = row.weight * column.weight;
          if (weight != 0) sum += weight * x[(((map * in[2]) + row.index) * in[3]) + column.index];
        }
      }
      *y++ = sum;
    }
  }
  return cast(result, task.dtype);
}

}  // namespace octavo::reference
