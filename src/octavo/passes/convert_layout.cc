#include <array>

#include "octavo/passes/passes.h"
#include "octavo/passes/rules.h"
#include "octavo/passes/transposes.h"

namespace octavo {

Graph convert_layout(const Graph& graph, Layout layout) {
  constexpr std::array<Rule, 5> kTidying = {rules::drop_no_op, rules::transpose_as_reshape,
                                            rules::merge_reshapes, rules::absorb_padding,
                                            rules::rearrange_quantized_constant};
  return rewrite(carry_transposes(graph, layout), kTidying);
}

}  // namespace octavo
