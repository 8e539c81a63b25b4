#include "octavo/formats/common/recipes/recurrent.h"

#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/movement.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/query.h"

namespace octavo::recipes {
namespace {

/// Each step is about twenty nodes.
constexpr int64_t kMostUnrolledSteps = 2048;

/// Moves `states` on by the step at `time`, and gives its output with an axis for the time.
/// `lengths` is [batch, 1].
Term advance(Terms& states, const Terms& next, Term time, const std::optional<Term>& lengths,
             int time_axis) {
  if (!lengths) {
    states = next;
    return next[0].unsqueeze({time_axis});
  }
  const Term within = less(time.cast(lengths->dtype()), *lengths);
  for (size_t i = 0; i < next.size(); ++i) states[i] = within.select(next[i], states[i]);
  return within.select(next[0], next[0].like(0)).unsqueeze({time_axis});
}

Terms unrolled(Term sequence, Terms states, const RecurrentStep& step, const Recurrence& how) {
  const int axis = how.time_axis;
  const int64_t steps = sequence.dim(axis).constant();
  Terms outputs;
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t time = how.reverse ? steps - 1 - done : done;
    sequence.builder().set_scope(fmt::format("{}step{}", how.name, time));
    const Term x = sequence.slice(axis, time, time + 1).squeeze({axis});
    const Terms next = step(x, states, std::identity());
    outputs.push_back(advance(states, next, x.tensor(Tensor::scalar(time)), how.lengths, axis));
  }
  if (how.reverse) std::ranges::reverse(outputs);
  sequence.builder().set_scope(how.name + "sequence");
  states.insert(states.begin(), concat(outputs, axis));
  return states;
}

Terms looped(Term sequence, const Terms& states, const RecurrentStep& step, const Recurrence& how) {
  Builder& outer = sequence.builder();
  outer.set_scope(how.name + "steps");
  const Term steps = sequence.size(how.time_axis);
  const Term batch = sequence.size(1 - how.time_axis);
  const Term last = steps.scalar() - 1;
  std::vector<ValueId> first;
  for (const Term& state : states)
    first.push_back(state.expand(concat({batch, state.size(1)})).id());

  const auto write = [&](BodyBuilder& body, ValueId iteration, const std::vector<ValueId>& given) {
    const Capture capture = [&](Term x) { return Term(body, body.capture(x.id())); };
    body.set_scope(how.name + "step");
    const Term done(body, iteration);
    const Term time = how.reverse ? capture(last) - done : done;
    Terms carried;
    for (const ValueId value : given) carried.emplace_back(body, value);
    const Terms next = step(capture(sequence).gather(how.time_axis, time), carried, capture);
    const auto lengths = how.lengths ? std::optional(capture(*how.lengths)) : std::nullopt;
    Iteration result{body.truth(), {}, {advance(carried, next, time, lengths, 0).id()}};
    for (const Term& state : carried) result.carried.push_back(state.id());
    return result;
  };
  const std::vector<ValueId> ids =
      add_loop(outer, steps.scalar().id(), outer.truth(), first, write);

  // A loop forgets an open batch size, and has none to give without a step.
  outer.set_scope(how.name + "sequence");
  Term outputs = Term(outer, ids.back()).reshape(concat({steps, batch, states[0].size(1)}));
  if (how.reverse) outputs = reverse(outputs, {0});
  Terms results = {outputs.transpose({how.time_axis, 1 - how.time_axis, 2})};
  for (size_t i = 0; i < states.size(); ++i) {
    results.push_back(Term(outer, ids[i]).reshape(concat({batch, states[i].size(1)})));
  }
  return results;
}

}  // namespace

Terms recur(Term sequence, const Terms& states, const RecurrentStep& step, const Recurrence& how) {
  if (sequence.rank() != 3) {
    fail("expected a sequence of rank 3, found {}", to_string(sequence.fact().dims));
  }
  Recurrence plan = how;
  if (how.lengths) plan.lengths = how.lengths->unsqueeze({1});
  const Dim steps = sequence.dim(how.time_axis);
  const bool is_short =
      steps.is_constant() && steps.constant() >= 1 && steps.constant() <= kMostUnrolledSteps;
  return is_short ? unrolled(sequence, states, step, plan) : looped(sequence, states, step, plan);
}

Term gated(Term gate, Term state) {
  return is_filled_with(state.builder().graph(), state.id(), 0) ? state : gate * state;
}

}  // namespace octavo::recipes
