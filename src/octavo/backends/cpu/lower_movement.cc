#include <algorithm>

#include "octavo/backends/cpu/copies.h"
#include "octavo/backends/cpu/gathers.h"
#include "octavo/backends/cpu/lowering.h"

namespace octavo::cpu {
namespace {

/// Whether the node leaves the elements in their order, whatever the open sizes turn out to be.
bool is_view(const Graph& graph, const Node& node) {
  const auto* transpose = node.as<op::Transpose>();
  if (transpose == nullptr) return node.is<op::Reshape, op::Squeeze, op::Unsqueeze>();
  std::vector<int> moved = transpose->permutation;
  std::erase_if(moved, [&](int axis) { return graph.fact(node.inputs[0]).dims[axis].is(1); });
  return std::ranges::is_sorted(moved);
}

template <class T>
std::optional<Step> step_for(const Lowering& lowering, const Node& node, const T& op) {
  const Isa isa = lowering.isa();
  if constexpr (std::is_same_v<T, op::Resize>) {
    if (op.interpolation != op::Interpolation::Nearest) return std::nullopt;
    return Step{"copy", node.inputs,
                [=](const Operands& operands) { return launch_nearest(isa, op, operands); }};
  } else if constexpr (requires { launch(isa, op, Operands()); }) {
    if constexpr (requires { op.combine; }) {
      if (!can_combine(isa, op.combine, lowering.graph().fact(node.output()).dtype))
        return std::nullopt;
    }
    return Step{"copy", node.inputs,
                [=](const Operands& operands) { return launch(isa, op, operands); }};
  } else {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Step> lower_movement(const Lowering& lowering, const Node& root) {
  if (is_view(lowering.graph(), root)) return Step{"view", root.inputs};
  if (layout_of(root.op) == Layout::ChannelsFirst) return std::nullopt;
  return std::visit([&](const auto& op) { return step_for(lowering, root, op); }, root.op);
}

}  // namespace octavo::cpu
