#include "octavo/passes/volumes.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "octavo/passes/query.h"

namespace octavo {
namespace {

/// One for each axis of a value.
using Sizes = std::vector<double>;

constexpr double kOpenSize = 32;

double product(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

Sizes first_guess(const Dims& dims) {
  Sizes sizes(dims.size());
  std::ranges::transform(dims, sizes.begin(), [](const Dim& size) {
    return size.is_constant() ? std::max(static_cast<double>(size.constant()), 1.0) : kOpenSize;
  });
  return sizes;
}

/// The guess for an open size that one of the node's inputs has too.
std::optional<double> inherited(const Graph& graph, const Node& node, const Dim& size,
                                const std::vector<Sizes>& guesses) {
  for (const ValueId input : node.inputs) {
    const Dims& dims = graph.fact(input).dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (same(dims[axis], size)) return guesses[input][axis];
    }
  }
  return {};
}

void refine(const Graph& graph, const Node& node, std::vector<Sizes>& guesses) {
  const Dims& dims = graph.fact(node.output()).dims;
  const Sizes& from = guesses[node.inputs[0]];
  Sizes& sizes = guesses[node.output()];
  std::vector<size_t> new_axes;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].is_constant()) continue;
    const std::optional<double> known = inherited(graph, node, dims[axis], guesses);
    if (!known) new_axes.push_back(axis);
    sizes[axis] = known.value_or(kOpenSize);
  }
  const double growth = product(from) / product(sizes);
  for (const size_t axis : new_axes) {
    if (is_reshaping(node)) {
      sizes[axis] *= std::pow(growth, 1.0 / static_cast<double>(new_axes.size()));
    } else if (node.is<op::Tile, op::Resize>()) {
      sizes[axis] = 2 * from[axis];
    }
  }
}

}  // namespace

std::vector<double> guess_volumes(const Graph& graph) {
  std::vector<Sizes> guesses;
  for (const Value& value : graph.values()) guesses.push_back(first_guess(value.fact.dims));
  for (const Node& node : graph.nodes()) {
    if (!node.inputs.empty() && !node.outputs.empty()) refine(graph, node, guesses);
  }
  std::vector<double> volumes(guesses.size());
  // Whole numbers, so that equal costs compare equal.
  std::ranges::transform(guesses, volumes.begin(),
                         [](const Sizes& sizes) { return std::round(product(sizes)); });
  return volumes;
}

}  // namespace octavo
