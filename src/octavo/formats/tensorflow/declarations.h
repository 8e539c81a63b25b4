// What a file says about a tensor's type and shape, for where nothing computes them.
#pragma once

#include <cstdint>
#include <optional>

#include "octavo/formats/tensorflow/flat_graph.h"

namespace octavo::tensorflow {

/// The code of the type that a node's attributes give its output, or 0. It is right for most ops.
int64_t declared_type(const NodeDef& node);

/// Null if the file does not give the tensor's rank.
std::optional<Shape> declared_shape(const FlatGraph& graph, Edge edge);

/// What the layers that read a tensor need it to be.
struct Implied {
  int64_t type_code = 0;
  std::optional<Shape> shape;  ///< Open but for the channels.
};
Implied implied_by_readers(const FlatGraph& graph, Edge edge);

}  // namespace octavo::tensorflow
