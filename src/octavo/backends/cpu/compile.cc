#include "octavo/backends/cpu/compile.h"

#include <array>
#include <cstdlib>

#include "octavo/backends/cpu/launch_tactic.h"
#include "octavo/backends/cpu/lower_dynamic.h"
#include "octavo/backends/cpu/lower_nms.h"
#include "octavo/backends/cpu/lowering.h"
#include "octavo/base/error.h"
#include "octavo/ir/verify.h"
#include "octavo/passes/barrier.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/transposes.h"

namespace octavo::cpu {
namespace {

constexpr std::array<std::string_view, 10> kTactics = {
    kTimed,   "direct", "winograd4x4", "winograd2x4", "paired",
    "sparse", "tails",  "interleaved", "patches",     "strips"};

}  // namespace

Graph prepare(Graph graph) {
  require_supported(graph);
  return make_activations_unsigned(move_data_as_integers(
      convert_layout_sharing_weights(without_barriers(std::move(graph)), Layout::ChannelsLast)));
}

std::optional<Step> lower(const Lowering& lowering, const Node& root) {
  if (root.is<op::Probe>()) return std::nullopt;
  for (const auto matcher :
       {lower_attention, lower_norm, lower_dynamic, lower_block, lower_layer, lower_squeeze_excite,
        lower_aggregate, lower_movement, lower_elementwise, lower_nms, lower_regions}) {
    if (std::optional<Step> step = matcher(lowering, root)) return step;
  }
  return std::nullopt;
}

std::string default_tactic() {
  const char* wanted = std::getenv("OCTAVO_TACTIC");
  if (wanted == nullptr || *wanted == '\0') return "";
  std::string names;
  for (const std::string_view name : kTactics) {
    if (name == wanted) return wanted;
    names += (names.empty() ? "" : ", ") + std::string(name);
  }
  fail("OCTAVO_TACTIC is '{}', which is none of: {}. Choose one, or unset it", wanted, names);
}

Plan compile(Graph graph, Isa isa, const std::string& tactic) {
  graph = prepare(std::move(graph));
  const Lowering lowering(graph, isa, tactic);
  // So that a float model is never in memory twice. A Graph offers no way to change a value, but
  // this one is ours, and matchers look only backwards from their root.
  const auto forget = [&](ValueId weights) {
    const_cast<Fact&>(graph.fact(weights)).constant.reset();
  };
  const auto lower_any = [&](const Node& root) {
    if (!root.is<op::If, op::Loop>()) return lower(lowering, root);
    return std::optional(
        step_with_bodies(root, [&](const Graph& body) { return compile(body, isa, tactic); }));
  };
  return {graph, lower_any, forget};
}

}  // namespace octavo::cpu
