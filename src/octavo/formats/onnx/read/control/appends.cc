#include "octavo/formats/onnx/read/control/appends.h"

#include <algorithm>
#include <map>

#include "octavo/formats/onnx/read/control/move_axis.h"
#include "octavo/formats/onnx/replace_loops.h"
#include "octavo/ir/nesting.h"
#include "octavo/passes/bodies.h"

namespace octavo::onnx {
namespace {

using Values = std::vector<ValueId>;

/// What each iteration adds to the end of a carried value.
struct Append {
  int axis = 0;
  Values pieces;
};

/// By the position among the carried values.
using Appends = std::map<int, Append>;

Appends find_appends(const op::Loop& op) {
  const Graph& body = *op.body;
  std::vector<int> uses = body.use_counts();
  for (const Node& node : body.nodes()) {
    if (node.is<op::ShapeOf>()) ++uses[node.inputs[0]];
  }
  Appends appends;
  for (int i = 0; i < op.carried; ++i) {
    Append append;
    ValueId value = body.outputs()[1 + i].value;
    while (const Node* step = uses[value] == 1 ? body.produced_by<op::Concat>(value) : nullptr) {
      if (!append.pieces.empty() && step->as<op::Concat>()->axis != append.axis) break;
      append.axis = step->as<op::Concat>()->axis;
      append.pieces.insert(append.pieces.begin(), step->inputs.begin() + 1, step->inputs.end());
      value = step->inputs[0];
    }
    if (value == body.inputs()[1 + i].value && uses[value] == 1 && !append.pieces.empty()) {
      appends[i] = append;
    }
  }
  return appends;
}

/// `first`, and after it `rows`, which have `axis` in front.
Term appended(Term first, Term rows, int axis) {
  const Shape shape = rows.fact().shape();
  if (std::count(shape.begin() + 1, shape.end(), kOpen) > 0) {
    // Without an iteration, the rows do not have their open sizes.
    const Term sizes =
        concat({rows.size(0), first.sizes(0, axis), first.sizes(axis + 1, first.rank())});
    rows = with_sizes(rows, {sizes});
  }
  rows = move_axis(rows, 0, axis);
  return first.dim(axis).is(0) ? rows : concat({first, rows}, axis);
}

Values rebuilt(Builder& outer, const op::Loop& op, const Values& inputs, const Appends& appends) {
  const std::string name = outer.scope();
  const auto operands = std::span(inputs).subspan(op::Loop::kControls);
  const std::vector<Port>& ports = op.body->outputs();
  Values initial;
  Values wanted = {ports[0].value};
  for (int i = 0; i + 1 < std::ssize(ports); ++i) {
    if (appends.contains(i)) continue;
    if (i < op.carried) initial.push_back(operands[i]);
    wanted.push_back(ports[1 + i].value);
  }
  const auto kept = std::ssize(wanted);
  for (const auto& [i, append] : appends) {
    wanted.insert(wanted.end(), append.pieces.begin(), append.pieces.end());
  }
  const auto write = [&](BodyBuilder& body, ValueId iteration, const Values& carried) {
    Values given = {iteration};
    auto next = carried.begin();
    for (int i = 0; i < std::ssize(operands); ++i) {
      const bool is_carried = i < op.carried && !appends.contains(i);
      given.push_back(is_carried ? *next++ : body.capture(operands[i]));
    }
    const Values results = inline_values(body, *op.body, given, wanted, true);
    const auto rows = results.begin() + 1 + std::ssize(carried);
    auto piece = results.begin() + kept;
    Iteration result{results[0], {results.begin() + 1, rows}, {rows, piece}};
    body.set_scope(name + "/rows");
    for (const auto& [i, append] : appends) {
      Terms pieces;
      while (pieces.size() < append.pieces.size()) pieces.emplace_back(body, *piece++);
      result.rows.push_back(move_axis(concat(pieces, append.axis), append.axis, 0).id());
    }
    return result;
  };
  const Values results = add_loop(outer, inputs[0], inputs[1], initial, write);

  outer.set_scope(name + "/joined");
  auto rows = results.begin() + kept - 1;
  Values outputs(results.begin(), rows);
  for (const auto& [i, append] : appends) {
    const Term whole = appended({outer, operands[i]}, {outer, *rows++}, append.axis);
    outputs.insert(outputs.begin() + i, whole.id());
  }
  return outputs;
}

}  // namespace

Graph rows_from_appends(Graph graph) {
  if (!has_bodies(graph)) return graph;
  const auto rebuild = [](Builder& outer, const op::Loop& op, const Values& inputs) {
    const Appends appends = find_appends(op);
    return appends.empty() ? std::nullopt : std::optional(rebuilt(outer, op, inputs, appends));
  };
  return replace_loops(change_bodies(std::move(graph), rows_from_appends), rebuild);
}

}  // namespace octavo::onnx
