// Loop and Scan.
#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/movement.h"
#include "octavo/formats/onnx/read/control/control.h"
#include "octavo/formats/onnx/read/control/move_axis.h"
#include "octavo/passes/query.h"

namespace octavo::onnx {
namespace {

/// Takes the iteration and the carried values. Gives whether to go on, the next carried values, and
/// tensors that are stacked.
using Step = std::function<Results(BodyBuilder& body, Term iteration, const Results& carried)>;

struct ListsGrew : std::exception {};

Term truth(Builder& builder) { return {builder, builder.truth()}; }

/// Makes `next` be held like `current`, or else gives the type that both need.
std::optional<ListType> hold_alike(BodyBuilder& body, const Binding& current, Binding& next) {
  if (current.kind() != next.kind()) {
    unsupported("what it carries must stay the same kind of value; found {}, then {}",
                current.kind(), next.kind());
  }
  if (!current.list || !next.list) return std::nullopt;
  ListType type = common_type(type_of(body, *current.list), type_of(body, *next.list));
  if (!has_type(*current.list, type)) return type;
  next.list = converted(body, *next.list, type);
  return std::nullopt;
}

/// The last carried values, then the stacked ones. The body is read again until the sequences that
/// it carries are held in a way that fits every iteration.
Results repeat(Term limit, Term go, Results initial, const Step& step) {
  Builder& outer = limit.builder();
  const size_t count = initial.size();
  Results last;
  const auto write = [&](BodyBuilder& body, ValueId iteration, const std::vector<ValueId>& parts) {
    const Results carried = with_parts(initial, parts);
    const Results given = step(body, {body, iteration}, carried);
    if (given.size() <= count) {
      fail("its graph gives too few outputs for the {} values that it carries", count);
    }
    last.assign(given.begin() + 1, given.end());
    bool grew = false;
    for (size_t i = 0; i < count; ++i) {
      const std::optional<ListType> type = hold_alike(body, carried[i], last[i]);
      std::optional<List>& first = initial[i].list;
      if (type && first) first = converted(outer, *first, *type);
      grew |= type.has_value();
    }
    if (grew) throw ListsGrew();
    Iteration next{as_condition(term_of(body, given[0])).id(),
                   parts_of({last.begin(), last.begin() + std::ssize(initial)})};
    for (const Binding& row : std::span(last).subspan(count)) {
      next.rows.push_back(term_of(body, row).unsqueeze({0}).id());
    }
    return next;
  };
  for (;;) {
    try {
      const std::vector<ValueId> parts =
          add_loop(outer, limit.id(), go.id(), parts_of(initial), write);
      return with_parts(last, parts);
    } catch (const ListsGrew&) {  // NOLINT(bugprone-empty-catch): `initial` has changed.
    }
  }
}

/// A scalar, as a vector if that is how the body declares it.
Binding as_declared(Term scalar, const Declaration& input) {
  return bind(input.shape && input.shape->size() == 1 ? scalar.unsqueeze({0}) : scalar);
}

/// An attribute with an entry for each of `count` inputs or outputs.
std::vector<int64_t> one_each(NodeReader& node, std::string_view name, size_t count) {
  std::vector<int64_t> values = node.integers(name, std::vector<int64_t>(count));
  if (values.size() != count) {
    fail("expected {} values for '{}', found {}", count, name, values.size());
  }
  return values;
}

/// The size that all of `inputs` have along their `axes`.
Term common_size(Builder& builder, const Results& inputs, const std::vector<int>& axes) {
  const Term first = term_of(builder, inputs[0]);
  for (size_t i = 1; i < inputs.size(); ++i) {
    const Term other = term_of(builder, inputs[i]);
    if (differ(first.dim(axes[0]), other.dim(axes[i]))) {
      fail("its inputs {} and {} differ in length", to_string(first.fact()),
           to_string(other.fact()));
    }
    require(equal(first.size(axes[0]), other.size(axes[i])), "its inputs differ in length");
  }
  return first.size(axes[0]).scalar();
}

struct Scan {
  const GraphMessage& graph;
  Results states;
  Results sequences;
  std::vector<int> axes;            ///< Of each sequence, like the next.
  std::vector<int64_t> directions;  ///< 1 for backwards.

  /// The last states, then the outputs in the order in which they were made.
  Results run(Term steps, Scope& scope) const {
    const Term last = steps - 1;
    const auto step = [&](BodyBuilder& body, Term done, Results inputs) {
      for (size_t i = 0; i < sequences.size(); ++i) {
        const Term index = directions[i] == 0 ? done : Term(body, body.capture(last.id())) - done;
        const Term sequence = term_of(body, captured(body, sequences[i]));
        inputs.push_back(bind(sequence.gather(axes[i], index), sequences[i]));
      }
      Results results = import_body(graph, inputs, scope.inside(body));
      results.insert(results.begin(), bind(truth(body)));
      return results;
    };
    return repeat(steps, truth(scope.builder), states, step);
  }
};

Scan scan_from(Call& call, int first_input, std::string_view directions) {
  const Results inputs = call.inputs_from(first_input);
  const int64_t count = call.node.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs)) {
    fail("num_scan_inputs must be from 1 to {}, found {}", inputs.size(), count);
  }
  return {call.node.graph("body"),
          {inputs.begin(), inputs.end() - count},
          {inputs.end() - count, inputs.end()},
          std::vector<int>(count),
          one_each(call.node, directions, count)};
}

/// In opset 8 every input has a batch axis, and a sequence may be shorter than its tensor.
Results scan_each_sample(Call& call) {
  Builder& outer = call.scope.builder;
  const Scan whole = scan_from(call, 1, "directions");
  const Results inputs = call.inputs_from(1);
  const Term batch = common_size(outer, inputs, std::vector<int>(inputs.size()));
  const Term longest = common_size(outer, whole.sequences, std::vector(whole.sequences.size(), 1));
  const std::optional<Term> lengths = call.node.optional_input(0);
  const auto step = [&](BodyBuilder& body, Term sample, const Results& /*none*/) {
    const auto inner = [&](Term x) { return Term(body, body.capture(x.id())); };
    Scan one = whole;
    for (Results* group : {&one.states, &one.sequences}) {
      for (Binding& x : *group) x = bind(inner(term_of(outer, x)).gather(0, sample), x);
    }
    const Term most = inner(longest);
    const Term steps = lengths ? inner(*lengths).gather(0, sample).cast(DType::Int64) : most;
    Scope scope = call.scope.inside(body);
    Results results = one.run(steps, scope);
    for (Binding& output : std::span(results).subspan(one.states.size())) {
      if (!lengths) break;
      const Term rows = term_of(body, output);
      const Term pads = concat({rows.ints(Shape(rows.rank())), (most - steps).unsqueeze({0}),
                                rows.ints(Shape(rows.rank() - 1))});
      output.value = rows.apply(op::Pad{}, {pads, rows.like(0)}).id();
    }
    results.insert(results.begin(), bind(truth(body)));
    return results;
  };
  return repeat(batch, truth(outer), {}, step);
}

}  // namespace

Results read_loop(Call& call) {
  Builder& outer = call.scope.builder;
  const GraphMessage& graph = call.node.graph("body");
  if (graph.inputs.size() < 2) fail("its graph must take the iteration and the condition");
  const std::optional<Term> limit = call.node.optional_input(0);
  const std::optional<Term> given = call.node.optional_input(1);
  const Term go = given ? as_condition(*given) : truth(outer);
  const auto step = [&](BodyBuilder& body, Term iteration, Results inputs) {
    inputs.insert(inputs.begin(), {as_declared(iteration, graph.inputs[0]),
                                   as_declared(truth(body), graph.inputs[1])});
    Results results = import_body(graph, inputs, call.scope.inside(body));
    if (!limit && !results.empty() && is_filled_with(outer.graph(), go.id(), 1) &&
        is_filled_with(body.graph(), term_of(body, results[0]).id(), 1)) {
      fail("it never ends: it has no trip count, and its condition always holds");
    }
    return results;
  };
  const Term most = limit.value_or(go.tensor(Tensor::scalar<int64_t>(INT64_MAX)));
  return repeat(most.scalar().cast(DType::Int64), go, call.inputs_from(2), step);
}

Results read_scan(Call& call) {
  if (call.node.opset() < 9) return scan_each_sample(call);
  Builder& outer = call.scope.builder;
  Scan scan = scan_from(call, 0, "scan_input_directions");
  const std::vector<int64_t> axes = one_each(call.node, "scan_input_axes", scan.sequences.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    scan.axes[i] = resolve_axis(axes[i], term_of(outer, scan.sequences[i]).rank());
  }
  Results results = scan.run(common_size(outer, scan.sequences, scan.axes), call.scope);

  call.node.begin_part("outputs");
  const std::span outputs = std::span(results).subspan(scan.states.size());
  const auto directions = one_each(call.node, "scan_output_directions", outputs.size());
  const auto places = one_each(call.node, "scan_output_axes", outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Term rows = term_of(outer, outputs[i]);
    if (directions[i] != 0) rows = recipes::reverse(rows, {0});
    outputs[i].value = move_axis(rows, 0, resolve_axis(places[i], rows.rank())).id();
  }
  return results;
}

}  // namespace octavo::onnx
