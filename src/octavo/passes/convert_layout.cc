#include <array>

#include "octavo/passes/passes.h"
#include "octavo/passes/rules.h"
#include "octavo/passes/transposes.h"

namespace octavo {

Graph convert_layout(const Graph& graph, Layout layout) {
  constexpr auto kTidying = std::to_array<Rule>({
      rules::drop_no_op,
      rules::transpose_as_reshape,
      rules::merge_reshapes,
      rules::select_along_last_axis,
      rules::absorb_padding,
      rules::absorb_transpose,
      rules::rearrange_quantized_constant,
  });
  return rewrite(carry_transposes(graph, layout), kTidying);
}

}  // namespace octavo
