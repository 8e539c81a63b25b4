#include "octavo/backends/cpu/row_ending.h"

#include <algorithm>
#include <cmath>

#include "octavo/backends/cpu/chain.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// Matchers look for an ending behind every node of a chain, so a long one must be cut short.
constexpr int kMostEndingNodes = 16;

/// Numbers within it can be multiplied together in any order without overflow.
bool is_moderate(float number) {
  return number == 0 || (std::abs(number) > 1e-12F && std::abs(number) < 1e12F);
}

/// One node of an ending, and its operand that is not constant.
std::optional<EndingMatch> match_channel_step(const Graph& graph, const Node& node) {
  using enum BinaryKind;
  const auto* binary = node.as<op::Binary>();
  if (binary == nullptr) return std::nullopt;
  const BinaryKind kind = binary->kind;
  if (kind != Add && kind != Sub && kind != Mul && kind != Div) return std::nullopt;
  const int side = (kind == Add || kind == Mul) && is_stored(graph, node.inputs[0]) ? 0 : 1;
  EndingMatch step{.start = node.inputs[1 - side]};
  auto numbers = channel_constant(graph, node.inputs[side], graph.fact(step.start).dims);
  if (!numbers) return std::nullopt;
  for (float& number : *numbers) {
    if (kind == Sub) number = -number;
    if (kind == Div) number = 1 / number;
    if (!is_moderate(kind == Add || kind == Sub ? 1 + std::abs(number) : number))
      return std::nullopt;
  }
  step.ending.factors.resize(numbers->size(), 1);
  step.ending.shifts.resize(numbers->size(), 0);
  (kind == Add || kind == Sub ? step.ending.shifts : step.ending.factors) = std::move(*numbers);
  return step;
}

}  // namespace

std::optional<std::vector<float>> channel_constant(const Graph& graph, ValueId value,
                                                   const Dims& dims) {
  const Fact& fact = graph.fact(value);
  if (!is_stored(graph, value) || fact.dtype != DType::Float32 || fact.dims.size() > dims.size())
    return std::nullopt;
  const int64_t size = element_count(fact.shape());
  if (size == 0 || (size != 1 && !(fact.dims.back().is(size) && dims.back().is(size))))
    return std::nullopt;
  std::vector<float> numbers = to_vector<float>(stored_constant(graph, value));
  if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); }))
    return std::nullopt;
  return numbers;
}

std::optional<Scaled> match_scaling(const Graph& graph, const Node& node) {
  if (!is_binary(node, BinaryKind::Mul) && !is_binary(node, BinaryKind::Div)) return std::nullopt;
  const std::optional<EndingMatch> step = match_channel_step(graph, node);
  if (!step || step->ending.factors.size() != 1) return std::nullopt;
  return Scaled{step->start, step->ending.factors[0]};
}

EndingMatch match_ending(const Lowering& lowering, const Node& root) {
  const Graph& graph = lowering.graph();
  const Sink sink = lowering.sink(root);
  EndingMatch found{{.quantization = sink.quantization}, sink.node->output()};
  for (int nodes = 0; nodes < kMostEndingNodes; ++nodes) {
    if (found.start != root.output() && lowering.fusable_producer(found.start) == nullptr) break;
    const std::optional<EndingMatch> step = match_channel_step(graph, *graph.producer(found.start));
    if (!step) break;
    found = {found.ending.after(step->ending.factors, step->ending.shifts), step->start};
  }
  return found;
}

}  // namespace octavo::cpu
