#include <algorithm>
#include <numeric>

#include "octavo/backends/cpu/places.h"
#include "octavo/backends/cpu/resampling.h"
#include "octavo/backends/cpu/windows.h"
#include "octavo/backends/cuda/axes.h"
#include "octavo/backends/cuda/lowering.h"
#include "octavo/base/integer.h"
#include "octavo/kernels/cuda/movement/copy.h"
#include "octavo/kernels/cuda/movement/gather.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

constexpr int64_t kWidestUnit = 16;

int64_t element_size(const Operands& operands) {
  return static_cast<int64_t>(size_of(operands.outputs[0].dtype));
}

int32_t output_units(const Operands& operands, int64_t unit) {
  return static_cast<int32_t>(cpu::slice_bytes(operands.outputs[0], 0) / unit);
}

std::string tactic_for(const char* kernel, int64_t unit) {
  return fmt::format("{} of {} bytes", kernel, unit);
}

/// The source of a copy, in units.
struct Pattern {
  Axes axes;
  int64_t unit = 1;
  int64_t offset = 0;  ///< In bytes.
};

Pattern in_widest_units(const Axes& axes, int64_t offset, const Operands& operands) {
  const int64_t size = element_size(operands);
  const int64_t length = pack_length(axes, std::gcd(kWidestUnit / size, offset));
  return {in_packs(axes, length), length * size, offset * size};
}

/// A negative source stands for the third input.
Launch launch_strided(const Pattern& pattern, const Operands& operands) {
  CopyStrided job = {.unit = static_cast<int32_t>(pattern.unit),
                     .count = output_units(operands, pattern.unit),
                     .source = indexer_of(pattern.axes),
                     .fill_bytes = static_cast<int32_t>(element_size(operands))};
  std::vector<int32_t> lists;
  for (size_t axis = 0; axis < pattern.axes.size(); ++axis) {
    const std::vector<int64_t>& sources = pattern.axes[axis].sources;
    job.list_starts[axis] =
        sources.empty() ? CopyStrided::kUnlisted : static_cast<int32_t>(lists.size());
    lists.insert(lists.end(), sources.begin(), sources.end());
  }
  const auto memory =
      lists.empty() ? nullptr : upload(lists.data(), lists.size() * sizeof(int32_t));
  const auto run = [job, memory, offset = pattern.offset](const Call& call) {
    CopyStrided bound = job;
    bound.from = call.inputs[0] + offset;
    bound.to = call.outputs[0];
    if (memory) bound.lists = reinterpret_cast<const int32_t*>(memory->data());
    if (call.inputs.size() > 2) bound.fill = call.inputs[2];
    launch(*call.stream, bound);
  };
  return {.run = run, .tactic = tactic_for(memory ? "listed units" : "units", pattern.unit)};
}

/// The part of a line to put in a tile that has `other` such parts. Whole lines are worth a larger
/// tile, since they need not be made of words.
int64_t tile_length(int64_t line, int64_t other, int64_t area) {
  return line * other <= 2 * area && line <= area / other + 128 ? line : area / other / 32 * 32;
}

/// `across` is the length of the other side's lines.
TransposeTiles::Side side_of(const Axis& line, int64_t tile, int64_t across, const Axes& matrices,
                             int64_t unit) {
  const int64_t word = std::max<int64_t>(4 / unit, 1);
  const bool adjacent = tile == line.size && line.stride == line.size;
  const bool in_words =
      std::ranges::all_of(matrices, [&](const Axis& axis) { return axis.stride % word == 0; }) &&
      (adjacent ? line.size * across : std::gcd(line.size, line.stride)) % word == 0;
  return {static_cast<int32_t>(line.size), static_cast<int32_t>(line.stride), Divisor(tile),
          in_words, indexer_of(merged(matrices))};
}

/// For a pattern in which the source's adjacent units lie along another axis than the target's, and
/// far enough apart that the caches would not bring them together.
std::optional<Launch> launch_tiled(const Pattern& pattern) {
  constexpr int64_t kSmallestMatrix = 512;
  const Axes& axes = pattern.axes;
  const Axis& columns = axes.front();
  const auto rows = std::ranges::find(axes, 1, &Axis::stride);
  if (pattern.unit == kWidestUnit || pattern.offset != 0 || columns.stride <= 1 ||
      rows == axes.end() || rows->size * columns.size < kSmallestMatrix) {
    return std::nullopt;
  }
  Axes in_source;
  Axes in_target;
  int64_t row_stride = 0;
  int64_t stride = columns.size;
  for (auto axis = axes.begin() + 1; axis != axes.end(); stride *= axis++->size) {
    if (axis == rows) {
      row_stride = stride;
    } else {
      in_source.push_back(*axis);
      in_target.push_back({axis->size, stride});
    }
  }
  const int64_t area = pattern.unit == 1 ? 8192 : pattern.unit == 8 ? 2048 : 4096;
  // Cutting short lines of the target would leave parts of the cache's sectors to two blocks.
  const bool keeps_lines = columns.size <= 256 && columns.size * pattern.unit % 32 != 0;
  const int64_t height = keeps_lines && columns.size > 64
                             ? std::min(rows->size, area / 128)
                             : tile_length(rows->size, std::min<int64_t>(columns.size, 64), area);
  const int64_t width = tile_length(columns.size, height, area);
  const TransposeTiles job = {
      .unit = static_cast<int32_t>(pattern.unit),
      .matrix_count = static_cast<int32_t>(stride / (rows->size * columns.size)),
      .source =
          side_of({rows->size, columns.stride}, height, columns.size, in_source, pattern.unit),
      .target = side_of({columns.size, row_stride}, width, rows->size, in_target, pattern.unit)};
  const auto run = [job](const Call& call) {
    TransposeTiles bound = job;
    bound.from = call.inputs[0];
    bound.to = call.outputs[0];
    launch(*call.stream, bound);
  };
  const auto access = [](const TransposeTiles::Side& side) {
    return side.in_words ? "words" : "units";
  };
  return Launch{.run = run,
                .tactic = fmt::format("{}, from {} to {}", tactic_for("tiles", pattern.unit),
                                      access(job.source), access(job.target))};
}

template <class T>
  requires requires(T op) { cpu::window_of(op, Operands()); }
Launch launch_of(const T& op, const Operands& operands) {
  const auto [box, view] = cpu::window_of(op, operands);
  const Pattern pattern = in_widest_units(axes_of(box, view.strides), view.offset, operands);
  if (std::optional<Launch> tiled = launch_tiled(pattern)) return std::move(*tiled);
  return launch_strided(pattern, operands);
}

/// `sources_along(axis, input's size, output's size)` gives the input's index for each of the
/// output's, or nothing if they are the same.
template <class SourcesAlong>
Launch launch_listed(const Operands& operands, const SourcesAlong& sources_along) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  const Shape strides = strides_of(input);
  Axes axes;
  for (int axis = operands.inputs[0].rank() - 1; axis >= 0; --axis) {
    axes.push_back({output[axis], strides[axis], sources_along(axis, input[axis], output[axis])});
  }
  return launch_strided(in_widest_units(merged(axes), 0, operands), operands);
}

Launch launch_of(const op::Pad& op, const Operands& operands) {
  const std::vector<int64_t> pads = cpu::sizes_in(operands.inputs[1]);
  return launch_listed(operands, [&](int axis, int64_t size, int64_t /*padded*/) {
    const int64_t before = pads[axis];
    const int64_t after = pads[(pads.size() / 2) + axis];
    return before == 0 && after == 0 ? Shape() : op::pad_sources(op.mode, size, before, after);
  });
}

/// Its window may have twice its axes.
Launch launch_of(const op::Tile& /*op*/, const Operands& operands) {
  return launch_listed(operands, [&](int /*axis*/, int64_t size, int64_t tiled) {
    return size == tiled ? Shape() : op::pad_sources(op::Pad::Mode::Wrap, size, 0, tiled - size);
  });
}

Launch launch_of(const op::Resize& op, const Operands& operands) {
  const std::vector<op::ResizeTaps> taps = cpu::resized_axes(op, operands);
  return launch_listed(operands, [&](int axis, int64_t /*size*/, int64_t /*resized*/) {
    return axis >= std::ssize(taps) || taps[axis].identity ? Shape() : taps[axis].indices;
  });
}

Launch launch_of(const op::Concat& op, const Operands& operands) {
  int64_t unit = kWidestUnit;
  for (const Fact& input : operands.inputs) unit = std::gcd(unit, cpu::slice_bytes(input, op.axis));
  const auto units = [&](const Fact& fact, int axis) {
    return static_cast<int32_t>(cpu::slice_bytes(fact, axis) / unit);
  };
  std::vector<std::pair<size_t, Concatenate::Part>> parts;
  int32_t row = 0;
  for (size_t input = 0; input < operands.inputs.size(); ++input) {
    const int32_t width = units(operands.inputs[input], op.axis);
    if (width == 0) continue;
    parts.push_back({input, {nullptr, units(operands.inputs[input], 0), Divisor(width), row}});
    row += width;
  }
  const auto run = [parts, row, unit](const Call& call) {
    Concatenate job = {call.outputs[0], static_cast<int32_t>(unit), row};
    for (const auto& entry : parts) {
      Concatenate::Part& part = job.parts[job.part_count++] = entry.second;
      part.from = call.inputs[entry.first];
      if (job.part_count < Concatenate::kMostParts && &entry != &parts.back()) continue;
      launch(*call.stream, job);
      job.part_count = 0;
    }
  };
  return {.run = run, .tactic = tactic_for("parts", unit)};
}

/// Every stride is a multiple of a place's bytes, and so of `unit`.
IndexedPlaces indexed(const cpu::Places& places, int64_t unit) {
  IndexedPlaces result = {.wide = places.wide,
                          .tuple_count = Divisor(std::max<int64_t>(places.count(), 1)),
                          .slice = Divisor(places.unit / unit)};
  for (const auto [size, stride] : places.tuple) {
    result.tuple.at(result.tuple_size++) = {static_cast<int32_t>(size),
                                            static_cast<int32_t>(stride / unit)};
  }
  Shape box = {places.blocks.size};
  Shape strides = {places.blocks.stride / unit};
  for (const auto [size, stride] : places.grid) {
    box.push_back(std::max<int64_t>(size, 1));
    strides.push_back(stride / unit);
  }
  result.grid = indexer_of(axes_of(box, strides));
  return result;
}

template <class Job>
Job bind_places(Job job, const Call& call) {
  job.from = call.inputs[0];
  job.to = call.outputs[0];
  job.places.indices = call.inputs[1];
  job.places.faults = call.faults;
  return job;
}

template <class T>
  requires requires(T op) { cpu::places_of(op, Operands()); }
Launch launch_of(const T& op, const Operands& operands) {
  const cpu::Places places = cpu::places_of(op, operands);
  const int64_t unit = std::gcd(kWidestUnit, places.unit);
  Launch result = {.tactic = tactic_for("slices in units", unit)};
  if constexpr (requires { op.combine; }) {
    const ScatterSlices job = {.unit = static_cast<int32_t>(unit),
                               .count = output_units(operands, unit),
                               .update_count = static_cast<int32_t>(places.count()),
                               .places = indexed(places, unit)};
    result.scratch_bytes = output_units(operands, places.unit) * sizeof(int32_t);
    result.run = [job, scratch_bytes = result.scratch_bytes](const Call& call) {
      ScatterSlices bound = bind_places(job, call);
      bound.updates = call.inputs[2];
      bound.winners = reinterpret_cast<int32_t*>(call.scratch);
      call.stream->fill_with_zeros(call.scratch, scratch_bytes);
      launch(*call.stream, bound);
    };
  } else {
    const GatherSlices job = {.unit = static_cast<int32_t>(unit),
                              .count = output_units(operands, unit),
                              .places = indexed(places, unit)};
    result.run = [job](const Call& call) { launch(*call.stream, bind_places(job, call)); };
  }
  return result;
}

template <class T>
std::optional<GpuStep> step_for(const Node& node, const T& op) {
  if constexpr (std::is_same_v<T, op::Resize>) {
    if (op.interpolation != op::Interpolation::Nearest) return std::nullopt;
  }
  // Updates that meet in one place would do so in a different order each time.
  if constexpr (requires { op.combine; }) {
    if (op.combine != op::Combine::Replace) return std::nullopt;
  }
  if constexpr (requires { launch_of(op, Operands()); }) {
    const auto kernel = [op](const Operands& operands) {
      require_short_indices(operands);
      return launch_of(op, operands);
    };
    return GpuStep{{"copy", node.inputs, kernel}, Agreement::Exact};
  } else {
    return std::nullopt;
  }
}

}  // namespace

std::optional<GpuStep> lower_movement(const Lowering& lowering, const Node& root) {
  const Graph& graph = lowering.graph();
  if (cpu::is_view(graph, root) || layout_of(root.op) == Layout::ChannelsFirst ||
      !has_few_axes(graph, root)) {
    return std::nullopt;
  }
  return std::visit([&](const auto& op) { return step_for(root, op); }, root.op);
}

}  // namespace octavo::cuda
