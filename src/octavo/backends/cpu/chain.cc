#include "octavo/backends/cpu/chain.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "octavo/passes/query.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

bool is_byte(DType dtype) { return dtype == DType::UInt8 || dtype == DType::Int8; }

/// The sizes that decide how many elements there are.
Dims extents(const Graph& graph, ValueId value) {
  Dims dims = graph.fact(value).dims;
  std::erase_if(dims, [](const Dim& size) { return size.is(1); });
  return dims;
}

}  // namespace

bool can_tabulate(const Graph& graph, const Node& node) {
  if (const auto* quantize = node.as<op::Quantize>()) return quantize->per_tensor();
  if (const auto* dequantize = node.as<op::Dequantize>()) return dequantize->per_tensor();
  const auto is_scalar = [&](ValueId value) { return scalar_constant(graph, value).has_value(); };
  if (std::ranges::all_of(node.inputs, is_scalar)) return false;
  return !node.is<op::Binary>() || is_float(graph.fact(node.inputs[0]).dtype) ||
         node.op == Op(op::Binary{BinaryKind::Xor});
}

ByteTable tabulate(const Graph& graph, std::span<const Node* const> nodes) {
  ByteTable table;
  std::iota(table.begin(), table.end(), 0);
  std::map<ValueId, Tensor> values;
  for (const Node* node : nodes) {
    std::vector<Tensor> arguments;
    for (const ValueId value : node->inputs) {
      if (!values.contains(value)) {
        const std::optional<Tensor> scalar = scalar_constant(graph, value);
        const DType dtype = graph.fact(value).dtype;
        values[value] =
            scalar ? *scalar : Tensor::borrow(dtype, {table.size()}, table.data()).clone();
      }
      arguments.push_back(values.at(value));
    }
    values[node->output()] = reference::evaluate(node->op, arguments).front();
  }
  std::memcpy(table.data(), values.at(nodes.back()->output()).data(), table.size());
  return table;
}

bool is_elementwise(const Node& node) {
  return node.is<op::Unary, op::Binary, op::Select, op::Cast, op::Quantize, op::Dequantize>();
}

std::optional<Tensor> scalar_constant(const Graph& graph, ValueId value) {
  const Node* dequantize = graph.produced_by<op::Dequantize>(value);
  const Tensor* tensor = graph.constant(dequantize != nullptr ? dequantize->inputs[0] : value);
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return stored_constant(graph, value).reshaped({});
}

bool Chain::grow(const std::function<bool(const Node&)>& accepts) {
  const Lowering& lowering = *rules_->lowering;
  const Graph& graph = lowering.graph();
  const Dims dims = extents(graph, root().output());
  for (auto read = reads_.rbegin(); read != reads_.rend(); ++read) {
    const auto [value, count] = *read;
    const Node* node = graph.producer(value);
    if (node == nullptr || !is_elementwise(*node) || rules_->ends_layer(value)) continue;
    // No other work is repeated, whether for other readers or by broadcasting.
    const bool repeats = count < lowering.uses(value) || !same(extents(graph, value), dims);
    if ((repeats && !rules_->is_widened(value)) || !accepts(*node)) continue;
    reads_.erase(value);
    add(*node);
    return true;
  }
  return false;
}

std::vector<const Node*> Chain::in_order() const {
  std::vector<const Node*> nodes;
  nodes.reserve(nodes_.size());
  for (const auto& [output, node] : nodes_) nodes.push_back(node);
  return nodes;
}

std::optional<ValueId> Chain::sole_byte_input() const {
  const Graph& graph = rules_->lowering->graph();
  std::optional<ValueId> sole;
  for (const auto& [value, count] : reads_) {
    if (scalar_constant(graph, value)) continue;
    if (sole || !is_byte(graph.fact(value).dtype)) return std::nullopt;
    sole = value;
  }
  return sole;
}

void Chain::add(const Node& node) {
  nodes_[node.output()] = &node;
  for (const ValueId input : node.inputs) {
    if (!nodes_.contains(input)) ++reads_[input];
  }
}

std::optional<TableChain> match_table(const ChainRules& rules, const Node& root) {
  const Graph& graph = rules.lowering->graph();
  const auto accepts = [&](const Node& node) {
    return !scalar_constant(graph, node.output()) && can_tabulate(graph, node);
  };
  if (size_of(graph.fact(root.output()).dtype) != 1 || !accepts(root)) return std::nullopt;
  std::optional<Chain> longest;
  std::optional<ValueId> input;
  Chain chain(rules, root);
  do {
    if (const std::optional<ValueId> sole = chain.sole_byte_input()) {
      longest = chain;
      input = sole;
    }
  } while (chain.nodes().size() < kMostTabulatedNodes && chain.grow(accepts));
  if (!longest || !input) return std::nullopt;
  return TableChain{*input, tabulate(graph, longest->in_order())};
}

std::optional<PairChain> match_byte_pair(const ChainRules& rules, const Node& root) {
  using enum BinaryKind;
  const Lowering& lowering = *rules.lowering;
  const Sink sink = lowering.sink(root);
  if (!sink.quantization) return std::nullopt;
  BytePair pair = {.result = *sink.quantization};
  const Node* node = sink.node;
  if (const op::Unary* clip = as_unary(node, UnaryKind::Clip)) {
    pair.low = clip->alpha;
    pair.high = clip->beta;
    node = lowering.fusable_producer(node->inputs[0]);
  }
  if (node == nullptr || !node->is<op::Binary>()) return std::nullopt;
  const BinaryKind kind = node->as<op::Binary>()->kind;
  if (kind != Add && kind != Sub && kind != Mul) return std::nullopt;
  const Source a = lowering.source(node->inputs[0]);
  const Source b = lowering.source(node->inputs[1]);
  if (!a.quantization || !b.quantization || rules.ends_layer(node->output())) return std::nullopt;
  pair.a = *a.quantization;
  pair.b = *b.quantization;
  if (kind == Sub) pair.b.scale = -pair.b.scale;
  return PairChain{node, a.value, b.value, kind == Mul, pair};
}

Tensor parameters_of(const Graph& graph, const Node& node, Parameter which) {
  const Quantization* quantization = node.as<op::Quantize>();
  if (quantization == nullptr) quantization = node.as<op::Dequantize>();
  std::vector<float> values;
  values.reserve(quantization->channels.size());
  for (const auto& [scale, zero_point] : quantization->channels) {
    values.push_back(which == Parameter::Scale ? scale : static_cast<float>(zero_point));
  }
  Shape shape(graph.fact(node.output()).rank(), 1);
  if (!quantization->per_tensor()) shape[quantization->axis] = std::ssize(values);
  return Tensor::of(shape, values);
}

}  // namespace octavo::cpu
