// A loop as a Loop node.
#include <algorithm>
#include <deque>
#include <set>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/formats/tensorflow/loop_variable.h"

namespace octavo::tensorflow {
namespace {

using Values = std::vector<ValueId>;

Values ids_of(const Terms& terms) {
  Values values;
  for (const Term& term : terms) values.push_back(term.id());
  return values;
}

Terms terms_of(Builder& builder, const Values& values) {
  Terms terms;
  for (const ValueId value : values) terms.emplace_back(builder, value);
  return terms;
}

/// TensorFlow tests before each iteration, and Loop after. So the test is read twice: before the
/// loop on the first values, and at the end of the body on the next ones.
class LoopReader {
 public:
  LoopReader(Importer& importer, Scope& outer, const Construct& loop, bool is_silent)
      : importer_(importer),
        graph_(importer.graph()),
        outer_(outer),
        loop_(loop),
        is_silent_(is_silent),
        name_(graph_[loop.ends.front()].name) {
    for (const StepId id : loop.variables) {
      variables_.emplace_back(importer, outer.site, id,
                              importer.evaluate(outer, graph_.first_value(id)), adds_one(id));
    }
  }

  std::vector<Bindings> read() {
    Bindings first;
    for (const LoopVariable& variable : variables_) first.push_back(variable.first());
    Scope before = scope_with(outer_.site, first);
    go_ = test(before);
    if (go_.is_known) count_ = count_iterations(before);
    Bindings last;
    while (last.empty()) {
      try {
        last = add_node();
      } catch (const Unfit&) {
        if (!go_.is_known && !has_changed_) last = refuse_all();
      }
    }
    std::vector<Bindings> outputs;
    outputs.reserve(loop_.ends.size());
    for (const StepId end : loop_.ends) {
      outputs.push_back({last[position_of(graph_[graph_[end].inputs[0].step].inputs[0])]});
    }
    return outputs;
  }

 private:
  /// Leaves `add_loop` before it adds a node.
  struct Unfit : std::exception {};

  /// The count of variables, if the edge is none of them.
  size_t position_of(Edge edge) const {
    if (edge.output != 0 || importer_.is_fed(edge)) return variables_.size();
    return std::ranges::find(loop_.variables, edge.step) - loop_.variables.begin();
  }

  /// Null unless the edge comes from one of these ops with two inputs, with no cut on the way.
  const Step* made_by(Edge edge, std::string_view op, std::string_view other_op = "") const {
    const Edge origin = importer_.origin(edge);
    const Step& step = graph_[origin.step];
    const bool fits = step.role == Role::Compute && step.inputs.size() == 2 &&
                      (step.node->op == op || step.node->op == other_op);
    return fits && !importer_.is_fed(origin) ? &step : nullptr;
  }

  bool adds_one(StepId variable) const {
    const Step* sum = made_by(graph_.next_value(variable), "Add", "AddV2");
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      const Edge step = importer_.origin(sum->inputs[1 - side]);
      if (importer_.origin(sum->inputs[side]) != Edge{variable} || importer_.is_fed(step) ||
          graph_[step.step].role != Role::Constant) {
        continue;
      }
      const Term size = importer_.loaded({.stored = step.step}).term();
      return size.rank() == 0 && size.dtype() != DType::Float32 && size.dtype() != DType::Float64 &&
             recipes::known_int(size) == 1;
    }
    return false;
  }

  bool is_same_in_each_iteration(Edge value) const {
    std::set<StepId> seen;
    for (Edges pending = {value}; !pending.empty();) {
      const Edge edge = pending.back();
      pending.pop_back();
      if (importer_.is_fed(edge) || !importer_.constructs().is_in(edge.step, {&loop_}) ||
          !seen.insert(edge.step).second) {
        continue;
      }
      const Step& step = graph_[edge.step];
      if (step.role != Role::Merge) {
        pending.insert(pending.end(), step.inputs.begin(), step.inputs.end());
      } else if (position_of(edge) == variables_.size() || !graph_.is_unchanged(edge.step)) {
        return false;
      }
    }
    return true;
  }

  /// For a test that only compares counters with bounds. With the count, sizes after the loop are
  /// known, and so is that a list is written whole.
  std::optional<Term> count_iterations(Scope& before) {
    const Site& site = outer_.site;
    Terms counts;
    std::set<const Step*> seen;
    for (Edges terms = {{loop_.test}}; !terms.empty();) {
      const Edge term = terms.back();
      terms.pop_back();
      if (const Step* both = made_by(term, "LogicalAnd")) {
        if (seen.insert(both).second)
          terms.insert(terms.end(), both->inputs.begin(), both->inputs.end());
        continue;
      }
      const Step* less = made_by(term, "Less");
      const size_t at =
          less != nullptr ? position_of(importer_.origin(less->inputs[0])) : variables_.size();
      if (at == variables_.size() || !variables_[at].is_counter() ||
          !is_same_in_each_iteration(less->inputs[1])) {
        return std::nullopt;
      }
      const Term bound = importer_.loaded(importer_.evaluate(before, less->inputs[1])).term();
      const Term first = variables_[at].first().term();
      // The difference of two int64 numbers may overflow.
      const bool from_zero = recipes::known_int(first) == 0;
      if (bound.rank() != 0 || (!from_zero && bound.dtype() != DType::Int32)) return std::nullopt;
      site.builder().set_scope(name_);
      Term count = site.here(bound).cast(DType::Int64);
      if (!from_zero) count = count - site.here(first).cast(DType::Int64);
      if (std::ranges::none_of(counts, [&](Term other) { return same_number(count, other); })) {
        counts.push_back(count);
      }
    }
    if (counts.empty()) return std::nullopt;
    Term count = counts.front();
    for (size_t i = 1; i < counts.size(); ++i) count = count.binary(BinaryKind::Min, counts[i]);
    const std::optional<Dims>& known = count.fact().elements;
    if (known && known->front().is_non_negative()) return count;
    return count.binary(BinaryKind::Max, count.like(0));
  }

  Scope scope_with(const Site& site, const Bindings& values) const {
    Scope scope{site, &outer_, {&loop_}, is_silent_};
    for (size_t i = 0; i < values.size(); ++i) {
      scope.outcomes[loop_.variables[i]] = {.state = Outcome::State::Live, .outputs = {values[i]}};
    }
    for (const StepId id : loop_.switches) {
      scope.outcomes[id] = {.state = Outcome::State::Live,
                            .outputs = {values[position_of(graph_[id].inputs[0])]},
                            .taken = 1};
    }
    return scope;
  }

  Binding test(Scope& scope) {
    Binding go = importer_.as_tensor(importer_.evaluate(scope, {loop_.test}), {loop_.test});
    scope.site.builder().set_scope(name_);
    return go.is_known ? Binding{truth_of(scope.site.here(go.term()))} : go;
  }

  /// Gives the variables' last values.
  Bindings add_node() {
    const Site& site = outer_.site;
    site.builder().set_scope(name_);
    Terms initial;
    for (LoopVariable& variable : variables_) {
      std::ranges::copy(variable.start(), std::back_inserter(initial));
    }
    const Term limit = count_.value_or(site.integer(INT64_MAX));
    const Term go = count_ || !go_.is_known ? site.constant(Tensor::scalar(true)) : go_.term();
    const Terms outputs = terms_of(
        site.builder(), add_loop(site.builder(), limit.id(), go.id(), ids_of(initial),
                                 [&](BodyBuilder& body, ValueId iteration, const Values& carried) {
                                   return write(body, {body, iteration}, terms_of(body, carried));
                                 }));
    std::span<const Term> carried = std::span(outputs).first(initial.size());
    std::span<const Term> rows = std::span(outputs).subspan(initial.size());
    Bindings last;
    for (LoopVariable& variable : variables_)
      last.push_back(variable.finish(carried, rows, count_));
    return last;
  }

  Iteration write(BodyBuilder& body, Term iteration, std::span<const Term> ports) {
    const Site site(outer_.site, body);
    Bindings values;
    for (LoopVariable& variable : variables_)
      values.push_back(variable.enter(site, iteration, ports));
    Scope scope = scope_with(site, values);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = importer_.evaluate(scope, graph_.next_value(loop_.variables[i]));
    }
    Scope after = scope_with(site, values);
    const Binding go = test(after);
    Terms carried;
    Terms rows;
    for (size_t i = 0; i < values.size(); ++i) variables_[i].leave(site, values[i], carried, rows);

    has_changed_ = false;
    for (LoopVariable& variable : variables_) has_changed_ |= variable.change_way();
    if (has_changed_) throw Unfit();
    if (!go.is_known) go_ = importer_.refusal({loop_.test}, {go_, go}, "");
    if (!go_.is_known) throw Unfit();
    for (LoopVariable& variable : variables_) has_changed_ |= variable.give_up();
    if (has_changed_) throw Unfit();
    return {count_ ? body.truth() : go.term().id(), ids_of(carried), ids_of(rows)};
  }

  /// For a loop whose test cannot be read. The results lead to all else that cannot.
  Bindings refuse_all() {
    Bindings causes = {go_};
    for (const LoopVariable& variable : variables_) {
      causes.push_back(variable.fault().value_or(variable.first()));
    }
    // NOLINTNEXTLINE(modernize-return-braced-init-list)
    return Bindings(variables_.size(), importer_.refusal({loop_.ends.front()}, causes, ""));
  }

  Importer& importer_;
  const FlatGraph& graph_;
  Scope& outer_;
  const Construct& loop_;
  bool is_silent_;
  std::string name_;
  std::deque<LoopVariable> variables_;
  Binding go_;
  std::optional<Term> count_;
  bool has_changed_ = false;
};

}  // namespace

std::vector<Bindings> read_loop(Importer& importer, Scope& scope, const Construct& loop,
                                bool is_silent) {
  return LoopReader(importer, scope, loop, is_silent).read();
}

}  // namespace octavo::tensorflow
