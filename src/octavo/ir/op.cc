#include "octavo/ir/op.h"

#include <algorithm>
#include <numeric>

#include "octavo/ir/ops/inference.h"

namespace octavo {
namespace {

template <class T>
concept Spatial = requires(T op) { op.layout; };

}  // namespace

std::vector<Fact> infer(const Op& op, std::span<const Fact* const> inputs) {
  std::vector<Fact> outputs = std::visit(
      [&](const auto& member) { return inference::outputs(member, inference::Inputs(inputs)); },
      op);
  for (const Fact& output : outputs) check_dims(output.dims);
  return outputs;
}

std::optional<Layout> layout_of(const Op& op) {
  return std::visit(
      []<class T>(const T& member) -> std::optional<Layout> {
        if constexpr (Spatial<T>) return member.layout;
        return std::nullopt;
      },
      op);
}

Op with_layout(Op op, Layout layout) {
  std::visit(
      [&]<class T>(T& member) {
        if constexpr (Spatial<T>) {
          member.layout = layout;
        } else {
          internal_error(fmt::format("{} has no layout", T::kName));
        }
      },
      op);
  return op;
}

std::vector<int> permutation_to(Layout layout, int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (rank > 2) {
    const auto second = layout == Layout::ChannelsLast ? axes.begin() + 2 : axes.end() - 1;
    std::rotate(axes.begin() + 1, second, axes.end());
  }
  return axes;
}

}  // namespace octavo
