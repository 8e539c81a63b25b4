#include "octavo/backends/cuda/aggregate.h"

#include <array>
#include <utility>

#include "octavo/backends/cpu/aggregate.h"
#include "octavo/backends/cuda/lowering.h"
#include "octavo/base/error.h"

namespace octavo::cuda {
namespace {

void require_at_most(int64_t count, int64_t most) {
  if (count <= most) return;
  unsupported(
      "its kernel on the GPU counts to {}, but this needs {}; use a smaller batch, or the device "
      "'cpu'",
      most, count);
}

bool takes_integers(const Node& node) {
  const auto* reduce = node.as<op::Reduce>();
  return reduce != nullptr ? reduce->kind != op::Reduce::Kind::Mean
                           : node.is<op::ArgReduce, op::CumSum, op::TopK>();
}

/// Whether the op only chooses among its input's elements.
bool selects(const Node& node) {
  if (const auto* pool = node.as<op::Pool>()) return pool->kind == op::Pool::Kind::Max;
  if (const auto* reduce = node.as<op::Reduce>()) {
    return reduce->kind == op::Reduce::Kind::Max || reduce->kind == op::Reduce::Kind::Min;
  }
  return node.is<op::ArgReduce, op::TopK>();
}

template <class T>
std::optional<GpuStep> step_for(const Lowering& lowering, const Sink& sink, const T& op) {
  const Node& node = *sink.node;
  const DType dtype = lowering.graph().fact(node.inputs[0]).dtype;
  const bool integers = (dtype == DType::Int32 || dtype == DType::Int64 || dtype == DType::Bool) &&
                        takes_integers(node);
  const bool bytes = dtype == DType::UInt8 && selects(node);
  if (dtype != DType::Float32 && !integers && !bytes) return std::nullopt;

  const Source source = lowering.source(node.inputs[0]);
  constexpr Format kPlainBytes = {Format::Type::UInt8};
  const Aggregate step = {bytes ? kPlainBytes : source.format, bytes ? kPlainBytes : sink.format,
                          integers ? static_cast<int>(size_of(dtype)) : 0};
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = source.value;
  const bool exact =
      integers || node.is<op::ArgReduce>() || (selects(node) && step.input == step.output);
  return GpuStep{{step.input.quantized() ? "aggregate uint8" : "aggregate", inputs,
                  [=](const Operands& operands) {
                    require_indexable(operands);
                    return plan(step, op, operands);
                  },
                  &node},
                 exact ? Agreement::Exact : Agreement::Close};
}

}  // namespace

void Chain::add(int64_t bytes, Pass pass) {
  passes_.push_back(std::move(pass));
  offsets_.push_back(offsets_.back() + round_up(bytes, 64));
}

Launch Chain::finish(std::string tactic) const {
  const auto run = [passes = passes_, offsets = offsets_](const Call& call) {
    const std::byte* from = call.inputs[0];
    for (size_t i = 0; i < passes.size(); ++i) {
      std::byte* to = i + 1 < passes.size() ? call.scratch + offsets[i] : call.outputs[0];
      passes[i](*call.stream, std::exchange(from, to), to);
    }
  };
  return {.run = run,
          .scratch_bytes = static_cast<size_t>(offsets_.back()),
          .tactic = std::move(tactic)};
}

int32_t narrow_count(int64_t count) {
  require_at_most(count, (1 << 30) - 1);
  return static_cast<int32_t>(count);
}

void require_indexable(const Operands& operands) {
  for (const Fact* fact : {&operands.inputs.front(), &operands.outputs.front()}) {
    require_at_most(element_count(fact->shape()), UINT32_MAX);
  }
}

Lines lines_of(std::span<const int64_t> shape, size_t first, size_t last,
               const Lines::Options& options) {
  const int64_t outer = element_count(shape.first(first));
  const int64_t inner = element_count(shape.subspan(last + 1));
  if (narrow_count(outer * inner) == 0) return {};
  return {outer, narrow_count(element_count(shape.subspan(first, last + 1 - first))), inner,
          options};
}

std::string tactic_of(const Lines& lines) {
  constexpr std::array kWalks = {"single", "along", "across"};
  return std::string(kWalks[static_cast<int>(lines.walk)]) + (lines.resident() ? "" : " streamed") +
         (lines.parts > 1 ? " in parts" : "");
}

Windows windows_of(const Window& window, const Operands& operands, int64_t channels) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  const Window resolved = resolve_padding(window, {input.begin() + 1, input.end() - 1});
  narrow_count(element_count(std::span(input).first(input.size() - 1)));
  std::vector<WindowAxis> axes(3 - window.rank());
  for (int axis = 0; axis < window.rank(); ++axis) {
    narrow_count(input[axis + 1] + resolved.pads_before[axis] + resolved.pads_after[axis]);
    axes.push_back({narrow_count(input[axis + 1]), Divisor(narrow_count(output[axis + 1])),
                    narrow_count(resolved.size[axis]), narrow_count(resolved.strides[axis]),
                    narrow_count(resolved.dilations[axis]),
                    narrow_count(resolved.pads_before[axis]),
                    narrow_count(resolved.pads_after[axis])});
  }
  const int width = pack_width(channels);
  const int64_t pixels = element_count(std::span(output).first(output.size() - 1));
  return {axes[0],
          axes[1],
          axes[2],
          narrow_count(channels),
          width,
          Divisor(channels / width),
          narrow_count(pixels * channels / width)};
}

std::optional<GpuStep> lower_aggregate(const Lowering& lowering, const Node& root) {
  const Sink sink = lowering.sink(root);
  // A step has the outputs of its root, which would leave out a TopK's indices.
  if (sink.node != &root && sink.node->outputs.size() > 1) return std::nullopt;
  if (!cpu::may_aggregate(lowering.graph(), *sink.node)) return std::nullopt;
  const auto lower = [&](const auto& op) -> std::optional<GpuStep> {
    if constexpr (requires(Aggregate step) { plan(step, op, Operands()); }) {
      return step_for(lowering, sink, op);
    }
    return std::nullopt;
  };
  return std::visit(lower, sink.node->op);
}

}  // namespace octavo::cuda
