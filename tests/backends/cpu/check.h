// Comparing the CPU engine with the reference.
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
std::vector<std::string> kernel_names(const Graph& graph, cpu::Isa isa = cpu::default_isa());

/// Runs the graph on every instruction set, on one thread and on three. All results must be close
/// to the reference's and not depend on the threads, and no step may be left to the reference. The
/// inputs end at an unreadable page, so reading past them is caught.
::testing::AssertionResult matches_reference(const Graph& graph, const std::vector<Tensor>& inputs,
                                             const Tolerance& tolerance = {});

}  // namespace octavo::testing
