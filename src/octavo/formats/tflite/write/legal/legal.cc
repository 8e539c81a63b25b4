#include "octavo/formats/tflite/write/legal/legal.h"

#include <array>

#include "octavo/formats/tflite/write/legal/rules.h"
#include "octavo/ir/verify.h"
#include "octavo/passes/barrier.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/rules.h"
#include "octavo/passes/spell_out.h"
#include "octavo/passes/spell_out_detection.h"

namespace octavo::tflite::writing {

Graph legalize(const Graph& graph) {
  constexpr auto kRules = std::to_array<Rule>({
      rules::drop_no_op,
      rules::drop_empty_parts,
      rules::sink_dequantize,
      add_height,
      fit_conv,
      fit_conv_transpose,
      fit_pool,
      fit_resize,
      spell_grid_sample,
      spell_sizes,
      merge_other_axes,
      fit_transpose,
      fit_concat,
      fit_slice,
      fit_pad,
      avoid_gather,
      index_by_coordinates,
      clip_before_moving,
      flatten_elementwise,
      spell_arithmetic,
      spell_quantization,
      fit_mat_mul,
      reduce_by_axes,
      fit_softmax,
      fit_arg_reduce,
      spell_local_response_norm,
  });
  Graph result = spell_out_roi_align(spell_out_crops(without_barriers(without_messages(graph))));
  require_supported(result);
  result = rewrite(std::move(result), std::to_array<Rule>({clip_real_values, scale_hard_sigmoid}));
  result = fit_control_flow(fit_suppression(std::move(result)));
  // A GroupNorm's formula is the shortest in the layout that the GroupNorm ends up in.
  result = spell_out_functions(result, &Node::is<op::GroupNorm>);
  result = spell_out_functions(convert_layout(std::move(result), Layout::ChannelsLast));
  result = rewrite(absorb_channel_orders(move_data_as_integers(std::move(result))), kRules);
  // The second round moves the pads and reshapes that the first one added.
  result = rewrite(move_data_as_integers(std::move(result)), kRules);
  return result;
}

Graph replace_nodes(const Graph& graph,
                    std::optional<Terms> (*replace)(const Node& node, const Terms& operands)) {
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    Terms inputs;
    for (const ValueId input : copier.mapped_inputs(node)) inputs.emplace_back(copier, input);
    copier.set_scope(node.name);
    const std::optional<Terms> results = replace(node, inputs);
    if (!results) copier.copy(node);
    for (size_t i = 0; results && i < results->size(); ++i) {
      copier.map(node.outputs[i], (*results)[i].id());
    }
  }
  return copier.finish();
}

Terms operands(Rewriter& rewriter, const Node& node) {
  Terms terms;
  for (const ValueId input : node.inputs) terms.emplace_back(rewriter, input);
  return terms;
}

Term every(Term x, int axis, int64_t begin, int64_t end, int64_t step) {
  if (begin == 0 && end == 0 && step == 1) return x;
  return x.apply(op::Slice{{axis}},
                 {x.ints({begin}), x.ints({end == 0 ? kFarBound : end}), x.ints({step})});
}

Term reversed(Term x, int axis) { return every(x, axis, -1, -kFarBound, -1); }

Term padded(Term x, int axis, int64_t before, int64_t after, double fill) {
  if (before == 0 && after == 0) return x;
  Shape pads(2 * x.fact().dims.size(), 0);
  pads[axis] = before;
  pads[x.rank() + axis] = after;
  return x.apply(op::Pad{}, {x.ints(pads), x.like(fill)});
}

}  // namespace octavo::tflite::writing
