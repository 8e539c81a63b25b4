#include "octavo/quantize/mixed/cost.h"

#include <algorithm>
#include <numeric>

#include "octavo/passes/query.h"
#include "octavo/quantize/bodies/records.h"
#include "octavo/quantize/held_samples.h"

namespace octavo::quantizer {
namespace {

constexpr double kFloatProduct = 0.02;
/// A vector holds four times as many bytes as floats.
constexpr double kIntegerProduct = kFloatProduct / 4;
/// A depthwise layer reuses no operand, and has no use for a dot product of bytes.
constexpr double kFloatDepthwiseProduct = 3 * kFloatProduct;
constexpr double kIntegerDepthwiseProduct = kFloatDepthwiseProduct / 2;
constexpr double kByte = 0.02;
constexpr double kStep = 200;

bool is_elementwise(const Node& node) { return node.is<op::Unary, op::Binary>(); }

std::vector<Shape> shapes_for(const Graph& graph, std::span<const Tensor> inputs) {
  // A Builder folds the arithmetic on sizes, once they are constant.
  Builder builder;
  std::vector<ValueId> pinned(graph.values().size());
  for (ValueId value = 0; value < std::ssize(pinned); ++value) {
    if (const Tensor* constant = graph.constant(value)) pinned[value] = builder.constant(*constant);
  }
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Port& port = graph.inputs()[i];
    const Fact& fact = graph.fact(port.value);
    pinned[port.value] = builder.graph().add_input(
        port.name, fact.dtype, inputs.empty() ? fact.shape() : inputs[i].shape());
  }
  for (const Node& node : graph.nodes()) {
    std::vector<ValueId> operands = node.inputs;
    for (ValueId& operand : operands) operand = pinned[operand];
    const std::vector<ValueId> results = builder.add_all(node.op, std::move(operands), node.name);
    for (size_t i = 0; i < results.size(); ++i) pinned[node.outputs[i]] = results[i];
  }
  std::vector<Shape> shapes;
  shapes.reserve(pinned.size());
  for (const ValueId value : pinned) {
    std::ranges::replace(shapes.emplace_back(builder.fact(value).shape()), kOpen, 1);
  }
  return shapes;
}

double count_of(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

}  // namespace

std::vector<bool> integer_nodes(const Graph& graph, const Target& target,
                                const Placement& placement) {
  const auto count = static_cast<NodeId>(graph.nodes().size());
  std::vector<bool> integer(count);
  for (const NodeId id : placement.weighted) integer[id] = true;
  for (const auto& [id, role] : placement.operators) integer[id] = true;
  if (target.integer_operators) return integer;

  const std::vector<int> uses = graph.use_counts();
  std::vector<bool> ends_quantized = placement.quantized(graph);
  std::vector<NodeId> finished(count, kNoNode);  // The node whose result it alone goes on with.
  for (NodeId id = count; id-- > 0;) {
    const Node& node = graph.nodes()[id];
    if (!is_elementwise(node) || placement.reads_any_quantized(id)) continue;
    const auto computed = [&](ValueId input) { return graph.constant(input) == nullptr; };
    if (std::ranges::count_if(node.inputs, computed) != 1) continue;
    const ValueId operand = *std::ranges::find_if(node.inputs, computed);
    if (uses[operand] != 1 || !ends_quantized[node.output()]) continue;
    ends_quantized[operand] = true;
    finished[id] = graph.value(operand).producer;
  }
  for (NodeId id = 0; id < count; ++id) {
    if (finished[id] != kNoNode) integer[id] = integer[finished[id]];
    if (placement.reads_any_quantized(id) && ends_quantized[graph.nodes()[id].output()]) {
      integer[id] = true;
    }
  }
  return integer;
}

CostModel::CostModel(const Graph& graph, const Target& target, std::span<const Tensor> inputs)
    : graph_(graph), target_(target), uses_(graph.use_counts()), runs_(graph.nodes().size(), 1) {
  if (inputs.empty() || !is_flat(graph)) {
    shapes_ = shapes_for(graph, inputs);
    return;
  }
  ThreadPool one_thread(1);
  const HeldSamples sample({data::Sample{"the first sample", {inputs.begin(), inputs.end()}}});
  const Records records(graph, sample, 1, one_thread);
  const Graph whole = opened(graph, records.reached());
  shapes_ = shapes_for(whole, records.samples_for(whole)->at(0).inputs);
  const Bodies bodies(graph);
  for (int body = 0; body < bodies.size(); ++body) {
    // Other samples may take a branch that this one does not.
    for (const NodeId id : bodies[body].nodes) runs_[id] = std::max(records.runs(body), 1.0);
  }
}

double CostModel::arithmetic(const Node& node, bool integer) const {
  if (!node.is<op::Conv, op::ConvTranspose, op::MatMul>()) return 0;
  const double product =
      integer ? kIntegerProduct * static_cast<double>(size_of(target_.activation_type))
              : kFloatProduct;
  if (node.is<op::MatMul>()) {
    return count_of(shapes_[node.output()]) * static_cast<double>(shapes_[node.inputs[0]].back()) *
           product;
  }
  const Shape& weights = shapes_[node.inputs[1]];
  const ValueId swept = node.is<op::Conv>() ? node.output() : node.inputs[0];
  const bool depthwise = weights[1] == 1 && node.is<op::Conv>() && node.as<op::Conv>()->groups > 1;
  const double alone = integer ? kIntegerDepthwiseProduct : kFloatDepthwiseProduct;
  return count_of(shapes_[swept]) * count_of(std::span(weights).subspan(1)) *
         (depthwise ? alone : product);
}

/// A layer's last pass can add a residual and apply a function, and so can another elementwise
/// op's.
bool CostModel::can_fuse(const Node& node, const Node& producer) const {
  return uses_[producer.output()] == 1 &&
         (node.is<op::Unary>() || is_binary(node, BinaryKind::Add)) &&
         (is_elementwise(producer) || producer.is<op::Conv, op::ConvTranspose, op::MatMul>());
}

std::vector<double> CostModel::by_node(const Placement& placement) const {
  constexpr double kFloatBytes = sizeof(float);
  const auto integer_bytes = static_cast<double>(size_of(target_.activation_type));
  const std::vector<bool> integer = integer_nodes(graph_, target_, placement);
  const std::vector<bool> quantized = placement.quantized(graph_);
  const auto made_as_integers = [&](ValueId value) -> bool {
    const NodeId producer = graph_.value(value).producer;
    return producer != kNoNode && integer[producer] && quantized[value];
  };
  const auto moved = [&](ValueId value, bool as_integers) {
    return count_of(shapes_[value]) * (as_integers ? integer_bytes : kFloatBytes) * kByte;
  };

  std::vector<double> costs(integer.size());
  std::vector<bool> converted(quantized.size());
  for (NodeId id = 0; id < std::ssize(costs); ++id) {
    const Node& node = graph_.nodes()[id];
    if (node.is<op::ShapeOf>()) continue;
    const bool is_view = is_reshaping(node) || border_of(&node);
    const double result = moved(node.output(), made_as_integers(node.output()));
    double& cost = costs[id];
    if (!is_view) cost = kStep + arithmetic(node, integer[id]) + result;
    bool fused = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const NodeId producer = graph_.value(input).producer;
      const bool as_integers = integer[id] && placement.reads_quantized[id][i];
      if (is_view) {
        // It moves nothing, but may still be where a conversion is.
      } else if (i == 0 && node.is<op::Gather, op::Slice>()) {
        cost += result;
      } else if (i == 1 && placement.weighted.contains(id)) {
        cost += count_of(shapes_[input]) * kByte;
      } else if (!fused && producer != kNoNode && integer[producer] == integer[id] &&
                 can_fuse(node, graph_.nodes()[producer])) {
        // The operand is never stored, so this step's result takes its place.
        fused = true;
        costs[producer] = std::max(costs[producer] - moved(input, made_as_integers(input)), 0.0);
        cost -= kStep;
      } else {
        cost += moved(input, as_integers);
      }
      if (as_integers != made_as_integers(input) && !converted[input] &&
          graph_.constant(input) == nullptr) {
        converted[input] = true;
        cost += kStep + moved(input, true) + moved(input, false);
      }
    }
  }
  std::ranges::transform(costs, runs_, costs.begin(), std::multiplies());
  return costs;
}

double CostModel::total(const Placement& placement) const {
  const std::vector<double> costs = by_node(placement);
  return std::accumulate(costs.begin(), costs.end(), kStep);
}

double CostModel::in_float() const { return total(Placement::none(graph_)); }

}  // namespace octavo::quantizer
