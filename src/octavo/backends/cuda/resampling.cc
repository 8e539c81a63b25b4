#include "octavo/backends/cuda/aggregate.h"
#include "octavo/kernels/cuda/aggregate/pool.h"

namespace octavo::cuda {

Launch plan(const Aggregate& step, const op::Pool& op, const Operands& operands) {
  using enum PoolWindows::Kind;
  const Shape output = operands.outputs[0].shape();
  const std::vector<WindowAxis> axes = window_axes(op.window, operands, 3);
  PoolWindows pool = {.kind = op.count_padding ? MeanWithPadding : Mean,
                      .depth = axes[0],
                      .rows = axes[1],
                      .columns = axes[2],
                      .channels = narrow_count(output.back())};
  if (op.kind == op::Pool::Kind::Max) {
    const bool words =
        step.output.quantized() && step.inputs[0] == step.output && pool.channels % 4 == 0;
    pool.kind = words ? MaxOfWords : Max;
    if (words) pool.channels /= 4;
  }
  pool.width = pack_width(pool.channels);
  pool.pixel_packs = Divisor(pool.channels / pool.width);
  pool.packs = narrow_count(element_count(output) / output.back() * pool.pixel_packs.value());
  const auto run = [=](const Call& call) {
    PoolWindows job = pool;
    job.x = step.input(call);
    job.y = step.result(call);
    launch(*call.stream, job);
  };
  return {.run = run,
          .tactic = std::to_string(pool.width) + (pool.kind == MaxOfWords ? " words" : " wide")};
}

}  // namespace octavo::cuda
