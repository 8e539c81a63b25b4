#include <algorithm>
#include <memory>

#include "octavo/backends/cpu/layer_weights.h"
#include "octavo/ir/broadcast.h"
#include "octavo/kernels/cpu/layers/batched_matmul.h"
#include "octavo/kernels/cpu/layers/transposed_convolution.h"

namespace octavo::cpu {
namespace {

/// The residual, if there is one, is a step's last input.
LayerMemory memory_of(const Call& call) {
  return {call.inputs.front(), call.inputs.back(), call.outputs[0], call.scratch};
}

/// The residual, unless pixels end in part of a vector: each load would then wait for the masked
/// store of the pixel before it.
std::optional<int> overwritable_input(bool has_residual, const Operands& operands) {
  constexpr int64_t kWholeVectors = 32;
  if (!has_residual || operands.outputs[0].shape().back() % kWholeVectors != 0) return std::nullopt;
  return static_cast<int>(operands.inputs.size()) - 1;
}

template <class Layer>
Kernel packed_kernel(std::shared_ptr<const Layer> layer, const LayerGroup& group) {
  return [layer = std::move(layer), op = group.layer->op,
          has_residual = group.residual.has_value()](const Operands& operands) {
    typename Layer::Schedule schedule(*layer, geometry_of(op, operands), operands.threads);
    const size_t scratch_bytes = schedule.scratch_bytes();
    auto run = [schedule = std::move(schedule)](const Call& call) {
      schedule.run(memory_of(call), call.pool);
    };
    return Launch{std::move(run), scratch_bytes, overwritable_input(has_residual, operands)};
  };
}

Step packed_step(const Lowering& lowering, const LayerGroup& group) {
  const auto [input, filters, arithmetic] = describe_layer(lowering, group);
  const std::string precision = arithmetic.input ? " int8" : " float32";
  if (group.layer->is<op::ConvTranspose>()) {
    auto layer = std::make_shared<const TransposedConvolution>(lowering.isa(), filters, arithmetic);
    return {"transposed conv" + precision, {input}, packed_kernel(std::move(layer), group)};
  }
  auto layer = std::make_shared<const Convolution>(lowering.isa(), filters, arithmetic);
  std::string name = layer->is_depthwise() ? "depthwise" : "conv";
  if (group.layer->is<op::MatMul>()) name = "matmul";
  return {name + precision, {input}, packed_kernel(std::move(layer), group)};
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
  const Shape left_strides = broadcast_strides(batch_of(left), batch);
  const Shape right_strides = broadcast_strides(batch_of(right), batch);
  sizes.products.resize(element_count(batch));
  for (int64_t product = 0; product < std::ssize(sizes.products); ++product) {
    int64_t rest = product;
    for (size_t axis = batch.size(); axis-- > 0; rest /= batch[axis]) {
      sizes.products[product].left += rest % batch[axis] * left_strides[axis];
      sizes.products[product].right += rest % batch[axis] * right_strides[axis];
    }
  }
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
  const std::optional<LayerGroup> group = match_layer(lowering, root);
  if (!group) return std::nullopt;
  const Node& node = *group->layer;
  Step step = has_weights(lowering.graph(), node) ? packed_step(lowering, *group)
                                                  : batched_step(lowering, *group);
  if (group->residual) step.inputs.push_back(group->residual->value);
  step.principal = &node;
  return step;
}

}  // namespace octavo::cpu
