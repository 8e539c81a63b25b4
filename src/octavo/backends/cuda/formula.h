// From a chain of elementwise nodes to a Program.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "octavo/backends/cpu/chain.h"
#include "octavo/backends/cuda/lowering.h"
#include "octavo/kernels/cuda/elementwise/program.h"

namespace octavo::cuda {

/// A Program that lacks only shapes and addresses.
struct Formula {
  /// What one of the program's tensors is: an input of the step, or else a constant of its own.
  struct Operand {
    int input = 0;
    std::shared_ptr<GpuConstant> constant;
    Shape constant_shape;
  };

  Program program;
  std::vector<Operand> operands;
  std::vector<ValueId> inputs;
  bool in_floats = false;  ///< Whether RunInFloats can take it.
  bool exact = true;       ///< Whether every operation rounds as it does on the CPU.
};

/// Whether a Program has the types of the node's operands and result.
bool has_program_types(const Graph& graph, const Node& node);

/// Gives nothing if the chain is too much for one Program, or if it could turn the last bit of a
/// function into a jump, which no check could tell from a fault. One node is never either.
std::optional<Formula> formula_of(const Lowering& lowering, const cpu::Chain& chain);

}  // namespace octavo::cuda
