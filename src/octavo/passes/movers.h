#pragma once

#include <vector>

#include "octavo/ir/graph.h"

namespace octavo {

/// If each element of the node's output is a copy of one that it was given, chosen by position or
/// by order, the indices of the operands that hold those elements. Else none.
std::vector<int> moved_operands(const Node& node);

/// Whether the node moves elements, and picks the same ones from integers as from the numbers that
/// they stand for. A negative scale would turn a maximum into a minimum.
bool moves_quantized(const Node& node, const Quantization& quantization);

/// Whether that is also as quick as moving floats: runtimes compare only 8-bit integers well.
bool moves_better_quantized(const Node& node, const Quantization& quantization);

}  // namespace octavo
