#include "octavo/formats/onnx/write/windows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "octavo/formats/common/padding.h"
#include "octavo/passes/rewriter.h"

namespace octavo::onnx {
namespace {

bool is_misread(const Window& window) {
  return is_dilated(window) ||
         !std::ranges::equal(window.size, window.strides, std::greater_equal());
}

bool needs_computed_padding(const Graph& graph, const Node& node) {
  if (!node.is<op::Conv, op::Pool>()) return false;
  const Window& window =
      node.is<op::Conv>() ? node.as<op::Conv>()->window : node.as<op::Pool>()->window;
  return is_misread(window) &&
         portable_window(window, graph.fact(node.inputs[0])).padding != Padding::Explicit;
}

Term pool_padded(Term x, op::Pool pool) {
  const Window window = pool.window;
  const bool is_max = pool.kind == op::Pool::Kind::Max;
  const bool takes_padding = is_max || pool.count_padding;
  pool = {pool.kind, without_pads(window)};
  const auto pooled = [&](Term values) {
    return with_padding(values, window, x.like(is_max ? -HUGE_VAL : 0), pool.layout).apply(pool);
  };
  const Term all = pooled(x);
  if (takes_padding) return all;
  return all / pooled(x.like(1).expand(concat({x.ints({1, 1}), x.sizes(2, x.rank())})));
}

Replacement compute_padding(Rewriter& rewriter, const Node& node) {
  if (!needs_computed_padding(rewriter.graph(), node)) return {};
  const Term x(rewriter, node.inputs[0]);
  if (const auto* pool = node.as<op::Pool>()) return pool_padded(x, *pool).id();
  op::Conv conv = *node.as<op::Conv>();
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = with_padding(x, conv.window, x.like(0), conv.layout).id();
  conv.window = without_pads(conv.window);
  return rewriter.add(conv, inputs);
}

}  // namespace

bool is_dilated(const Window& window) { return window.dilations != Shape(window.rank(), 1); }

Window portable_window(const Window& window, const Fact& x) {
  const Dims space(x.dims.begin() + 2, x.dims.end());
  Shape sizes = to_shape(space);
  // A size of 1 needs the most padding. At the end, others do not reach what they do not need.
  std::ranges::replace(sizes, kOpen, 1);
  const Window resolved = resolve_padding(window, sizes);
  bool serves = all_constant(space) || is_misread(window);
  for (int axis = 0; axis < window.rank(); ++axis) {
    serves &=
        space[axis].is_constant() || window.strides[axis] == 1 || resolved.pads_before[axis] == 0;
  }
  return serves ? resolved : window;
}

Graph with_computed_padding(Graph graph) {
  const auto needs = [&](const Node& node) { return needs_computed_padding(graph, node); };
  if (std::ranges::none_of(graph.nodes(), needs)) return graph;
  return rewrite(std::move(graph), std::array<Rule, 1>{compute_padding});
}

}  // namespace octavo::onnx
