// Comparing an engine with the reference. The tests in this folder run on every back end, each of
// which defines `plans_for` and `matches_reference`.
#pragma once

#include <string>
#include <vector>

#include "octavo/backends/cpu/compile.h"
#include "support/tensors.h"

namespace octavo::testing {

struct Tolerance {
  double absolute = 1e-5;
  double relative = 1e-4;
  /// Whether every instruction set must also give the same bytes.
  bool same_on_every_isa = false;
};

inline constexpr Tolerance kExact = {0, 0, true};
/// For quantized outputs: the reference rounds float sums, so it may fall the other side of a tie.
inline constexpr Tolerance kOneStep = {1, 0, true};

/// The kernel of each step, in running order, views left out.
inline std::vector<std::string> kernel_names(const Plan& plan) {
  std::vector<std::string> names;
  for (const Plan::Entry& entry : plan.entries()) {
    if (entry.step.kernel) names.push_back(entry.step.kernel_name);
  }
  return names;
}
/// On the CPU.
inline std::vector<std::string> kernel_names(const Graph& graph,
                                             cpu::Isa isa = cpu::default_isa()) {
  return kernel_names(cpu::compile(graph, isa));
}

/// One for each way that the back end has of running the graph.
std::vector<Plan> plans_for(const Graph& graph);

/// Runs the graph in each way that the back end has. All results must be close to the reference's.
::testing::AssertionResult matches_reference(const Graph& graph, const std::vector<Tensor>& inputs,
                                             const Tolerance& tolerance = {});

}  // namespace octavo::testing
