#include <array>

#include "octavo/passes/passes.h"
#include "octavo/passes/rules.h"
#include "octavo/passes/transposes.h"

namespace octavo {
namespace {

/// Only the last one copies weights.
constexpr auto kTidying = std::to_array<Rule>({
    rules::drop_no_op,
    rules::transpose_as_reshape,
    rules::merge_reshapes,
    rules::select_along_last_axis,
    rules::absorb_padding,
    rules::absorb_transpose,
    rules::rearrange_quantized_constant,
    rules::absorb_flattened_transpose,
});

}  // namespace

Graph convert_layout(Graph graph, Layout layout) {
  return rewrite(carry_transposes(std::move(graph), layout), kTidying);
}

Graph convert_layout_sharing_weights(Graph graph, Layout layout) {
  return rewrite(carry_transposes(std::move(graph), layout),
                 std::span(kTidying).first(kTidying.size() - 1));
}

}  // namespace octavo
