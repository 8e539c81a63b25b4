#include "octavo/quantize/integer_forms.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "octavo/passes/query.h"
#include "octavo/passes/rewriter.h"

namespace octavo::quantizer {
namespace {

using B = BinaryKind;

/// Scores of which a condition hides some.
struct Masked {
  ValueId scores = 0;
  ValueId condition = 0;
  bool hides_if = true;
};

/// Whether the value is a number so far below 0 that a score added to it is rounded away.
bool is_bottomless(const Graph& graph, ValueId value, float sign = 1) {
  return sign * scalar_of(graph, value).value_or(0) <= -1e9F;
}

bool widens_booleans(const Graph& graph, const Node* node) {
  return node != nullptr && node->is<op::Cast>() &&
         graph.fact(node->inputs[0]).dtype == DType::Bool &&
         graph.fact(node->output()).dtype == DType::Float32;
}

/// scores + sign * term, where the term is a huge number times Cast(c) or 1 - Cast(c).
std::optional<Masked> masked_by_term(const Graph& graph, ValueId scores, ValueId term, float sign) {
  const Node* product = graph.producer(term);
  if (product == nullptr || !is_binary(*product, B::Mul)) return {};
  for (const int side : {0, 1}) {
    if (!is_bottomless(graph, product->inputs[side], sign)) continue;
    const Node* flags = graph.producer(product->inputs[1 - side]);
    const bool flips =
        flags != nullptr && is_binary(*flags, B::Sub) && scalar_of(graph, flags->inputs[0]) == 1;
    if (flips) flags = graph.producer(flags->inputs[1]);
    if (widens_booleans(graph, flags)) return Masked{scores, flags->inputs[0], !flips};
  }
  return {};
}

std::optional<Masked> masked_of(const Graph& graph, const Node* node) {
  if (node == nullptr) return {};
  const std::vector<ValueId>& inputs = node->inputs;
  if (node->is<op::Select>()) {
    if (is_bottomless(graph, inputs[1])) return Masked{inputs[2], inputs[0], true};
    if (is_bottomless(graph, inputs[2])) return Masked{inputs[1], inputs[0], false};
  }
  if (is_binary(*node, B::Sub)) return masked_by_term(graph, inputs[0], inputs[1], -1);
  if (!is_binary(*node, B::Add)) return {};
  const auto masked = masked_by_term(graph, inputs[0], inputs[1], 1);
  return masked ? masked : masked_by_term(graph, inputs[1], inputs[0], 1);
}

/// Softmax(scores, some at minus infinity) -> Softmax(scores, those below the least)
Replacement bound_masked_scores(Rewriter& rewriter, const Node& node) {
  // A hidden score then weighs a ten-millionth of any other, at most.
  constexpr float kDepth = 16;
  const auto* softmax = node.as<op::Softmax>();
  if (softmax == nullptr || softmax->log) return {};
  const Graph& graph = rewriter.graph();
  const auto masked = masked_of(graph, graph.producer(node.inputs[0]));
  if (!masked || graph.fact(masked->scores).dtype != DType::Float32 ||
      graph.fact(masked->scores).rank() != graph.fact(node.output()).rank()) {
    return {};
  }
  const ValueId least =
      rewriter.add(op::Reduce{op::Reduce::Kind::Min, {softmax->axis}}, {masked->scores});
  std::vector<ValueId> operands = {
      masked->condition, rewriter.binary(B::Sub, least, rewriter.scalar(kDepth)), masked->scores};
  if (!masked->hides_if) std::swap(operands[1], operands[2]);
  return rewriter.add(node.op, {rewriter.add(op::Select{}, operands)});
}

/// Cast(c) -> Select(c, 1, 0)
Replacement select_numbers(Rewriter& rewriter, const Node& node) {
  if (!widens_booleans(rewriter.graph(), &node)) return {};
  return rewriter.add(op::Select{}, {node.inputs[0], rewriter.scalar(1), rewriter.scalar(0)});
}

/// Gather(x, Select(i < 0, i + size, i)) -> Gather(x, i), which counts from the end by itself
Replacement unwrap_indices(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const Node* select =
      node.is<op::Gather>() ? graph.produced_by<op::Select>(node.inputs[1]) : nullptr;
  if (select == nullptr) return {};
  const ValueId indices = select->inputs[2];
  const auto applies = [&](ValueId result, B kind, int64_t number) {
    const Node* step = graph.producer(result);
    return step != nullptr && is_binary(*step, kind) && step->inputs[0] == indices &&
           graph.fact(step->inputs[1]).rank() == 0 &&
           is_filled_with(graph, step->inputs[1], static_cast<double>(number));
  };
  const Dim size = graph.fact(node.inputs[0]).dims[node.as<op::Gather>()->axis];
  if (!size.is_constant() || !applies(select->inputs[0], B::Less, 0) ||
      !applies(select->inputs[1], B::Add, size.constant())) {
    return {};
  }
  return rewriter.add(node.op, {node.inputs[0], indices});
}

/// Tile(x) -> Concat(x, x...) along each axis
Replacement join_copies(Rewriter& rewriter, const Node& node) {
  constexpr int64_t kMostCopies = 256;
  const auto repeats =
      node.is<op::Tile>() ? ints_of(rewriter.graph(), node.inputs[1]) : std::nullopt;
  const auto is_unfit = [](int64_t count) { return count < 1 || count > kMostCopies; };
  if (!repeats || std::ranges::any_of(*repeats, is_unfit)) return {};
  ValueId x = node.inputs[0];
  for (int axis = 0; axis < std::ssize(*repeats); ++axis) {
    const int64_t count = (*repeats)[axis];
    if (count > 1) x = rewriter.add(op::Concat{axis}, std::vector<ValueId>(count, x));
  }
  return x;
}

}  // namespace

Graph with_integer_forms(const Graph& graph, const Target& target) {
  // Masks come first, while their Casts still show what they are.
  Graph bounded = rewrite(graph, std::vector<Rule>{bound_masked_scores});
  std::vector<Rule> rules = {select_numbers, unwrap_indices};
  if (!target.roles.contains("Tile")) rules.push_back(join_copies);
  return rewrite(std::move(bounded), rules);
}

}  // namespace octavo::quantizer
