#include "octavo/backends/cpu/lower_nms.h"

#include "octavo/kernels/cpu/nms.h"

namespace octavo::cpu {

NmsProblem nms_problem(const op::NonMaxSuppression& op, std::span<const Tensor> inputs) {
  const NmsRule rule(inputs[2].values<int64_t>()[0], inputs[3].values<float>()[0],
                     inputs[4].values<float>()[0], op.centre_boxes);
  return nms_problem(rule, inputs[0], inputs[1]);
}

std::optional<Step> lower_nms(const Lowering& lowering, const Node& root) {
  const auto* op = root.as<op::NonMaxSuppression>();
  if (op == nullptr) return std::nullopt;
  const auto evaluate = [op = *op, isa = lowering.isa()](std::span<const Tensor> inputs,
                                                         ThreadPool& pool) {
    return std::vector{nms(isa, nms_problem(op, inputs), pool)};
  };
  return Step{.kernel_name = "nms", .inputs = root.inputs, .evaluate = evaluate};
}

}  // namespace octavo::cpu
