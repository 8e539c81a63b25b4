#include <utility>

#include "octavo/backends/cuda/aggregate.h"
#include "octavo/kernels/cuda/aggregate/order.h"
#include "octavo/kernels/cuda/aggregate/reduce.h"

namespace octavo::cuda {
namespace {

using Kind = op::Reduce::Kind;

Fold fold_of(Kind kind) {
  if (kind == Kind::Max) return Fold::Max;
  if (kind == Kind::Min) return Fold::Min;
  return kind == Kind::Product ? Fold::Product : Fold::Sum;
}

int64_t integer_identity(Fold fold, int size) {
  if (fold == Fold::Sum || fold == Fold::Product) return fold == Fold::Product ? 1 : 0;
  if (size == 1) return fold == Fold::Min ? 1 : 0;
  const int64_t highest = size == 8 ? INT64_MAX : INT32_MAX;
  return fold == Fold::Min ? highest : ~highest;
}

/// Gives a call's Numbers, whose lines lie along `axis`.
auto numbers_along(int axis, const Aggregate& step, const Shape& shape) {
  const int32_t lines = narrow_count(element_count(shape) / shape[axis]);
  return [step, lines, length = narrow_count(shape[axis]),
          inner = Divisor(element_count(std::span(shape).subspan(axis + 1)))](const Call& call) {
    return Numbers{step.operand(call), step.result(call), step.integer_size, lines, length, inner};
  };
}

}  // namespace

// Each pass folds a run of adjacent axes, or the parts that the pass before left of one.
Launch plan(const Aggregate& step, const op::Reduce& op, const Operands& operands) {
  const Fold fold = fold_of(op.kind);
  const int size = step.integer_size;
  Shape shape = operands.inputs[0].shape();
  const int64_t terms = element_count(shape) / element_count(operands.outputs[0].shape());
  const float divisor = op.kind == Kind::Mean ? static_cast<float>(terms) : 1;
  Chain chain;
  std::string tactic;
  Format input = step.input;
  for (size_t next = 0; next < op.axes.size(); input = Format()) {
    size_t end = next + 1;
    while (end < op.axes.size() && op.axes[end] == op.axes[end - 1] + 1) ++end;
    const int first = op.axes[next];
    const int last = op.axes[end - 1];
    const bool bytes =
        input.quantized() && fold == Fold::Sum &&
        element_count(std::span(shape).subspan(first, last + 1 - first)) <= SumBytes::kLongest;
    Lines::Options options = {input.size(), bytes ? SumBytes::kWidest : kPackWidth,
                              Lines::Parts::IfFewAndLong};
    if (size > 0) options = {size, 1, options.parts};
    const Lines lines = lines_of(shape, first, last, options);
    tactic += (tactic.empty() ? "" : ", ") + tactic_of(lines);
    std::fill(shape.begin() + first, shape.begin() + last + 1, 1);
    shape[first] = lines.parts;
    if (lines.parts == 1) next = end;
    const bool final = next == op.axes.size();
    const Format output = final ? step.output : Format();
    const float by = final ? divisor : 1;
    chain.add(final ? 0 : element_count(shape) * std::max(size, 4),
              [=](Stream& stream, const std::byte* from, std::byte* to) {
                if (size > 0) {
                  launch(stream,
                         FoldIntegers{
                             lines, {from, size}, {to, size}, fold, integer_identity(fold, size)});
                } else if (bytes) {
                  launch(stream, SumBytes{lines, {from, input}, {to, output}, input.scale / by});
                } else {
                  launch(stream, FoldReals{lines, {from, input}, {to, output}, fold, by});
                }
              });
  }
  return chain.finish(tactic);
}

Launch plan(const Aggregate& step, const op::ArgReduce& op, const Operands& operands) {
  const int size = step.integer_size;
  const Lines lines =
      lines_of(operands.inputs[0].shape(), op.axis, op.axis,
               size > 0 ? Lines::Options{size, 1} : Lines::Options{step.input.size()});
  const auto run = [=](const Call& call) {
    launch(*call.stream, FindExtremes{lines,
                                      step.operand(call),
                                      {call.inputs[0], size},
                                      call.output<int64_t>(),
                                      op.largest,
                                      op.last_of_ties});
  };
  return {.run = run, .tactic = tactic_of(lines)};
}

Launch plan(const Aggregate& step, const op::CumSum& op, const Operands& operands) {
  const auto numbers = numbers_along(op.axis, step, operands.inputs[0].shape());
  return {[=](const Call& call) {
    launch(*call.stream, RunningSums{numbers(call), op.exclusive, op.reverse});
  }};
}

Launch plan(const Aggregate& step, const op::TopK& op, const Operands& operands) {
  using Candidate = SelectBest::Candidate;
  const Shape shape = operands.inputs[0].shape();
  const auto elements = static_cast<size_t>(narrow_count(element_count(shape)));
  const bool merges = shape[op.axis] > SelectBest::kLongestRun;
  const auto run = [numbers = numbers_along(op.axis, step, shape), largest = op.largest,
                    k = narrow_count(operands.outputs[0].shape()[op.axis])](const Call& call) {
    launch(*call.stream, SelectBest{numbers(call), call.output<int64_t>(1), k, largest,
                                    reinterpret_cast<Candidate*>(call.scratch)});
  };
  return {.run = run,
          .scratch_bytes = merges ? 2 * elements * sizeof(Candidate) : 0,
          .tactic = merges ? "sort and merge" : "sort"};
}

}  // namespace octavo::cuda
