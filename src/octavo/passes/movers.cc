#include "octavo/passes/movers.h"

#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"

namespace octavo {
namespace {

bool moves_first_operand(const Node& node) {
  if (const auto* pool = node.as<op::Pool>()) {
    // The maximum of padding alone would not be one of the elements.
    return pool->kind == op::Pool::Kind::Max && always_covers_input(pool->window);
  }
  if (const auto* reduce = node.as<op::Reduce>()) {
    return reduce->kind == op::Reduce::Kind::Max || reduce->kind == op::Reduce::Kind::Min;
  }
  if (const auto* resize = node.as<op::Resize>()) {
    return resize->interpolation == op::Interpolation::Nearest;
  }
  return is_reshaping(node) || node.is<op::Transpose, op::Slice, op::Gather, op::Expand, op::Tile,
                                       op::DepthToSpace, op::SpaceToDepth>();
}

}  // namespace

std::vector<int> moved_operands(const Node& node) {
  if (node.is<op::Concat>()) return identity_permutation(static_cast<int>(node.inputs.size()));
  if (node.is<op::Pad>()) return {0, 2};
  if (moves_first_operand(node)) return {0};
  return {};
}

bool moves_quantized(const Node& node, const Quantization& quantization) {
  return !moved_operands(node).empty() &&
         (!node.is<op::Pool, op::Reduce>() ||
          (quantization.per_tensor() && quantization.channels[0].scale > 0));
}

bool moves_better_quantized(const Node& node, const Quantization& quantization) {
  return moves_quantized(node, quantization) &&
         (size_of(quantization.dtype) == 1 || !node.is<op::Pool, op::Reduce>());
}

}  // namespace octavo
