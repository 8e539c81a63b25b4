#include <algorithm>

#include "octavo/backends/cuda/integer_shapes.h"
#include "octavo/backends/cuda/integer_weights.h"
#include "octavo/backends/cuda/tactics.h"
#include "octavo/base/error.h"
#include "octavo/base/integer.h"

namespace octavo::cuda {
namespace {

struct Tile {
  int32_t pixels;
  int32_t channels;

  int64_t count(const IntegerLayer& layer) const {
    return ceil_div(layer.pixels(), pixels) * ceil_div(layer.outputs, channels);
  }
};

/// A layer for particular shapes, and the copy of its input that it reads, if it needs one.
struct Problem {
  IntegerLayer layer;
  std::optional<PadInput> padding;

  /// Has the layer read a copy with whole loads of channels, and if so asked with its padding.
  Problem reading_a_copy(int64_t channels, bool padded) const {
    Problem copy = *this;
    const auto widen = [&](Slide& axis) {
      if (!padded) return Slide{axis.input, axis.input};
      const Slide copied{
          .input = axis.input, .output = axis.span(axis.output), .padding = axis.padding};
      axis.input = copied.output;
      axis.padding = 0;
      return copied;
    };
    copy.padding = {.batch = layer.batch,
                    .y = widen(copy.layer.y),
                    .x = widen(copy.layer.x),
                    .channels = static_cast<int32_t>(channels),
                    .zero_point = layer.zero_point};
    checked_count(copy.scratch_bytes() / 16);
    return copy;
  }

  size_t scratch_bytes() const {
    return padding ? int64_t{layer.batch} * layer.y.input * layer.x.input * layer.inputs : 0;
  }

  template <class Job>
  Tactic tactic(std::string name, const Job& tiles) const {
    const auto run = [*this, tiles](const Call& call) {
      Job job = tiles;
      job.layer.input = call.input<uint8_t>();
      job.layer.residual = call.inputs.back();
      job.layer.output = call.outputs[0];
      if (padding) {
        PadInput copy = *padding;
        copy.input = call.input<uint8_t>();
        job.layer.input = copy.output = reinterpret_cast<uint8_t*>(call.scratch);
        launch(*call.stream, copy);
      }
      launch(*call.stream, job);
    };
    return {std::move(name), run, scratch_bytes()};
  }
};

void add_hopper_tactics(const Problem& problem, std::vector<Tactic>& tactics) {
  const IntegerLayer& layer = problem.layer;
  if (!HopperTiles::can_take(layer)) return;
  for (const Tile tile : {Tile{128, 64}, {256, 64}, {128, 128}, {256, 128}, {128, 256}}) {
    const bool within_groups =
        layer.group_outputs == layer.outputs || layer.group_outputs % tile.channels == 0;
    if (!within_groups || (tile.channels > 64 && tile.channels >= 2 * layer.outputs)) continue;
    tactics.push_back(problem.tactic(fmt::format("hopper {}x{}", tile.pixels, tile.channels),
                                     HopperTiles{layer, tile.pixels, tile.channels}));
    if (tile.pixels == 128 && tile.channels == 128) {
      tactics.push_back(problem.tactic("hopper in turns", HopperTiles{layer, 128, 128, true}));
    }
  }
}

/// Timing a small layer alone does not show how it gets on with its neighbours, which start early
/// and run beside it. They do best if each is one wave of blocks that take half a multiprocessor
/// and fetch all their weights at once.
bool is_promising(const WarpTiles& job, const Properties& properties) {
  const int multiprocessors = properties.multiprocessors;
  const int64_t warps =
      Tile{job.pixels, job.channels}.count(job.layer) * job.splits / multiprocessors;
  const bool one_wave = job.blocks() <= multiprocessors;
  if (job.pixels == 32) return !one_wave && (job.splits == 1 || warps <= 8);
  const bool finest =
      job.channels == 16 && 2 * job.splits > std::min(job.chunks(), int{WarpTiles::kMostWarps});
  return one_wave && (finest || (warps >= 2 && job.round_chunks() == job.chunks() &&
                                 job.shared_bytes() <= properties.block_shared_bytes / 2));
}

void add_warp_tactics(const Problem& problem, const Properties& properties,
                      std::vector<Tactic>& tactics) {
  for (const Tile tile : {Tile{16, 16}, {16, 32}, {32, 32}, {32, 64}}) {
    const int warps = tile.pixels == 16 ? WarpTiles::kMostWarps : WarpTiles::kMostWarps / 2;
    for (int32_t splits = 1; splits <= warps; splits *= 2) {
      const WarpTiles job{problem.layer, tile.pixels, tile.channels, warps / splits, splits};
      if (splits > job.chunks() || job.shared_bytes() > properties.block_shared_bytes) break;
      tactics.push_back(
          problem.tactic(fmt::format("warps {}x{} / {}", tile.pixels, tile.channels, splits), job));
      tactics.back().promising = is_promising(job, properties);
    }
  }
}

Launch prepare(IntegerLayer layer, const Op& op, const Operands& operands) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  const int32_t pixels = checked_count(element_count(output) / output.back());
  checked_count(element_count(input) / input.back());
  Slides slides{.x = {pixels, pixels}};
  if (const auto* conv = std::get_if<op::Conv>(&op)) {
    slides = Slides::of(conv->window, input, output);
    layer.batch = static_cast<int32_t>(input[0]);
  }
  layer.y = slides.y;
  layer.x = slides.x;

  const Problem given{layer};
  const Problem plain =
      layer.inputs == input.back() ? given : given.reading_a_copy(input.back(), false);
  const Properties& properties = gpu().properties();
  std::vector<Tactic> tactics;
  if (properties.capability == 90) {
    const bool pads =
        layer.zero_point != 0 && (layer.y.reaches_outside() || layer.x.reaches_outside());
    add_hopper_tactics(pads ? given.reading_a_copy(input.back(), true) : plain, tactics);
  }
  add_warp_tactics(plain, properties, tactics);

  std::vector<int64_t> problem = slides.describe();
  const Epilogue& epilogue = layer.epilogue;
  problem.insert(
      problem.end(),
      {size_class(pixels), input.back(), layer.outputs, layer.layout.steps, layer.group_outputs,
       std::min(layer.zero_point, 1), epilogue.output.size(),
       epilogue.has_residual ? epilogue.residual.size() : 0, epilogue.activates ? 1 : 0});
  return fastest_of(std::move(tactics), problem);
}

}  // namespace

std::optional<GpuStep> lower_integer_layer(const Lowering& lowering, const Node& root) {
  const std::optional<IntegerGroup> found = match_integer_layer(lowering, root);
  if (!found) return std::nullopt;
  const auto& [group, described] = *found;
  const IntegerWeights weights(described.filters);
  const IntegerEpilogue epilogue(group, described.arithmetic, weights.totals());
  const Node& node = *group.shared.layer;
  // Layers take turns, so that each starts on what the one before left in the cache.
  IntegerLayer layer{.zero_point = described.arithmetic.input->zero_point,
                     .backwards = lowering.layers_before(node) % 2 == 1};
  const auto packed = std::make_shared<GpuConstant>(weights.pack(layer));

  const auto kernel = [layer, packed, epilogue, op = node.op](const Operands& operands) {
    IntegerLayer ready = layer;
    ready.weights = packed->data<int8_t>();
    ready.epilogue = epilogue.on_gpu();
    return prepare(ready, op, operands);
  };
  Step step{node.is<op::Conv>() ? "conv int8" : "matmul int8", {described.input}, kernel, &node};
  if (group.residual) step.inputs.push_back(group.residual->value);
  return GpuStep{std::move(step), epilogue.agreement()};
}

}  // namespace octavo::cuda
