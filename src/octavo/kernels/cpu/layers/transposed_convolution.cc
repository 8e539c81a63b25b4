#include "octavo/kernels/cpu/layers/transposed_convolution.h"

#include <algorithm>
#include <cstring>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/tasks.h"
#include "octavo/tensor/memory.h"

namespace octavo::cpu {
namespace {

int64_t phase_count(const Spatial<WindowAxis>& window) {
  return element_count(
      std::array{window[kDepth].stride, window[kHeight].stride, window[kWidth].stride});
}

/// The most inputs along an axis that reach one output.
int64_t phase_taps(const WindowAxis& axis) { return ceil_div(axis.span(1), axis.stride); }

/// The channel of `filters` that an output channel of its phases stands for.
int64_t source_channel(const Filters& filters, int64_t output) {
  const int64_t group = output / (filters.group_outputs * phase_count(filters.window));
  return (group * filters.group_outputs) + (output % filters.group_outputs);
}

/// The tap of `window` that a phase uses at one of its own taps, if any.
std::optional<int64_t> source_tap(const Spatial<WindowAxis>& window, int64_t phase, int64_t tap) {
  int64_t source = 0;
  int64_t pitch = 1;
  for (const int index : {kWidth, kHeight, kDepth}) {
    const WindowAxis& axis = window[index];
    const int64_t taps = phase_taps(axis);
    const int64_t distance = (phase % axis.stride) + ((taps - 1 - (tap % taps)) * axis.stride);
    if (distance % axis.dilation != 0 || distance >= axis.span(1)) return std::nullopt;
    source += distance / axis.dilation * pitch;
    pitch *= axis.size;
    phase /= axis.stride;
    tap /= taps;
  }
  return source;
}

Convolution phase_convolution(Isa isa, const Filters& filters, const Arithmetic& arithmetic) {
  const Filters split = phase_filters(filters);
  const auto for_each_phase = [&]<class T>(const std::vector<T>& channels) {
    std::vector<T> repeated(channels.empty() ? 0 : split.outputs());
    for (int64_t output = 0; output < std::ssize(repeated); ++output) {
      repeated[output] = channels[source_channel(filters, output)];
    }
    return repeated;
  };
  Arithmetic repeated = arithmetic;
  repeated.weight_scales = for_each_phase(arithmetic.weight_scales);
  repeated.bias = for_each_phase(arithmetic.bias);
  return {isa, split, repeated};
}

}  // namespace

Filters phase_filters(const Filters& filters) {
  const int64_t phases = phase_count(filters.window);
  const int64_t inputs = filters.group_inputs;
  Filters split{filters.groups, inputs, filters.group_outputs * phases};
  for (int axis = 0; axis < 3; ++axis) split.window[axis].size = phase_taps(filters.window[axis]);
  split.read = [=, taps = split.taps(), filter = std::vector<float>(filters.taps() * inputs)](
                   int64_t output, float* weights) mutable {
    filters.read(source_channel(filters, output), filter.data());
    const int64_t phase = output / filters.group_outputs % phases;
    for (int64_t tap = 0; tap < taps; ++tap, weights += inputs) {
      if (const auto source = source_tap(filters.window, phase, tap)) {
        std::copy_n(filter.data() + (*source * inputs), inputs, weights);
      } else {
        std::fill_n(weights, inputs, 0.0F);
      }
    }
  };
  return split;
}

Geometry geometry_of_phases(const Spatial<WindowAxis>& window, Geometry geometry) {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t first = floor_div(geometry.padding[axis], window[axis].stride);
    const int64_t last =
        floor_div(geometry.padding[axis] + geometry.output[axis] - 1, window[axis].stride);
    geometry.output[axis] = last - first + 1;
    geometry.padding[axis] = phase_taps(window[axis]) - 1 - first;
  }
  return geometry;
}

TransposedConvolution::TransposedConvolution(Isa isa, const Filters& filters,
                                             const Arithmetic& arithmetic)
    : window_(filters.window),
      groups_(filters.groups),
      group_outputs_(filters.group_outputs),
      phases_(phase_convolution(isa, filters, arithmetic)) {}

TransposedConvolution::Schedule::Schedule(const TransposedConvolution& layer,
                                          const Geometry& geometry, int threads)
    : layer_(&layer),
      geometry_(geometry),
      phase_geometry_(geometry_of_phases(layer.window_, geometry)),
      phases_(layer.phases_, phase_geometry_, threads),
      phase_bytes_(round_up(phase_geometry_.output_pixels() * phase_count(layer.window_) *
                                layer.groups_ * layer.group_outputs_ * layer.phases_.output_size(),
                            kAlignment)) {}

void TransposedConvolution::Schedule::run(const LayerMemory& memory, ThreadPool& pool) const {
  phases_.run({memory.input, nullptr, memory.scratch, memory.scratch + phase_bytes_}, pool);
  const int64_t lines = geometry_.output_pixels() / geometry_.output[kWidth];
  const double line_cost =
      kByteCost * static_cast<double>(phase_bytes_) / static_cast<double>(lines);
  for_each_range(pool, lines, line_cost, [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t line = begin; line < end; ++line) {
      interleave_line(line, memory.scratch, memory.output);
    }
  });
}

void TransposedConvolution::Schedule::interleave_line(int64_t line, const std::byte* phases,
                                                      std::byte* output) const {
  const TransposedConvolution& layer = *layer_;
  const int64_t run_bytes = layer.group_outputs_ * layer.phases_.output_size();
  const int64_t group_bytes = run_bytes * phase_count(layer.window_);
  const int64_t plane = line / geometry_.output[kHeight];
  const Spatial<int64_t> position = {plane % geometry_.output[kDepth],
                                     line % geometry_.output[kHeight], 0};
  int64_t pixel = plane / geometry_.output[kDepth];
  int64_t phase = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = layer.window_[axis].stride;
    const int64_t cut = geometry_.padding[axis];
    const int64_t shifted = position[axis] + cut - (floor_div(cut, stride) * stride);
    pixel = (pixel * phase_geometry_.output[axis]) + (shifted / stride);
    phase = (phase * stride) + (shifted % stride);
  }

  const int64_t stride = layer.window_[kWidth].stride;
  const int64_t first_phase = phase / stride * stride;
  output += line * geometry_.output[kWidth] * layer.groups_ * run_bytes;
  for (int64_t column = 0; column < geometry_.output[kWidth]; ++column) {
    const std::byte* from = phases + (pixel * layer.groups_ * group_bytes) + (phase * run_bytes);
    for (int64_t group = 0; group < layer.groups_; ++group, output += run_bytes) {
      std::memcpy(output, from + (group * group_bytes), run_bytes);
    }
    if (++phase == first_phase + stride) {
      phase = first_phase;
      ++pixel;
    }
  }
}

}  // namespace octavo::cpu
