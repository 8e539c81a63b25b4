#include "octavo/backends/cuda/aggregate.h"
#include "octavo/kernels/cuda/aggregate/normalize.h"

namespace octavo::cuda {

Launch plan(const Aggregate& step, const op::Softmax& op, const Operands& operands) {
  const Lines lines = lines_of(operands.inputs[0].shape(), op.axis, op.axis, {step.input.size()});
  const auto run = [=](const Call& call) {
    launch(*call.stream, SoftmaxLines{lines, step.operand(call), step.result(call), op.log});
  };
  return {.run = run, .tactic = tactic_of(lines)};
}

Launch plan(const Aggregate& step, const op::LayerNorm& op, const Operands& operands) {
  const Shape shape = operands.inputs[0].shape();
  const Lines lines = lines_of(shape, shape.size() - 1, shape.size() - 1, {step.input.size()});
  const auto run = [=](const Call& call) {
    launch(*call.stream, NormalizeLines{lines, step.operand(call), call.input<float>(1),
                                        call.input<float>(2), step.result(call), op.epsilon});
  };
  return {.run = run, .tactic = tactic_of(lines)};
}

Launch plan(const Aggregate& step, const op::GroupNorm& op, const Operands& operands) {
  using Moments = NormalizeGroups::Moments;
  using Scaling = NormalizeGroups::Scaling;
  const Shape shape = operands.inputs[0].shape();
  const Lines lines = lines_of(shape, 1, shape.size() - 2,
                               {step.input.size(), kPackWidth, Lines::Parts::UntilResident});
  const auto channels = static_cast<size_t>(shape.front() * shape.back());
  const size_t moments_bytes = channels * lines.parts * sizeof(Moments);
  const auto run = [=, samples = narrow_count(shape.front())](const Call& call) {
    launch(*call.stream,
           NormalizeGroups{lines, step.operand(call), call.input<float>(1), call.input<float>(2),
                           step.result(call), op.epsilon, samples, static_cast<int32_t>(op.groups),
                           reinterpret_cast<Moments*>(call.scratch),
                           reinterpret_cast<Scaling*>(call.scratch + moments_bytes)});
  };
  return {.run = run,
          .scratch_bytes = moments_bytes + (channels * sizeof(Scaling)),
          .tactic = tactic_of(lines)};
}

Launch plan(const Aggregate& step, const op::LocalResponseNorm& op, const Operands& operands) {
  const Shape shape = operands.inputs[0].shape();
  const int32_t count = narrow_count(element_count(shape));
  const auto reach = [&](int64_t channels) {
    return narrow_count(std::min(channels, shape.back()));
  };
  const auto run = [=, channels = Divisor(shape.back()), before = reach((op.size - 1) / 2),
                    after = reach(op.size / 2)](const Call& call) {
    launch(*call.stream,
           NormalizeResponses{step.operand(call), step.result(call), channels, count, before, after,
                              op.alpha / static_cast<float>(op.size), op.bias, op.beta});
  };
  return {run};
}

}  // namespace octavo::cuda
