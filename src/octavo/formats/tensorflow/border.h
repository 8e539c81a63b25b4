// The inputs and outputs of a model that is read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "octavo/formats/tensorflow/importer.h"
#include "octavo/formats/tensorflow/tensorflow.h"

namespace octavo::tensorflow {

/// A tensor under the name by which users know it, with what a signature says of it.
struct NamedTensor {
  std::string name;
  Edge edge;
  int64_t type_code = 0;
  std::optional<Shape> shape;
};
using NamedTensors = std::vector<NamedTensor>;

struct Border {
  NamedTensors inputs;
  NamedTensors outputs;
};

/// For a graph that does not say: no inputs, and as outputs the results that depend on a
/// placeholder, or on one of the tensors `inputs`, and that nothing reads. Reaches the whole graph.
Border find_border(FlatGraph& graph, const std::vector<std::string>& inputs);

/// The model within `border`, cut as `options` ask. Any other placeholders that the outputs need
/// become inputs too, after the border's. The border's edges must have been reached.
Graph import_model(FlatGraph& graph, const Border& border, const Weights& weights,
                   const ReadOptions& options);

}  // namespace octavo::tensorflow
