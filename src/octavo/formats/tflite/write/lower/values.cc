#include "octavo/formats/tflite/write/lower/values.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "octavo/formats/common/half.h"
#include "octavo/formats/tflite/write/legal/legal.h"
#include "octavo/passes/axes.h"
#include "octavo/passes/builder.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/query.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

/// Below this many elements, a constant that is no layer's weights stays float32.
constexpr int64_t kLeastHalved = 1024;

Shape closed(Shape shape, int64_t size) {
  std::ranges::replace(shape, kOpen, size);
  return shape;
}

/// The inputs' shapes when their batch is 1, and their other open sizes are `size`.
std::vector<Shape> inputs_at(const Graph& graph, int64_t size) {
  std::vector<Shape> shapes;
  for (const Port& port : graph.inputs()) {
    const Fact& input = graph.fact(port.value);
    Shape& shape = shapes.emplace_back(closed(input.shape(), size));
    if (input.rank() > 0 && !input.dims[0].is_constant()) shape[0] = 1;
  }
  return shapes;
}

/// Each value's shape when the inputs have these.
std::vector<Shape> shapes_at(const Graph& graph, const std::vector<Shape>& inputs) {
  Builder builder;
  std::vector<ValueId> twins(graph.values().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs()[i];
    twins[port.value] =
        builder.graph().add_input(port.name, graph.fact(port.value).dtype, inputs[i]);
  }
  for (ValueId value = 0; value < std::ssize(twins); ++value) {
    if (const Tensor* constant = graph.constant(value)) twins[value] = builder.constant(*constant);
  }
  for (const Node& node : graph.nodes()) {
    const auto outputs = builder.add_all(node.op, permuted(twins, node.inputs));
    for (size_t i = 0; i < outputs.size(); ++i) twins[node.outputs[i]] = outputs[i];
    if (node.is<op::Pad>() && mirrors_with_edge(graph, node) &&
        !mirrors_with_edge(builder.graph(), builder.graph().nodes().back())) {
      fail("the input is too short to mirror");
    }
  }
  std::vector<Shape> shapes;
  for (ValueId value = 0; value < std::ssize(twins); ++value) {
    Shape& shape = shapes.emplace_back(builder.fact(twins[value]).shape());
    const Shape fallback = closed(graph.fact(value).shape(), 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == kOpen) shape[axis] = fallback[axis];
      if (shape[axis] == 0 && fallback[axis] != 0) fail("the input leaves nothing to compute");
    }
  }
  return shapes;
}

/// Shapes that fit each other, so that the file can be allocated before any input is resized.
std::vector<Shape> sample_shapes(const Graph& graph, const Call& call) {
  const auto is_open = [&](const Port& port) { return !all_constant(graph.fact(port.value).dims); };
  if (std::ranges::any_of(graph.inputs(), is_open)) {
    std::vector<std::vector<Shape>> candidates(call.inputs.empty() ? 0 : 1);
    for (const Call::Input& input : call.inputs) candidates[0].push_back(input.form.sample);
    for (const int64_t size : {1, 8, 32, 64, 224, 256, 1024}) {
      candidates.push_back(inputs_at(graph, size));
    }
    for (const std::vector<Shape>& inputs : candidates) {
      try {
        return shapes_at(graph, inputs);
      } catch (const InputError&) {
        continue;  // The model does not take this size.
      }
    }
  }
  std::vector<Shape> shapes;
  for (const Value& value : graph.values()) shapes.push_back(closed(value.fact.shape(), 1));
  return shapes;
}

std::vector<bool> find_sizes(const Graph& graph, const Call& call) {
  constexpr double kSmall = 1 << 20;
  std::vector<bool> found(graph.values().size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    found[graph.inputs()[i].value] = call.inputs[i].is_made_of_sizes;
  }
  const auto is_modest = [&](ValueId value) -> bool {
    const Tensor* constant = graph.constant(value);
    if (constant == nullptr) return found[value];
    return std::ranges::all_of(to_vector<double>(*constant),
                               [&](double number) { return std::abs(number) <= kSmall; });
  };
  for (const Node& node : graph.nodes()) {
    if (node.is<op::SoftNms>()) found[node.output()] = true;
    if (node.outputs.empty() || node.is<op::If, op::Loop, op::SoftNms>()) continue;
    const std::vector<int> moved = moved_operands(node);
    const std::vector<ValueId> sources = moved.empty() ? node.inputs : permuted(node.inputs, moved);
    const bool is_passed_on =
        std::ranges::any_of(sources, [&](ValueId source) { return found[source]; });
    found[node.outputs.back()] = node.is<op::ShapeOf, op::ArgReduce, op::TopK, op::NonZero>() ||
                                 graph.fact(node.outputs.back()).dtype == DType::Bool ||
                                 (is_passed_on && !is_binary(node, BinaryKind::Pow) &&
                                  std::ranges::all_of(sources, is_modest));
  }
  return found;
}

}  // namespace

std::vector<int> passed_operands(const Node& node) {
  return is_binary(node, BinaryKind::Max) ? std::vector{0, 1} : moved_operands(node);
}

Values::Values(const Graph& graph, const Call& call, bool half_weights)
    : graph_(graph),
      half_weights_(half_weights),
      is_iteration_(call.is_iteration),
      samples_(sample_shapes(graph, call)),
      later_(graph.values().size()),
      made_of_sizes_(find_sizes(graph, call)),
      homes_(graph.values().size()) {
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const auto* dequantize = node.as<op::Dequantize>();
    if (dequantize != nullptr && dequantize->per_tensor()) later_[node.inputs[0]] = *dequantize;
    for (const int operand : passed_operands(node)) {
      if (later_[node.output()]) later_[node.inputs[operand]] = later_[node.output()];
    }
  }
}

Form Values::form_of(ValueId value) const {
  return {graph_.fact(value).dtype, graph_.fact(value).shape(), samples_[value]};
}

bool Values::is_iteration(ValueId value) const {
  const Node* node = graph_.producer(value);
  if (node == nullptr) return is_iteration_ && value == graph_.inputs().front().value;
  const bool keeps_number =
      is_reshaping(*node) || (node->is<op::Cast>() && size_of(graph_.fact(value).dtype) >= 4 &&
                              is_integer(graph_.fact(value).dtype));
  return keeps_number && is_iteration(node->inputs[0]);
}

Slot Values::bounded_ints(ValueId value) {
  const std::optional<Slot>& slot = homes_[value];
  if (slot && form(*slot).dtype == DType::Int32) return *slot;
  return cast(clamp(exact(value), -float{kFarBound}, float{kFarBound}), DType::Int32);
}

Slot Values::exact(ValueId value) {
  const auto& [name, fact, producer] = graph_.value(value);
  if (const std::optional<Slot>& slot = homes_[value]) {
    const std::optional<Quantization> scales = form(*slot).scales;
    return scales ? rescale(*slot, retyped(*scales, fact.dtype)) : cast(*slot, fact.dtype);
  }
  if (!fact.constant) return dequantized(*graph_.producer(value), {});
  const bool is_weights = fact.dtype == DType::Float32 && fact.constant->size() >= kLeastHalved;
  return is_weights ? float_weights(value, {}) : stored(name, {*fact.constant}, fact.dtype);
}

Slot Values::converted(ValueId value, DType dtype) {
  const auto& [name, fact, producer] = graph_.value(value);
  if (fact.dtype == dtype) return exact(value);
  const std::optional<Slot>& slot = homes_[value];
  if (fact.dtype == DType::Int64 && slot && form(*slot).dtype == dtype) return *slot;
  if (fact.dtype == DType::Int64 && !is_made_of_sizes(value) &&
      (!fact.constant ||
       octavo::cast(octavo::cast(*fact.constant, dtype), fact.dtype) != *fact.constant)) {
    unsupported("'{}' may not fit {}", name, to_string(dtype));
  }
  return fact.constant ? stored(name, {*fact.constant}, dtype) : cast(exact(value), dtype);
}

Slot Values::scaled(ValueId value, const Quantization& scales) {
  if (graph_.constant(value) != nullptr) return scaled(value, scales, scales.dtype);
  if (const std::optional<Slot>& slot = homes_[value]) {
    const std::optional<Quantization> own = form(*slot).scales;
    if (own && retyped(*own, scales.dtype) == scales) return *slot;
  }
  // Scales belong to tensors, and CAST is the one operator that pays them no heed.
  return cast(cast(exact(value), DType::Int32), scales.dtype, scales);
}

Slot Values::scaled(ValueId value, const Quantization& scales, DType dtype) {
  const Tensor* integers = graph_.constant(value);
  if (integers == nullptr) return rescale(scaled(value, scales), retyped(scales, dtype));
  return stored(graph_.value(value).name, {retyped(*integers, dtype)}, dtype,
                retyped(scales, dtype));
}

Slot Values::float_weights(ValueId value, const std::vector<int>& permutation) {
  if (const Node* node = graph_.produced_by<op::Dequantize>(value)) {
    return dequantized(*node, permutation);
  }
  const Tensor* weights = graph_.constant(value);
  if (weights == nullptr) return transpose(exact(value), permutation);
  const std::string& name = graph_.value(value).name;
  if (!half_weights_ || weights->dtype() != DType::Float32 ||
      !is_normal_half(largest_finite(*weights))) {
    return stored(name, {*weights, permutation}, weights->dtype());
  }
  return once({fb::OpCode::DEQUANTIZE, value, DType::Float32, permutation},
              [&] { return dequantize(stored(name, {*weights, permutation}, DType::Float16)); });
}

Slot Values::dequantized(const Node& node, const std::vector<int>& permutation) {
  return once({fb::OpCode::DEQUANTIZE, node.output(), DType::Float32, permutation}, [&] {
    const op::Dequantize& scales = *node.as<op::Dequantize>();
    const Tensor* integers = graph_.constant(node.inputs[0]);
    const std::string& name = graph_.value(node.inputs[0]).name;
    if (integers != nullptr && integers->dtype() == DType::Int32) {
      return stored(name, {reference::evaluate(scales, {integers, 1}).front(), permutation},
                    DType::Float32);
    }
    const DType dtype = scales.dtype == DType::UInt8 ? DType::Int8 : scales.dtype;
    const Slot result =
        dequantize(integers == nullptr ? scaled(node.inputs[0], scales)
                                       : stored(name, {retyped(*integers, dtype), permutation},
                                                dtype, retyped(scales, dtype)));
    subgraph().tensors[result].name = graph_.value(node.output()).name;
    subgraph().operations.back().name = node.name;
    return integers == nullptr ? transpose(result, permutation) : result;
  });
}

Slot Values::stored(const std::string& name, const Contents& contents, DType dtype,
                    std::optional<Quantization> scales) {
  if (!element_type(dtype)) unsupported("TFLite has no {} tensors", to_string(dtype));
  const auto& [source, permutation] = contents;
  const bool is_moved = !std::ranges::is_sorted(permutation);
  const Shape shape = is_moved ? permuted(source.shape(), permutation) : source.shape();
  if (is_moved && scales && !scales->per_tensor())
    scales->axis = inverse(permutation)[scales->axis];
  return add_tensor(
      {name, {dtype, shape, shape, std::move(scales)}, is_moved ? contents : Contents{source}});
}

}  // namespace octavo::tflite::writing
