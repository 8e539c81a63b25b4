#include "octavo/passes/builder.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "octavo/base/error.h"
#include "octavo/ir/nesting.h"
#include "octavo/ir/verify.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

/// Folding may add this many elements to a model, beyond those that it replaces.
constexpr int64_t kFoldingAllowance = 1 << 20;

bool has_known_elements(const Fact& fact) { return fact.elements && all_constant(*fact.elements); }

/// Whether the node's outputs are known now, and worth storing.
bool folds(const Graph& graph, const Node& node) {
  if (node.is<op::Dequantize, op::If, op::Loop, op::Opaque>() || has_effects(node.op)) return false;
  const Fact& result = graph.fact(node.output());
  if (has_known_elements(result)) return true;
  int64_t growth = 0;
  for (const ValueId input : node.inputs) {
    const Tensor* constant = graph.constant(input);
    if (constant == nullptr) return false;
    growth -= constant->size();
  }
  if (all_constant(result.dims)) growth += element_count(result.shape());
  return growth <= kFoldingAllowance;
}

std::vector<Tensor> fold(const Graph& graph, const Node& node) {
  if (const Fact& result = graph.fact(node.output()); has_known_elements(result)) {
    return {cast(Tensor::of(result.shape(), to_shape(result.elements.value())), result.dtype)};
  }
  std::vector<Tensor> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) inputs.push_back(*graph.constant(input));
  return with_context(describe(node), [&] { return reference::evaluate(node.op, inputs); });
}

bool is_idle_assert(const Graph& graph, const Op& op, std::span<const ValueId> inputs) {
  return std::holds_alternative<op::Assert>(op) && !inputs.empty() &&
         always_holds(graph.fact(inputs[0]));
}

}  // namespace

bool Builder::would_keep(const Graph& graph, const Node& node) {
  return !is_idle_assert(graph, node.op, node.inputs) && !folds(graph, node);
}

std::vector<ValueId> Builder::add_all(Op op, std::vector<ValueId> inputs, std::string name) {
  if (name.empty()) name = scope_;
  if (is_idle_assert(graph_, op, inputs)) return {truth(std::move(name))};
  const Node& node = graph_.add_node(std::move(op), std::move(inputs), std::move(name));
  std::vector<ValueId> outputs = node.outputs;
  if (folds(graph_, node)) {
    const std::vector<Tensor> constants = fold(graph_, node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = graph_.add_constant(constants[i], graph_.value(outputs[i]).name);
    }
  }
  return outputs;
}

ValueId Builder::add(Op op, std::vector<ValueId> inputs, std::string name) {
  return add_all(std::move(op), std::move(inputs), std::move(name)).front();
}

ValueId Builder::constant(const Tensor& tensor, std::string name) {
  return graph_.add_constant(tensor, name.empty() ? scope_ + "/constant" : std::move(name));
}

ValueId Builder::scalar(double value, DType dtype) {
  return constant(octavo::cast(Tensor::scalar(value), dtype));
}

ValueId Builder::unary(UnaryKind kind, ValueId x, float alpha, float beta) {
  return add(op::Unary::of(kind, alpha, beta), {x});
}

ValueId Builder::binary(BinaryKind kind, ValueId a, ValueId b) {
  return add(op::Binary{kind}, {a, b});
}

ValueId Builder::cast(ValueId x, DType to) {
  return fact(x).dtype == to ? x : add(op::Cast{to}, {x});
}

ValueId Builder::transpose(ValueId x, std::vector<int> permutation) {
  const bool identity = std::ranges::equal(permutation, std::views::iota(0, fact(x).rank()));
  return identity ? x : add(op::Transpose{std::move(permutation)}, {x});
}

ValueId Builder::unsqueeze(ValueId x, std::vector<int> axes) {
  return axes.empty() ? x : add(op::Unsqueeze{std::move(axes)}, {x});
}

ValueId Builder::reshape(ValueId x, const std::vector<int64_t>& shape) {
  return add(op::Reshape{}, {x, ints(shape)});
}

GraphCopier::GraphCopier(const Graph& source)
    : source_(source), mapping_(source.values().size(), kUnmapped) {
  graph().metadata = source.metadata;
  for (const Port& port : source.inputs()) {
    const Fact& input = source.fact(port.value);
    map(port.value, graph().add_input(port.name, input.dtype, input.shape(), port.dim_names));
  }
}

ValueId GraphCopier::mapped(ValueId old_value) {
  if (mapping_[old_value] == kUnmapped) {
    const Value& value = source_.value(old_value);
    if (!value.fact.constant)
      internal_error(fmt::format("'{}' is used before it is made", value.name));
    map(old_value, graph().add_constant(*value.fact.constant, value.name));
  }
  return mapping_[old_value];
}

std::vector<ValueId> GraphCopier::mapped_inputs(const Node& old_node) {
  std::vector<ValueId> inputs = old_node.inputs;
  for (ValueId& input : inputs) input = mapped(input);
  return inputs;
}

void GraphCopier::copy(const Node& old_node, Op op, std::vector<ValueId> new_inputs) {
  set_scope(old_node.name);
  const std::vector<ValueId> outputs = add_all(std::move(op), std::move(new_inputs));
  for (size_t i = 0; i < old_node.outputs.size(); ++i) {
    graph().rename(outputs[i], source_.value(old_node.outputs[i]).name);
    map(old_node.outputs[i], outputs[i]);
  }
}

Graph GraphCopier::finish() {
  for (const Port& port : source_.outputs()) {
    graph().add_output(port.name, mapped(port.value), port.dim_names);
  }
  verify_ports(graph());
  return std::move(graph()).pruned();
}

}  // namespace octavo
