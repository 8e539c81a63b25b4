// Small models for the tests of the public interface.
#pragma once

#include "octavo/ir/graph.h"
#include "octavo/octavo.h"
#include "support/tensors.h"

namespace octavo::testing {

/// difference = a - b, for vectors of any length.
inline Model subtraction() {
  Graph graph;
  const ValueId a = graph.add_input("a", DType::Float32, {kOpen});
  const ValueId b = graph.add_input("b", DType::Float32, {kOpen});
  graph.add_output("difference", graph.add(op::Binary{BinaryKind::Sub}, {a, b}, "sub"));
  return Model(std::move(graph));
}

/// 'x' [?,64] to 'scores' [?,256] through the layers 'dense' and 'relu'.
inline Model dense_layer() {
  Random random(1);
  Graph graph;
  const ValueId x = graph.add_input("x", DType::Float32, {kOpen, 64});
  const ValueId weights = graph.add_constant(random_tensor(random, {64, 256}), "weights");
  const ValueId sums = graph.add(op::MatMul{}, {x, weights}, "dense");
  graph.add_output("scores", graph.add(op::Unary::relu(), {sums}, "relu"));
  return Model(std::move(graph));
}

}  // namespace octavo::testing
