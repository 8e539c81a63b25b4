#include "octavo/backends/cpu/resampling.h"

#include <algorithm>

#include "octavo/backends/cuda/aggregate.h"
#include "octavo/kernels/cuda/aggregate/pool.h"
#include "octavo/kernels/cuda/aggregate/resample.h"

namespace octavo::cuda {
namespace {

/// One axis of a filter, with the memory of its taps.
struct FilterAxis {
  FilterAxes::Axis axis;
  std::shared_ptr<Memory> memory;

  FilterAxis(const op::ResizeTaps& taps, int64_t input) {
    const int64_t outputs = std::ssize(taps.indices) / taps.width;
    const int64_t pairs = ceil_div(taps.width, 2);
    std::vector<FilterAxes::TapPair> table(narrow_count(outputs * pairs));
    for (int64_t i = 0; i < std::ssize(taps.indices); ++i) {
      const int64_t tap = i % taps.width;
      table[(i / taps.width * pairs) + (tap / 2)].at[tap % 2] = {narrow_count(taps.indices[i]),
                                                                 taps.weights[i]};
    }
    memory = upload(table.data(), std::span(table).size_bytes());
    axis = {narrow_count(input), Divisor(outputs), narrow_count(pairs),
            reinterpret_cast<const FilterAxes::TapPair*>(memory->data())};
  }
};

/// One axis, or two neighbours.
struct FilterPass {
  size_t first;
  size_t last;
};

/// Two axes share a pass if their filters are narrow and it can move whole packs. The pass along
/// the outermost axis has the longest runs, so it goes on the side where the tensor is larger.
std::vector<FilterPass> filter_passes(const std::vector<op::ResizeTaps>& axes, const Shape& input,
                                      const Shape& output) {
  constexpr int64_t kMostTaps = 16;
  std::vector<FilterPass> passes;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const size_t next = axis + 1;
    if (axes[axis].identity && next < axes.size()) continue;
    const bool both = next < axes.size() && axes[axis].width * axes[next].width <= kMostTaps &&
                      element_count(std::span(input).subspan(next + 1)) % kPackWidth == 0;
    passes.push_back({axis, both ? next : axis});
    axis = passes.back().last;
  }
  if (element_count(output) > element_count(input)) std::ranges::reverse(passes);
  return passes;
}

}  // namespace

Launch plan(const Aggregate& step, const op::Pool& op, const Operands& operands) {
  using enum PoolWindows::Kind;
  const int64_t channels = operands.outputs[0].shape().back();
  const bool maximum = op.kind == op::Pool::Kind::Max;
  // Under a negative scale, the largest byte is the smallest number.
  const bool words = step.input.quantized() && channels % 4 == 0 &&
                     (maximum ? step.input == step.output && step.input.scale > 0
                              : element_count(op.window.size) <= PoolWindows::kMostWordTaps);
  PoolWindows::Kind kind = op.count_padding ? MeanWithPadding : Mean;
  if (maximum) kind = Max;
  const Windows windows = windows_of(op.window, operands, words ? channels / 4 : channels);
  const auto run = [=](const Call& call) {
    launch(*call.stream, PoolWindows{kind, words, step.operand(call), step.result(call), windows});
  };
  return {.run = run, .tactic = std::to_string(windows.width) + (words ? " words" : " wide")};
}

Launch plan(const Aggregate& step, const op::Resize& op, const Operands& operands) {
  const std::vector<op::ResizeTaps> axes = cpu::resized_axes(op, operands);
  const Shape output = operands.outputs[0].shape();
  Shape shape = operands.inputs[0].shape();
  const std::vector<FilterPass> passes = filter_passes(axes, shape, output);
  Chain chain;
  std::string tactic;
  Format from_format = step.input;
  for (const FilterPass& pass : passes) {
    const FilterAxis rows = pass.first < pass.last ? FilterAxis(axes[pass.first], shape[pass.first])
                                                   : FilterAxis({true, 1, {0}, {1}}, 1);
    const FilterAxis columns(axes[pass.last], shape[pass.last]);
    for (const size_t axis : {pass.first, pass.last}) shape[axis] = output[axis];
    narrow_count(int64_t{rows.axis.input} * columns.axis.input);
    const bool final = &pass == &passes.back();
    const Format to_format = final ? step.output : Format();
    const int32_t inner = narrow_count(element_count(std::span(shape).subspan(pass.last + 1)));
    const int width = to_format.size() < 4 && inner % FilterAxes::kWidest == 0 ? FilterAxes::kWidest
                                                                               : pack_width(inner);
    const int32_t packs = narrow_count(element_count(shape) / width);
    chain.add(final ? 0 : element_count(shape) * to_format.size(),
              [=](Stream& stream, const std::byte* from, std::byte* to) {
                launch(stream, FilterAxes{{from, from_format},
                                          {to, to_format},
                                          rows.axis,
                                          columns.axis,
                                          width,
                                          Divisor(inner / width),
                                          packs});
              });
    from_format = to_format;
    tactic += (tactic.empty() ? "" : ", ") + std::to_string(width) + " wide";
  }
  return chain.finish(tactic);
}

Launch plan(const Aggregate& step, const op::GridSample& op, const Operands& operands) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  const int width = pack_width(narrow_count(input[3]));
  narrow_count((input[1] + 1) * (input[2] + 1));
  const SampleGrid settings = {.rows = narrow_count(input[1]),
                               .columns = narrow_count(input[2]),
                               .points = Divisor(narrow_count(output[1] * output[2])),
                               .width = width,
                               .pixel_packs = Divisor(input[3] / width),
                               .packs = narrow_count(element_count(output) / width),
                               .nearest = op.interpolation == op::Interpolation::Nearest,
                               .align_corners = op.align_corners,
                               .reflects = op.outside == op::GridSample::Outside::Reflect,
                               .clamps = op.outside != op::GridSample::Outside::Zeros};
  const auto run = [=](const Call& call) {
    SampleGrid job = settings;
    job.x = step.operand(call);
    job.grid = call.input<float>(1);
    job.y = step.result(call);
    launch(*call.stream, job);
  };
  return {.run = run, .tactic = std::to_string(width) + " wide"};
}

}  // namespace octavo::cuda
