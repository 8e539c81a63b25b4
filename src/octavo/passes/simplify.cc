#include <array>

#include "octavo/ir/nesting.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/loops.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/rules.h"
#include "octavo/passes/transposes.h"

namespace octavo {
namespace {

/// f(x) and f(x) -> one f(x). Some runtimes need each consumer to have its own Dequantize.
Replacement merge_float_duplicates(Rewriter& rewriter, const Node& node) {
  if (node.is<op::Quantize, op::Dequantize, op::Opaque>()) return {};
  return rewriter.earlier_twin(node);
}

// Whole formulas come before the rules that would take their last node apart.
constexpr auto kRules = std::to_array<Rule>({
    rules::drop_no_op,
    rules::drop_empty_parts,
    rules::fuse_activation,
    rules::fuse_hard_sigmoid,
    rules::fuse_prelu,
    rules::fuse_normalization,
    rules::fuse_softmax,
    rules::fuse_division,
    rules::fuse_group_norm,
    rules::fuse_depth_to_space,
    rules::fuse_upsampling,
    rules::merge_upsamplings,
    rules::unwrap_rows,
    rules::unwrap_sequence,
    rules::rearrange_quantized_constant,
    rules::specialize_binary,
    rules::merge_clips,
    rules::absorb_scale_and_shift,
    rules::absorb_quantized_bias,
    rules::merge_scales_and_shifts,
    rules::activate_before_reshaping,
    rules::absorb_padding,
    rules::absorb_quantized_padding,
    rules::absorb_transpose,
    rules::pool_as_reduce,
    rules::merge_reshapes,
    rules::fix_expand_target,
    rules::drop_expand,
    rules::gather_sizes,
    rules::pick_part,
    rules::merge_transposes,
    rules::transpose_as_reshape,
    merge_float_duplicates,
});

Graph simplify_own_nodes(Graph graph) {
  Graph simple = rewrite(std::move(graph), kRules);
  const double transposed = transposed_elements(simple);
  if (transposed == 0) return simple;
  Graph carried = rewrite(carry_transposes(simple, std::nullopt), kRules);
  return transposed_elements(carried) < transposed ? std::move(carried) : std::move(simple);
}

}  // namespace

Graph simplify(Graph graph) {
  Graph simple = simplify_own_nodes(std::move(graph));
  if (!has_bodies(simple)) return simple;
  // Counters and conditions show only in a plain body, and settling leaves more to simplify.
  simple = settle_control_flow(change_bodies(std::move(simple), simplify_own_nodes));
  return simplify_own_nodes(change_bodies(std::move(simple), simplify));
}

}  // namespace octavo
