#include "octavo/formats/onnx/write/node_writer.h"

#include <algorithm>
#include <concepts>
#include <set>
#include <utility>

#include "octavo/formats/common/half.h"
#include "octavo/ir/metadata.h"
#include "octavo/passes/bodies.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

Slot write_op(const op::Probe& /*op*/, NodeWriter& /*out*/) { return kOmitted; }

template <class T>
concept NotPortable = std::same_as<T, op::Assert> || std::same_as<T, op::Print> ||
                      std::same_as<T, op::SoftNms> || std::same_as<T, op::CropAndResize>;

template <NotPortable T>
Slot write_op(const T& /*op*/, NodeWriter& /*out*/) {
  internal_error(fmt::format("{} is left in a portable graph", T::kName));
}

Slot write_op(const op::Opaque& op, NodeWriter& /*out*/) {
  unsupported("{} is not supported", op.foreign_op);
}

/// Makes each of `names` differ from the others and from `taken`. The first to have a name keeps
/// it.
void make_unique(const std::vector<std::string*>& names, std::set<std::string> taken) {
  std::vector<std::string*> repeated;
  for (std::string* name : names) {
    if (name->empty()) *name = "unnamed";
    if (!taken.insert(*name).second) repeated.push_back(name);
  }
  std::map<std::string, int> suffixes;
  for (std::string* name : repeated) {
    const std::string stem = *name;
    while (!taken.insert(*name).second) *name = fmt::format("{}_{}", stem, ++suffixes[stem]);
  }
}

/// Whether a constant is worth storing as float16, and keeps that type's precision there.
bool suits_half(const Tensor& tensor) {
  // Shorter ones hold bounds, epsilons and scales of sizes, and save less than their Cast takes.
  constexpr int64_t kFewestElements = 32;
  if (tensor.dtype() != DType::Float32 || tensor.size() < kFewestElements) return false;
  const float largest = largest_finite(tensor);
  return largest == 0 || is_normal_half(largest);
}

}  // namespace

NodeWriter::NodeWriter(const Graph& graph, int opset, bool half_weights)
    : level_{&graph}, half_weights_(half_weights) {
  model_.opset = opset;
  model_.metadata = graph.metadata;
  model_.metadata.erase(kSignatureKey);
  model_.metadata.erase(kWeightsKey);
}

void NodeWriter::need(int opset, bool condition) {
  if (!condition || opset <= needed_opset_) return;
  needed_opset_ = opset;
  neediest_node_ = node_ != nullptr ? describe(*node_) : fmt::format("'{}'", scope_);
}

Slot NodeWriter::add_slot(std::string name) {
  model_.tensor_names.push_back(std::move(name));
  return static_cast<Slot>(model_.tensor_names.size()) - 1;
}

Slot NodeWriter::add(std::string_view op, Slots inputs, AttributeList attributes) {
  level_.nodes.push_back(
      {fmt::format("{}/{}", scope_, op), op, std::move(inputs), {}, std::move(attributes)});
  return add_output();
}

Slot NodeWriter::add_output() {
  const Slot slot = add_slot(level_.nodes.back().name);
  level_.spare.insert(slot);
  level_.nodes.back().outputs.push_back(slot);
  return slot;
}

bool NodeWriter::has_written(std::string_view op) const {
  return std::ranges::find(level_.nodes, op, &Model::Node::op) != level_.nodes.end();
}

Slot NodeWriter::constant(const Tensor& tensor, std::string_view role) {
  const std::vector<std::byte> bytes(tensor.data(), tensor.data() + tensor.byte_size());
  const auto [entry, is_new] = constants_.try_emplace({tensor.dtype(), tensor.shape(), bytes});
  if (is_new) {
    entry->second = add_slot(fmt::format("{}/{}", scope_, role));
    model_.initializers.push_back({entry->second, tensor});
  }
  return entry->second;
}

Slot NodeWriter::scalar(double value) {
  return constant(cast(Tensor::scalar(value), fact(0).dtype));
}

Slot NodeWriter::add_initializer(ValueId value, bool transposed) {
  const auto [entry, is_new] = level_.slots.try_emplace({value, transposed});
  if (!is_new) return entry->second;
  const Tensor& tensor = *level_.graph->constant(value);
  const DType stored = half_weights_ && suits_half(tensor) ? DType::Float16 : tensor.dtype();
  auto& [owner, slot] =
      weights_
          .try_emplace({tensor.data(), tensor.dtype(), tensor.shape(), transposed}, level_.number,
                       kOmitted)
          .first->second;
  if (owner == level_.number) {
    slot = add_slot(level_.graph->value(value).name);
    model_.initializers.push_back({slot, cast(tensor, stored), transposed});
  }
  return entry->second = convert(*this, slot, stored, tensor.dtype());
}

/// Weights and their Dequantize nodes are written on demand, since a MatMul may want them
/// otherwise.
Slot NodeWriter::slot_of(ValueId value) {
  need(13, level_.graph->fact(value).dtype == DType::BFloat16);
  if (level_.graph->constant(value) != nullptr) return add_initializer(value, false);
  if (!level_.slots.contains({value, false})) write_node(*level_.graph->producer(value));
  return level_.slots.at({value, false});
}

Slots NodeWriter::inputs() {
  Slots slots;
  for (const ValueId value : node_->inputs) slots.push_back(slot_of(value));
  return slots;
}

Slot NodeWriter::transposed_input(int index) {
  const ValueId value = node_->inputs[index];
  if (level_.graph->constant(value) != nullptr) return add_initializer(value, true);
  const std::vector<int> permutation = last_axes_swapped(fact(index).rank());
  const Node* source = level_.graph->produced_by<op::Dequantize>(value);
  if (source == nullptr || level_.graph->constant(source->inputs[0]) == nullptr) {
    return transpose(*this, input(index), permutation);
  }
  Quantization parameters = *source->as<op::Dequantize>();
  parameters.axis = permutation[parameters.axis];
  return linear_quantization(*this, "DequantizeLinear", add_initializer(source->inputs[0], true),
                             parameters);
}

void NodeWriter::write_node(const Node& node) {
  const Node* const interrupted = std::exchange(node_, &node);
  const std::string outer_scope =
      std::exchange(scope_, node.name.empty() ? op_name(node.op) : node.name);
  const size_t first_node = level_.nodes.size();
  const Slot first = std::visit([&](const auto& op) { return write_op(op, *this); }, node.op);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Slot slot = first + static_cast<Slot>(i);
    const Value& value = level_.graph->value(node.outputs[i]);
    need(13, value.fact.dtype == DType::BFloat16);
    level_.slots[{node.outputs[i], false}] = slot;
    if (!value.name.empty()) model_.tensor_names[slot] = value.name;
  }
  // The layer's name goes to the node of the same op if there is one, else to the last.
  for (size_t i = first_node; i < level_.nodes.size(); ++i) {
    if (level_.nodes[i].op == op_name(node.op) || i + 1 == level_.nodes.size()) {
      level_.nodes[i].name = scope_;
      break;
    }
  }
  node_ = interrupted;
  scope_ = outer_scope;
}

void NodeWriter::write_nodes(const std::vector<ValueId>& results) {
  const Graph& graph = *level_.graph;
  const std::vector<bool> needed = needed_values(graph, results, false);
  for (const Node& node : graph.nodes()) {
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return needed[id]; })) continue;
    if (!node.is<op::Dequantize>() || graph.constant(node.inputs[0]) == nullptr) write_node(node);
  }
  // ONNX Runtime moves a Quantize back through reshapes and transposes, and rounds an output that
  // it meets there. Behind an Identity, the output is left alone.
  if (std::ranges::none_of(graph.nodes(), &Node::is<op::Quantize>)) return;
  const std::vector<int> uses = graph.use_counts();
  for (const ValueId result : results) {
    if (uses[result] > 1) level_.spare.erase(slot_of(result));
  }
}

Slot NodeWriter::result_slot(ValueId value) {
  Slot slot = slot_of(value);
  if (!level_.spare.contains(slot)) slot = add("Identity", {slot});
  level_.spare.erase(slot);
  return slot;
}

Model::BodyId NodeWriter::add_body(const Graph& graph, const Slots& inputs,
                                   std::vector<Model::Body::Port> ports,
                                   const std::vector<ValueId>& results) {
  Level outer = std::exchange(level_, {&graph, levels_++});
  for (size_t i = 0; i < inputs.size(); ++i)
    level_.slots[{graph.inputs()[i].value, false}] = inputs[i];
  write_nodes(results);
  Model::Body body{.inputs = std::move(ports)};
  for (const ValueId result : results) {
    const Fact& fact = graph.fact(result);
    body.outputs.push_back({result_slot(result), fact.dtype, fact.shape()});
  }
  body.nodes = std::exchange(level_, std::move(outer)).nodes;
  model_.bodies.push_back(std::move(body));
  return Model::BodyId{model_.bodies.size() - 1};
}

void NodeWriter::write_output(const Port& port) {
  scope_ = port.name;
  for (const Port& input : level_.graph->inputs()) {
    if (input.name != port.name) continue;
    if (input.value == port.value) return;
    unsupported("in ONNX, an input and a different output cannot both be named '{}'", port.name);
  }
  port_names_[result_slot(port.value)] = port.name;
}

void NodeWriter::make_names_unique() {
  std::set<std::string> ports;
  std::vector<std::string*> names;
  for (const auto& [slot, name] : port_names_) ports.insert(model_.tensor_names[slot] = name);
  for (Slot slot = 0; slot < std::ssize(model_.tensor_names); ++slot) {
    if (!port_names_.contains(slot)) names.push_back(&model_.tensor_names[slot]);
  }
  make_unique(names, std::move(ports));
  names.clear();
  for (Model::Node& node : model_.nodes) names.push_back(&node.name);
  for (Model::Body& body : model_.bodies) {
    for (Model::Node& node : body.nodes) names.push_back(&node.name);
  }
  make_unique(names, {});
}

Model NodeWriter::write_graph() {
  const auto declare = [&](const Port& port) {
    const Fact& value = level_.graph->fact(port.value);
    return Model::Port{{port.name, value.dtype, value.shape()}, port.dim_names};
  };
  for (const Port& port : level_.graph->inputs()) {
    const Slot slot = add_slot(port.name);
    level_.slots[{port.value, false}] = slot;
    port_names_[slot] = port.name;
    model_.inputs.push_back(declare(port));
  }
  std::vector<ValueId> results;
  for (const Port& port : level_.graph->outputs()) results.push_back(port.value);
  write_nodes(results);
  for (const Port& port : level_.graph->outputs()) {
    write_output(port);
    model_.outputs.push_back(declare(port));
  }
  model_.nodes = std::move(level_.nodes);
  make_names_unique();
  return std::move(model_);
}

}  // namespace octavo::onnx
