// Plain loops for every op: the oracle of the tests, the constant folder, and the fallback.
#pragma once

#include <span>
#include <vector>

#include "octavo/ir/graph.h"

namespace octavo::reference {

/// One op's outputs, which may share elements with its inputs. Float sums are kept in double.
std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> inputs);

/// The graph's outputs. Inputs and outputs are in the graph's order. Probes are passed over.
std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace octavo::reference
