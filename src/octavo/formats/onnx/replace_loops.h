#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "octavo/passes/builder.h"

namespace octavo::onnx {

/// Adds what stands for a loop with these inputs, and gives its outputs. Nothing keeps the loop.
using LoopReplacer = std::function<std::optional<std::vector<ValueId>>(
    Builder& builder, const op::Loop& op, const std::vector<ValueId>& inputs)>;

/// The graph with its own loops replaced. Their outputs keep their names.
Graph replace_loops(Graph graph, const LoopReplacer& replace);

}  // namespace octavo::onnx
