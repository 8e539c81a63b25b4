#include "octavo/passes/loops.h"

#include <algorithm>
#include <optional>

#include "octavo/base/error.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/query.h"

namespace octavo {
namespace {

using Values = std::vector<ValueId>;

/// Builds one loop again. A *port* numbers the body's inputs and outputs, where carried values
/// start at 1.
class LoopSettler {
 public:
  /// `operands` are the node's inputs in the new graph, and `read` says which outputs matter.
  LoopSettler(Builder& outer, const op::Loop& op, const Values& operands, std::vector<bool> read)
      : outer_(outer),
        body_(*op.body),
        carried_(op.carried),
        limit_(operands[0]),
        operands_(operands.begin() + 1, operands.end()),
        kept_(std::move(read)) {
    kept_.insert(kept_.begin(), false);
    for (int port = 1; port <= carried_; ++port) kept_[port] = kept_[port] && !is_unchanged(port);
  }

  /// An output that does not matter may be anything.
  Values run() {
    split_condition(output(0));
    keep_what_is_read();
    Values initial;
    for (int port = 1; port <= carried_; ++port) {
      if (kept_[port]) initial.push_back(operands_[port]);
    }
    const Values results = add_loop(outer_, limit_, operands_[0], initial,
                                    [&](BodyBuilder& body, ValueId iteration, const Values& given) {
                                      return write(body, iteration, given);
                                    });
    Values outputs;
    auto next = results.begin();
    for (int port = 1; port < std::ssize(kept_); ++port) {
      outputs.push_back(kept_[port] ? *next++ : operands_[port <= carried_ ? port : 0]);
    }
    return outputs;
  }

 private:
  ValueId input(int port) const { return body_.inputs()[port].value; }
  ValueId output(int port) const { return body_.outputs()[port].value; }

  bool is_unchanged(int port) const { return port > carried_ || output(port) == input(port); }

  bool is_counter(int port) const {
    const Fact& fact = body_.fact(input(port));
    const Node* step = port <= carried_ ? body_.producer(output(port)) : nullptr;
    if (step == nullptr || !is_binary(*step, BinaryKind::Add) || fact.rank() != 0 ||
        (fact.dtype != DType::Int32 && fact.dtype != DType::Int64)) {
      return false;
    }
    const auto adds_one = [&](int side) {
      return step->inputs[side] == input(port) && is_filled_with(body_, step->inputs[1 - side], 1);
    };
    return adds_one(0) || adds_one(1);
  }

  bool is_same_in_each_iteration(ValueId value) const {
    const std::vector<bool> needed = needed_values(body_, {&value, 1}, false);
    for (int port = 0; port <= carried_; ++port) {
      if (needed[input(port)] && (port == 0 || !is_unchanged(port))) return false;
    }
    // Outside the loop it is computed in every call, so it must be unable to fail.
    return std::ranges::all_of(body_.nodes(), [&](const Node& node) {
      if (std::ranges::none_of(node.outputs, [&](ValueId id) { return needed[id]; })) return true;
      if (node.is<op::Gather, op::Slice, op::Reshape>()) {
        return body_.fact(node.output()).elements.has_value();
      }
      return node.is<op::ShapeOf, op::Cast, op::Squeeze>() || is_binary(node, BinaryKind::Add) ||
             is_binary(node, BinaryKind::Sub) || is_binary(node, BinaryKind::Mul) ||
             is_binary(node, BinaryKind::Min) || is_binary(node, BinaryKind::Max);
    });
  }

  /// Each term of the condition goes to the limit or to `terms_`.
  void split_condition(ValueId condition) {
    Values pending = {condition};
    std::vector<bool> seen(body_.values().size());
    while (!pending.empty()) {
      const ValueId term = pending.back();
      pending.pop_back();
      if (seen[term]) continue;
      seen[term] = true;
      const Node* node = body_.producer(term);
      if (node != nullptr && is_binary(*node, BinaryKind::And)) {
        pending.insert(pending.end(), node->inputs.rbegin(), node->inputs.rend());
      } else if (node == nullptr || !tighten_limit(*node)) {
        terms_.push_back(term);
      }
    }
  }

  /// For the test `next counter < bound`. It has no say in the first iteration.
  bool tighten_limit(const Node& test) {
    const bool inclusive = is_binary(test, BinaryKind::LessEqual);
    if (!inclusive && !is_binary(test, BinaryKind::Less)) return false;
    for (int port = 1; port <= carried_; ++port) {
      if (output(port) != test.inputs[0] || !is_counter(port) ||
          !is_same_in_each_iteration(test.inputs[1])) {
        continue;
      }
      // Far from overflow, and from any count that a loop can reach.
      constexpr double kEndless = 0x1p61;
      const auto whole = [&](double number) { return outer_.scalar(number, DType::Int64); };
      const auto bounded = [&](ValueId value) {
        if (outer_.fact(value).dtype == DType::Int32) return outer_.cast(value, DType::Int64);
        return outer_.binary(BinaryKind::Max, whole(-kEndless),
                             outer_.binary(BinaryKind::Min, value, whole(kEndless)));
      };
      const ValueId bound = inline_values(outer_, body_, operands_, {&test.inputs[1], 1}, false)[0];
      ValueId count = outer_.binary(BinaryKind::Sub, bounded(bound), bounded(operands_[port]));
      if (inclusive) count = outer_.binary(BinaryKind::Add, count, whole(1));
      count = outer_.binary(BinaryKind::Max, count, whole(1));
      limit_ = outer_.binary(BinaryKind::Min, limit_, count);
      return true;
    }
    return false;
  }

  Values wanted() const {
    Values values = terms_;
    for (int port = 1; port < std::ssize(kept_); ++port) {
      if (kept_[port]) values.push_back(output(port));
    }
    return values;
  }

  void keep_what_is_read() {
    for (bool grew = true; grew;) {
      grew = false;
      const std::vector<bool> needed = needed_values(body_, wanted(), true);
      for (int port = 1; port <= carried_; ++port) {
        if (kept_[port] || !needed[input(port)] || is_unchanged(port) || is_counter(port)) continue;
        kept_[port] = grew = true;
      }
    }
  }

  Iteration write(BodyBuilder& body, ValueId iteration, const Values& given) const {
    Values inputs = {iteration};
    auto next = given.begin();
    for (int port = 1; port < std::ssize(body_.inputs()); ++port) {
      const bool is_given = port <= carried_ && kept_[port];
      ValueId value = is_given ? *next++ : body.capture(operands_[port]);
      if (is_counter(port)) {
        body.set_scope(body_.producer(output(port))->name);
        value = body.binary(BinaryKind::Add, body.cast(iteration, body.fact(value).dtype),
                            body.capture(operands_[port]));
      }
      inputs.push_back(value);
    }
    const Values results = inline_values(body, body_, inputs, wanted(), true);
    const auto carried = results.begin() + std::ssize(terms_);
    const auto rows = carried + std::ssize(given);
    ValueId go = terms_.empty() ? body.truth() : results[0];
    for (size_t i = 1; i < terms_.size(); ++i) go = body.binary(BinaryKind::And, go, results[i]);
    return {go, {carried, rows}, {rows, results.end()}};
  }

  Builder& outer_;
  const Graph& body_;
  int carried_;
  ValueId limit_;
  Values operands_;         ///< By port, but `go` stands in the iteration's place.
  std::vector<bool> kept_;  ///< By port: whether the new loop has that output.
  Values terms_;            ///< What remains of the body's condition.
};

/// The graph again, with its bodies built for what is known of their inputs.
Graph specialized(const Graph& graph) {
  GraphCopier copier(graph);
  Values inputs;
  for (const Port& port : graph.inputs()) inputs.push_back(copier.mapped(port.value));
  const Values outputs = inline_graph(copier, graph, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) copier.map(graph.outputs()[i].value, outputs[i]);
  return copier.finish();
}

std::optional<Values> settled(GraphCopier& copier, const Node& node,
                              const std::vector<bool>& needed) {
  const auto* loop = node.as<op::Loop>();
  if (loop == nullptr) return std::nullopt;
  std::vector<bool> read;
  read.reserve(node.outputs.size());
  for (const ValueId output : node.outputs) read.push_back(needed[output]);
  copier.set_scope(node.name);
  try {
    return LoopSettler(copier, *loop, copier.mapped_inputs(node), read).run();
  } catch (const Error&) {
    return std::nullopt;  // A body that cannot take its inputs is at fault only if it is run.
  }
}

}  // namespace

Graph settle_control_flow(const Graph& graph) {
  const Graph source = specialized(graph);
  const std::vector<bool> needed = needed_values(source, output_values(source), true);
  GraphCopier copier(source);
  for (const Node& node : source.nodes()) {
    const auto first_new = std::ssize(copier.graph().values());
    const std::optional<Values> results = settled(copier, node, needed);
    if (!results) copier.copy(node);
    for (size_t i = 0; results && i < results->size(); ++i) {
      copier.map(node.outputs[i], (*results)[i]);
      if ((*results)[i] >= first_new && copier.graph().produced_by<op::Loop>((*results)[i])) {
        copier.graph().rename((*results)[i], source.value(node.outputs[i]).name);
      }
    }
  }
  return copier.finish();
}

}  // namespace octavo
