#include <algorithm>
#include <array>

#include "octavo/backends/cpu/attention_match.h"
#include "octavo/ir/broadcast.h"
#include "octavo/kernels/cpu/attention/attention.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

using enum AttentionFormula::Operand;

/// The axes before a tensor's matrices.
Shape heads_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }
int64_t rows_of(const Shape& shape) { return shape[shape.size() - 2]; }

/// Takes what is given for each head of `from` to those of `to`.
void broadcast_heads(std::vector<int64_t>& offsets, const Shape& from, const Shape& to) {
  if (offsets.empty() || element_count(from) == element_count(to)) return;
  std::vector<int64_t> spread = offsets_in(to, broadcast_strides(from, to));
  for (int64_t& head : spread) head = offsets[head];
  offsets = std::move(spread);
}

Placement placement_of(const Window& window) {
  const Shape& strides = window.view.strides;
  return {offsets_in(heads_of(window.box), strides, window.view.offset),
          rows_of(window.box) == 1 ? 0 : rows_of(strides), strides.back()};
}

/// Where a result of `shape` lies once it is transposed.
Placement output_placement(const Shape& shape, const std::vector<int>& permutation) {
  Window window = whole(shape);
  int64_t stride = 1;
  for (size_t axis = permutation.size(); axis-- > 0; stride *= shape[permutation[axis]])
    window.view.strides[permutation[axis]] = stride;
  return placement_of(window);
}

/// Of the products once `operand` has joined those of `shape`.
Shape joined(const Shape& shape, int operand, Shape box, bool only_scores) {
  const size_t rows = box.size() - 2;
  if (operand == kValues) {
    box[rows] = 1;
    Shape weighed = shape;
    weighed.back() = 1;
    return broadcast_shapes(weighed, box);
  }
  if (operand < kValues) {
    box.back() = 1;
    if ((operand == kKeys) != only_scores) std::swap(box[rows], box.back());
  }
  return broadcast_shapes(shape, box);
}

AttentionSizes sizes_of(const AttentionMatch& match, const std::vector<Window>& windows,
                        const Operands& operands) {
  const bool only_scores = match.formula.only_scores;
  std::vector<Placement> places(windows.size());
  Shape shape = {1, 1};
  for (const std::variant<int, Move>& shaping : match.shapings) {
    if (const Move* move = std::get_if<Move>(&shaping)) {
      shape = move->result_shape(shape, operands);
      continue;
    }
    const int operand = std::get<int>(shaping);
    const Window& window = windows[operand];
    const Shape before = heads_of(shape);
    shape = joined(shape, operand, window.box, only_scores);
    const Shape heads = heads_of(shape);
    for (Placement& place : places) broadcast_heads(place.offsets, before, heads);
    places[operand] = placement_of(window);
    broadcast_heads(places[operand].offsets, heads_of(window.box), heads);
  }
  return {.queries = only_scores ? shape.back() : rows_of(shape),
          .keys = rows_of(windows[only_scores ? kKeys : kValues].box),
          .depth = windows[kQueries].box.back(),
          .width = only_scores ? 0 : shape.back(),
          .operands = std::move(places),
          .output = output_placement(shape, match.permutation)};
}

Work work_of(const Attention& attention) {
  const AttentionSizes& sizes = attention.sizes();
  const int64_t scores = sizes.heads() * sizes.queries * sizes.keys;
  Work work;
  const auto count = [&](Attention::Numbers numbers, int64_t products) {
    (numbers == Attention::Numbers::Floats ? work.float_products : work.integer_products) +=
        products;
  };
  count(attention.scoring(), scores * sizes.depth);
  count(attention.weighing(), scores * sizes.width);
  return work;
}

std::string tactic_of(const Attention& attention) {
  constexpr std::array kNames = {"float", "fixed", "exact"};
  std::string scoring = kNames[static_cast<size_t>(attention.scoring())];
  if (attention.formula().only_scores || attention.scoring() == attention.weighing())
    return scoring;
  return scoring + "+" + kNames[static_cast<size_t>(attention.weighing())];
}

Launch launch_attention(Isa isa, const AttentionMatch& match, const Operands& operands) {
  RoutedOperands routed(isa, operands);
  std::vector<Window> windows;
  windows.reserve(match.routes.size());
  for (const Route& route : match.routes)
    windows.push_back(routed.add(route, windows.size() > kValues));
  Attention attention(isa, match.formula, sizes_of(match, windows, operands), operands.threads);
  Launch launch{.scratch_bytes = routed.scratch_bytes() + attention.scratch_bytes(),
                .tactic = tactic_of(attention),
                .work = work_of(attention)};
  launch.run = [routed = std::move(routed), attention = std::move(attention)](const Call& call) {
    std::array<const std::byte*, kMostAttentionOperands> addresses{};
    routed.gather(call, addresses);
    attention.run(addresses, call.outputs[0], call.scratch + routed.scratch_bytes(), call.pool);
  };
  return launch;
}

}  // namespace

std::optional<Step> lower_attention(const Lowering& lowering, const Node& root) {
  std::optional<AttentionMatch> match = match_attention(lowering, root);
  if (!match) return std::nullopt;
  Step step{match->formula.only_scores ? "batched matmul int8" : "attention", match->inputs};
  step.principal = std::exchange(match->principal, nullptr);
  step.kernel = [isa = lowering.isa(), found = std::move(*match)](const Operands& operands) {
    return launch_attention(isa, found, operands);
  };
  return step;
}

}  // namespace octavo::cpu
