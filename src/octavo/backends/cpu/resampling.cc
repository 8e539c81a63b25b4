#include "octavo/backends/cpu/resampling.h"

#include <array>
#include <cmath>

#include "octavo/kernels/cpu/separable_filter.h"

namespace octavo::cpu {
namespace {

Launch launch_filter(const Aggregate& step, std::vector<AxisTaps> axes, bool maximum,
                     const Operands& operands) {
  const SeparableFilter filter(step.isa, operands.inputs[0].shape(), std::move(axes), maximum,
                               step.input, step.output);
  const auto run = [filter](const Call& call) {
    filter.run(call.inputs[0], call.outputs[0], call.scratch, call.pool);
  };
  return {run, filter.scratch_bytes(operands.threads)};
}

AxisTaps pool_taps(const op::Pool& op, const Window& window, int axis, int64_t in_size,
                   int64_t out_size) {
  const int64_t dilation = window.dilations[axis];
  AxisTaps taps;
  for (int64_t i = 0; i < out_size; ++i) {
    const int64_t start = (i * window.strides[axis]) - window.pads_before[axis];
    const auto taps_before = [&](int64_t position) {
      return std::clamp<int64_t>(ceil_div(position - start, dilation), 0, window.size[axis]);
    };
    const int64_t first = taps_before(0);
    const int64_t end = taps_before(in_size);
    const int64_t divisor =
        op.count_padding ? taps_before(in_size + window.pads_after[axis]) : end - first;
    std::vector<Tap> inside;
    for (int64_t k = first; k < end; ++k) {
      inside.push_back({start + (k * dilation), 1 / static_cast<float>(divisor)});
    }
    taps.add(std::move(inside));
  }
  return taps;
}

/// Where a coordinate of a sampling grid lies along an axis of `size` pixels.
double grid_position(const op::GridSample& op, float coordinate, int64_t size) {
  const auto last = static_cast<double>(size - 1);
  const double low = op.align_corners ? 0 : -0.5;
  const double span = last - (2 * low);
  double position = (coordinate + 1.0) / 2 * span;
  if (op.outside == op::GridSample::Outside::Reflect) {
    position = span == 0 ? 0 : std::abs(std::remainder(position, 2 * span));
  }
  position += low;
  if (op.outside != op::GridSample::Outside::Zeros) {
    position = position > 0 ? std::min(position, last) : 0;  // NaN goes to 0.
  }
  return op.interpolation == op::Interpolation::Nearest ? std::nearbyint(position) : position;
}

/// The pixels inside the image that bear on a position.
struct Neighbours {
  std::array<Tap, 2> taps = {};
  size_t count = 0;

  Neighbours(double position, int64_t size) {
    const double first = std::floor(position);
    for (const double pixel : {first, first + 1}) {
      const auto weight = static_cast<float>(1 - std::abs(position - pixel));
      if (pixel >= 0 && pixel < static_cast<double>(size) && weight > 0) {
        taps[count++] = {static_cast<int64_t>(pixel), weight};
      }
    }
  }
};

}  // namespace

Launch launch(const Aggregate& step, const op::Pool& op, const Operands& operands) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  const Window window = resolve_padding(op.window, {input.begin() + 1, input.end() - 1});
  std::vector<AxisTaps> axes = {AxisTaps::identity(input[0])};
  for (int axis = 0; axis < window.rank(); ++axis) {
    axes.push_back(pool_taps(op, window, axis, input[axis + 1], output[axis + 1]));
  }
  return launch_filter(step, std::move(axes), op.kind == op::Pool::Kind::Max, operands);
}

std::vector<op::ResizeTaps> resized_axes(const op::Resize& op, const Operands& operands) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  std::vector<op::ResizeTaps> axes;
  axes.reserve(input.size());
  for (int axis = 0; axis < std::ssize(input); ++axis) {
    axes.push_back(
        op::resize_taps(op, operands.inputs[1].constant.value(), axis, input[axis], output[axis]));
  }
  while (axes.size() > 1 && axes.back().identity) axes.pop_back();
  return axes;
}

Launch launch(const Aggregate& step, const op::Resize& op, const Operands& operands) {
  std::vector<AxisTaps> axes;
  for (const op::ResizeTaps& resized : resized_axes(op, operands)) {
    AxisTaps& axis = axes.emplace_back();
    for (int64_t first = 0; first < std::ssize(resized.indices); first += resized.width) {
      std::vector<Tap> taps;
      for (int64_t i = first; i < first + resized.width; ++i) {
        if (resized.weights[i] != 0) taps.push_back({resized.indices[i], resized.weights[i]});
      }
      axis.add(std::move(taps));
    }
  }
  return launch_filter(step, std::move(axes), false, operands);
}

Launch launch(const Aggregate& step, const op::GridSample& op, const Operands& operands) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  const int64_t channels = input[3];
  WorkerScratch scratch;
  const auto staged = scratch.add<float>(channels);
  const Blend blend = step.input.quantized() ? Blend::SumBytes : Blend::SumFloats;
  const auto run = [=, combine = blend_kernels(step.isa, blend).rows](const Call& call) {
    const auto sample = [&](int64_t pixel, float* buffer) {
      const float* point = call.input<float>(1) + (2 * pixel);
      const Neighbours columns(grid_position(op, point[0], input[2]), input[2]);
      const Neighbours rows(grid_position(op, point[1], input[1]), input[1]);
      const int64_t first_row = pixel / (output[1] * output[2]) * input[1];
      std::array<Tap, 4> taps = {};
      size_t count = 0;
      for (const Tap& row : std::span(rows.taps).first(rows.count)) {
        for (const Tap& column : std::span(columns.taps).first(columns.count)) {
          taps[count++] = {(((first_row + row.offset) * input[2]) + column.offset) * channels,
                           row.weight * column.weight * step.input.affine().scale};
        }
      }
      const Patch patch = Patch::run(pixel * channels, channels);
      float* to = step.output.stage(call.outputs[0], patch, buffer).data;
      combine(call.inputs[0], {taps.data(), count}, step.input.zero_point(), channels,
              reinterpret_cast<std::byte*>(to));
      step.output.commit(buffer, call.outputs[0], patch);
    };
    const double cost = (20 * kScalarCost) + (4 * kVectorCost * static_cast<double>(channels));
    for_each_range(call.pool, output[0] * output[1] * output[2], cost,
                   [&](int64_t begin, int64_t end, int worker) {
                     for (int64_t i = begin; i < end; ++i)
                       sample(i, scratch.get(staged, call.scratch, worker));
                   });
  };
  return {run, scratch.bytes(operands.threads)};
}

}  // namespace octavo::cpu
