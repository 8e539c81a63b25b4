#include "octavo/backends/cpu/compile.h"

#include "octavo/backends/cpu/lowering.h"
#include "octavo/ir/verify.h"
#include "octavo/passes/passes.h"

namespace octavo::cpu {

Plan compile(const Graph& graph, Isa isa) {
  require_supported(graph);
  const Graph prepared =
      make_activations_unsigned(move_data_as_integers(convert_layout(graph, Layout::ChannelsLast)));
  const Lowering lowering(prepared, isa);
  return {prepared, [&](const Node& root) -> std::optional<Step> {
            for (const auto matcher :
                 {lower_layer, lower_aggregate, lower_movement, lower_elementwise}) {
              if (std::optional<Step> step = matcher(lowering, root)) return step;
            }
            return std::nullopt;
          }};
}

}  // namespace octavo::cpu
