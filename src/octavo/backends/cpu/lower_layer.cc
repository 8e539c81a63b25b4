#include <algorithm>
#include <memory>

#include "octavo/backends/cpu/launch_tactic.h"
#include "octavo/backends/cpu/layer_weights.h"
#include "octavo/backends/cpu/windows.h"
#include "octavo/kernels/cpu/layers/batched_matmul.h"
#include "octavo/kernels/cpu/layers/tactics.h"
#include "octavo/kernels/cpu/layers/transposed_convolution.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// The residual, unless pixels end in part of a vector: each load would then wait for the masked
/// store of the pixel before it.
std::optional<int> overwritable_input(bool has_residual, const Operands& operands) {
  constexpr int64_t kWholeVectors = 32;
  if (!has_residual || operands.outputs[0].shape().back() % kWholeVectors != 0) return std::nullopt;
  return static_cast<int>(operands.inputs.size()) - 1;
}

Work work_of(bool integer, int64_t products) {
  return integer ? Work{products, 0} : Work{0, products};
}

Kernel transposed_kernel(Isa isa, const Op& op, const Filters& filters,
                         const Arithmetic& arithmetic) {
  return [layer = std::make_shared<const TransposedConvolution>(isa, filters, arithmetic), op,
          integer = arithmetic.input.has_value(),
          weights = filters.weights() / filters.inputs()](const Operands& operands) {
    Launch launch = launch_of(LayerRun::of(
        TransposedConvolution::Schedule(*layer, geometry_of(op, operands), operands.threads)));
    launch.work = work_of(integer, weights * element_count(operands.inputs[0].shape()));
    return launch;
  };
}

Kernel layer_kernel(const Lowering& lowering, const Op& op, const Filters& filters,
                    const Arithmetic& arithmetic) {
  return [layer = std::make_shared<const LayerTactics>(lowering.isa(), filters, arithmetic), op,
          wanted = lowering.tactic(), integer = arithmetic.input.has_value(),
          weights = filters.weights(),
          has_residual = arithmetic.has_residual](const Operands& operands) {
    const Geometry geometry = geometry_of(op, operands);
    const std::vector<Tactic> tactics = layer->at(geometry, operands.threads);
    const bool is_timed = wanted == kTimed && integer && tactics.size() > 1;
    Launch launch = is_timed ? launch_quickest(tactics) : launch_tactic(tactics, wanted);
    if (!is_timed) launch.may_overwrite = overwritable_input(has_residual, operands);
    launch.work = work_of(integer, weights * geometry.output_pixels());
    return launch;
  };
}

Step packed_step(const Lowering& lowering, const LayerGroup& group) {
  const auto [input, filters, arithmetic] = describe_layer(lowering, group);
  const std::string precision = arithmetic.input ? " int8" : " float32";
  const Op& op = group.layer->op;
  if (group.layer->is<op::ConvTranspose>()) {
    return {"transposed conv" + precision,
            {input},
            transposed_kernel(lowering.isa(), op, filters, arithmetic)};
  }
  std::string name = filters.is_depthwise() ? "depthwise" : "conv";
  if (group.layer->is<op::MatMul>()) name = "matmul";
  return {name + precision, {input}, layer_kernel(lowering, op, filters, arithmetic)};
}

/// The axes before a tensor's matrices.
Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

BatchedMatMul::Sizes product_sizes(const Operands& operands, bool right_transposed) {
  const Shape left = operands.inputs[0].shape();
  const Shape right = operands.inputs[1].shape();
  const Shape output = operands.outputs[0].shape();
  BatchedMatMul::Sizes sizes{
      {}, left[left.size() - 2], left.back(), output.back(), right_transposed};
  const Shape batch = batch_of(output);
  const std::vector<int64_t> lefts = offsets_in(batch, broadcast_strides(batch_of(left), batch));
  const std::vector<int64_t> rights = offsets_in(batch, broadcast_strides(batch_of(right), batch));
  sizes.products.resize(lefts.size());
  for (size_t i = 0; i < lefts.size(); ++i) sizes.products[i] = {lefts[i], rights[i]};
  return sizes;
}

Step batched_step(const Lowering& lowering, const LayerGroup& group) {
  const Node& node = *group.layer;
  const auto kernel = [isa = lowering.isa(), transposed = node.as<op::MatMul>()->transpose_b,
                       arithmetic =
                           float_arithmetic(lowering.graph(), group)](const Operands& operands) {
    BatchedMatMul product(isa, product_sizes(operands, transposed), arithmetic, operands.threads);
    const size_t scratch_bytes = product.scratch_bytes();
    auto run = [product = std::move(product)](const Call& call) {
      product.run(memory_of(call), call.input<float>(1), call.pool);
    };
    return Launch{std::move(run), scratch_bytes,
                  overwritable_input(arithmetic.has_residual, operands)};
  };
  return {"batched matmul float32", {node.inputs[0], node.inputs[1]}, kernel};
}

}  // namespace

std::optional<Step> lower_layer(const Lowering& lowering, const Node& root) {
  const std::optional<LayerGroup> found = match_whole_layer(lowering, root);
  if (!found) return std::nullopt;
  const LayerGroup& group = *found;
  Step step = has_weights(lowering.graph(), *group.layer) ? packed_step(lowering, group)
                                                          : batched_step(lowering, group);
  if (group.residual) step.inputs.push_back(group.residual->value);
  step.principal = group.layer;
  return step;
}

}  // namespace octavo::cpu
