// Non-maximum suppression with Octavo's rules, on a kernel that has others. LiteRT's takes equal
// scores in no order, and keeps a box that does not overlap itself again and again.
#include <algorithm>
#include <cmath>

#include "octavo/formats/common/recipes/indexing.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/formats/tflite/soft_nms.h"
#include "octavo/formats/tflite/write/legal/rules.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/query.h"

namespace octavo::tflite::writing {
namespace {

using Kind = op::Reduce::Kind;

Term both(Term a, Term b) { return a.binary(BinaryKind::And, b); }

/// Whether a box's IoU with itself is above the threshold. If not, nor is that with any other.
Term can_overlap(Term boxes, Term threshold) {
  constexpr double kHalfOfLargest = 1e38;
  const Term sides = (boxes.slice(1, 2, 4) - boxes.slice(1, 0, 2)).unary(UnaryKind::Abs);
  const Term height = sides.slice(1, 0, 1).squeeze({1});
  const Term width = sides.slice(1, 1, 2).squeeze({1});
  const Term area = height * width;
  const Term is_finite = less(area + height + width, area.like(kHalfOfLargest));
  return both(both(less(area.like(0), area), is_finite), less(threshold, threshold.like(1)));
}

/// The boxes that are kept of one list, best first.
Term suppress(Suppression list) {
  auto& [boxes, scores, limit, iou_threshold, score_threshold] = list;
  const Term never = scores.like(-HUGE_VAL);
  // One box that takes no part keeps the tensors below from being empty.
  if (recipes::known_int(scores.size(0)).value_or(0) == 0) {
    boxes = concat({boxes, boxes.like(0).expand(boxes.ints({1, 4}))});
    scores = concat({scores, never.unsqueeze({0})});
  }
  const Term takes_part = less(score_threshold, scores);
  const Term count = takes_part.cast(DType::Int32).reduce(Kind::Sum, {0});
  const Term taken = count.binary(BinaryKind::Max, count.like(1)).cast(DType::Int64);
  const Term order = takes_part.select(scores, never).apply_all(op::TopK{}, {taken})[1];
  const Term sorted = boxes.gather(0, order);
  const Term ranks = (count - order.indices(0).cast(DType::Int32)).cast(DType::Float32);
  const Term overlaps = can_overlap(sorted, iou_threshold);

  const Term zero = ranks.like(0);
  limit = limit.binary(BinaryKind::Min, scores.size(0).scalar()).apply(op::Unary::relu());
  // The kernel also drops a box whose IoU equals its threshold.
  const Term winners = sorted.apply(
      op::SoftNms{}, {overlaps.select(ranks, zero), limit, next_above(iou_threshold), zero, zero});
  // The first always wins.
  const Term places = concat({winners, winners.ints({0})});
  const Term marks = recipes::scatter_nd(places.unsqueeze({1}),
                                         ranks.like(1).expand(places.shape()), ranks.shape());
  const Term is_kept = both(less(zero, overlaps.select(marks, ranks)), less(zero, ranks));
  const Term kept = is_kept.apply(op::NonZero{}).squeeze({0});
  return order.gather(0, kept.slice(0, kept.ints({0}), limit.unsqueeze({0})));
}

Term as_corners(Term boxes) {
  const Term centres = boxes.slice(2, 0, 2);
  const Term halves = boxes.slice(2, 2, 4) / 2;
  return concat({centres - halves, centres + halves}, 2);
}

/// The rows for the list with this number. Their NonMaxSuppression is fitted with the body.
Term rows_of(const Terms& operands, Term list) {
  const Term classes = operands[1].size(1).scalar();
  const Term image = (list / classes).unsqueeze({0});
  const Term label = list.unsqueeze({0}) - (image * classes);
  const Term rows = operands[0].gather(0, image).apply(
      op::NonMaxSuppression{},
      {operands[1].gather(0, image).gather(1, label), operands[2], operands[3], operands[4]});
  return (rows + concat({image, label, list.ints({0})})).cast(DType::Int32);
}

Term suppress_each_list(const op::NonMaxSuppression& op, Terms operands) {
  if (op.centre_boxes) operands[0] = as_corners(operands[0]);
  const Term scores = operands[1];
  const Term lists = scores.count(0, 2).scalar();
  if (recipes::known_int(lists) == 1) {
    const Term kept = suppress(
        {operands[0].squeeze({0}), scores.squeeze({0, 1}), operands[2], operands[3], operands[4]});
    return kept.unsqueeze({1}) * kept.ints({0, 0, 1});
  }
  const auto write = [&](BodyBuilder& body, ValueId list, const std::vector<ValueId>& /*none*/) {
    Terms inside;
    for (const Term& operand : operands) inside.emplace_back(body, body.capture(operand.id()));
    return Iteration{body.truth(), {}, {rows_of(inside, Term(body, list)).id()}};
  };
  Builder& outer = scores.builder();
  const ValueId go = outer.truth();
  return Term(outer, add_loop(outer, lists.id(), go, {}, write)[0]).cast(DType::Int64);
}

std::optional<Terms> fit_node(const Node& node, const Terms& operands) {
  if (const auto* op = node.as<op::NonMaxSuppression>()) {
    return Terms{suppress_each_list(*op, operands)};
  }
  if (!node.is<op::SoftNms>()) return std::nullopt;
  Suppression list{operands[0], operands[1], operands[2], operands[3], operands[4]};
  const Term sigma = operands[5];
  if (is_filled_with(sigma.builder().graph(), sigma.id(), 0)) {
    const Term kept = suppress(list);
    return Terms{kept, list.scores.gather(0, kept)};
  }
  // NON_MAX_SUPPRESSION_V5 can keep a box a second time, at a lower score.
  list.iou_threshold = less(sigma.like(0), sigma).select(sigma.like(HUGE_VAL), list.iou_threshold);
  return suppress_softly(list, sigma);
}

}  // namespace

Graph fit_suppression(Graph graph) {
  const bool has_any =
      std::ranges::any_of(graph.nodes(), &Node::is<op::NonMaxSuppression, op::SoftNms>);
  return has_any ? replace_nodes(graph, fit_node) : std::move(graph);
}

}  // namespace octavo::tflite::writing
