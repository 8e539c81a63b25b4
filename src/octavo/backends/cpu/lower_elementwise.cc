// Lowers a group of elementwise nodes to one Program.
#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <numeric>

#include "octavo/backends/cpu/lowering.h"
#include "octavo/kernels/cpu/operations.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// More would not keep their blocks in the first-level cache.
constexpr size_t kMostFusedNodes = 10;

bool is_elementwise(const Node& node) {
  return node.is<op::Unary, op::Binary, op::Select, op::Cast, op::Quantize, op::Dequantize>();
}

bool is_byte(DType dtype) { return dtype == DType::UInt8 || dtype == DType::Int8; }

/// The sizes that decide how many elements there are.
Dims extents(const Graph& graph, ValueId value) {
  Dims dims = graph.fact(value).dims;
  std::erase_if(dims, [](const Dim& size) { return size.is(1); });
  return dims;
}

/// The one element of a constant, if need be dequantized.
std::optional<Tensor> scalar_constant(const Graph& graph, ValueId value) {
  const Node* dequantize = graph.produced_by<op::Dequantize>(value);
  const Tensor* tensor = graph.constant(dequantize != nullptr ? dequantize->inputs[0] : value);
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  if (dequantize == nullptr) return tensor->reshaped({});
  return reference::evaluate(dequantize->op, {tensor, 1}).front().reshaped({});
}

/// The operation that does a node's work or, for Quantize and Dequantize, its change of type.
std::optional<Operation> operation_of(const Lowering& lowering, const Node& node) {
  const DType from = lowering.graph().fact(node.inputs.back()).dtype;
  const Isa isa = lowering.isa();
  if (const auto* unary = node.as<op::Unary>()) return unary_operation(isa, *unary, from);
  if (const auto* binary = node.as<op::Binary>()) return binary_operation(isa, binary->kind, from);
  if (node.is<op::Select>()) return select_operation(isa, from);
  return cast_operation(isa, from, lowering.graph().fact(node.output()).dtype);
}

/// Nodes that are computed together. It grows backwards from its root.
class Group {
 public:
  Group(const Lowering& lowering, const Node& root) : lowering_(&lowering) { add(root); }

  /// Takes in the latest producer that `accepts` and that nothing outside the group needs. Gives
  /// whether there was one.
  template <class Accepts>
  bool grow(const Accepts& accepts) {
    const Graph& graph = lowering_->graph();
    const Dims dims = extents(graph, root().output());
    for (auto read = reads_.rbegin(); read != reads_.rend(); ++read) {
      const auto [value, count] = *read;
      const Node* node = graph.producer(value);
      if (node == nullptr || !is_elementwise(*node) || lowering_->ends_layer(value)) continue;
      // Dequantizing again costs less than reading floats. Any other work is not repeated, whether
      // for other readers or by broadcasting.
      const bool repeats = count < lowering_->uses(value) || !same(extents(graph, value), dims);
      if ((repeats && !lowering_->source(value).quantization) || !accepts(*node)) continue;
      reads_.erase(value);
      add(*node);
      return true;
    }
    return false;
  }

  const Node& root() const { return *nodes_.rbegin()->second; }
  /// By their outputs, and so in running order.
  const std::map<ValueId, const Node*>& nodes() const { return nodes_; }

  /// The 8-bit value of which the group is a function, if everything else that it reads is scalar.
  std::optional<ValueId> sole_byte_input() const {
    const Graph& graph = lowering_->graph();
    std::optional<ValueId> sole;
    for (const auto& [value, count] : reads_) {
      if (scalar_constant(graph, value)) continue;
      if (sole || !is_byte(graph.fact(value).dtype)) return std::nullopt;
      sole = value;
    }
    return sole;
  }

 private:
  void add(const Node& node) {
    nodes_[node.output()] = &node;
    for (const ValueId input : node.inputs) {
      if (!nodes_.contains(input)) ++reads_[input];
    }
  }

  const Lowering* lowering_;
  std::map<ValueId, const Node*> nodes_;
  std::map<ValueId, int> reads_;  // How often the nodes read each value from outside.
};

Step make_step(const Lowering& lowering, std::string name, Program program,
               std::vector<ValueId> inputs) {
  const auto kernel = [isa = lowering.isa(),
                       program = std::move(program)](const Operands& operands) {
    const Fact& output = operands.outputs[0];
    Launch launch;
    std::vector<Shape> shapes;
    for (const Fact& input : operands.inputs) {
      const bool alike = element_count(input.shape()) == element_count(output.shape()) &&
                         size_of(input.dtype) == size_of(output.dtype);
      if (alike && !input.constant && !launch.may_overwrite) {
        launch.may_overwrite = static_cast<int>(shapes.size());
      }
      shapes.push_back(input.shape());
    }
    ProgramLoop loop(isa, program, shapes, output.shape());
    launch.scratch_bytes = loop.scratch_bytes(operands.threads);
    launch.run = [loop = std::move(loop)](const Call& call) {
      loop.run(call.inputs, call.outputs[0], call.scratch, call.pool);
    };
    return launch;
  };
  return {std::move(name), std::move(inputs), kernel};
}

/// The group's result for each byte that its input may hold.
ByteTable tabulate(const Graph& graph, const Group& group, ValueId input) {
  ByteTable table;
  std::iota(table.begin(), table.end(), 0);
  std::map<ValueId, Tensor> values;
  values[input] = Tensor::borrow(graph.fact(input).dtype, {table.size()}, table.data()).clone();
  for (const auto& [output, node] : group.nodes()) {
    std::vector<Tensor> arguments;
    for (const ValueId value : node->inputs) {
      const std::optional<Tensor> scalar = scalar_constant(graph, value);
      arguments.push_back(scalar ? *scalar : values.at(value));
    }
    values[output] = reference::evaluate(node->op, arguments).front();
  }
  std::memcpy(table.data(), values.at(group.root().output()).data(), table.size());
  return table;
}

/// Whether a node can be evaluated on every byte in one vector, without failing on any.
bool can_tabulate(const Graph& graph, const Node& node) {
  if (const auto* quantize = node.as<op::Quantize>()) return quantize->per_tensor();
  if (const auto* dequantize = node.as<op::Dequantize>()) return dequantize->per_tensor();
  const auto is_scalar = [&](ValueId value) { return scalar_constant(graph, value).has_value(); };
  if (std::ranges::all_of(node.inputs, is_scalar)) return false;
  return !node.is<op::Binary>() || is_float(graph.fact(node.inputs[0]).dtype);
}

/// The longest chain that maps one 8-bit tensor to another, as a table.
std::optional<Step> lower_table(const Lowering& lowering, const Node& root) {
  const Graph& graph = lowering.graph();
  const auto accepts = [&](const Node& node) {
    return !scalar_constant(graph, node.output()) && can_tabulate(graph, node);
  };
  if (size_of(graph.fact(root.output()).dtype) != 1 || !accepts(root)) return std::nullopt;
  std::optional<Group> longest;
  std::optional<ValueId> input;
  Group group(lowering, root);
  do {
    if (const std::optional<ValueId> sole = group.sole_byte_input()) {
      longest = group;
      input = sole;
    }
  } while (group.nodes().size() < 4 * kMostFusedNodes && group.grow(accepts));
  if (!longest || !input) return std::nullopt;
  Program program;
  program.apply(table_operation(lowering.isa(), tabulate(graph, *longest, *input)),
                {program.input(DType::UInt8)});
  return make_step(lowering, "table", std::move(program), {*input});
}

/// Quantize([Clip](Add, Sub or Mul of two dequantized tensors)), in one pass.
std::optional<Step> lower_byte_pair(const Lowering& lowering, const Node& root) {
  const Sink sink = lowering.sink(root);
  if (!sink.quantization) return std::nullopt;
  BytePair pair = {.result = *sink.quantization};
  const Node* node = sink.node;
  if (const auto* clip = node->as<op::Unary>(); clip != nullptr && clip->kind == UnaryKind::Clip) {
    pair.low = clip->alpha;
    pair.high = clip->beta;
    node = lowering.fusable_producer(node->inputs[0]);
  }
  if (node == nullptr || !node->is<op::Binary>()) return std::nullopt;
  const Source a = lowering.source(node->inputs[0]);
  const Source b = lowering.source(node->inputs[1]);
  if (!a.quantization || !b.quantization || lowering.ends_layer(node->output()))
    return std::nullopt;
  pair.a = *a.quantization;
  pair.b = *b.quantization;
  const auto operation = byte_pair_operation(lowering.isa(), node->as<op::Binary>()->kind, pair);
  if (!operation) return std::nullopt;
  Program program;
  program.apply(*operation, {program.input(DType::UInt8), program.input(DType::UInt8)});
  Step step = make_step(lowering, "elementwise uint8", std::move(program), {a.value, b.value});
  step.principal = node;
  return step;
}

/// Translates nodes, in running order, into terms of a Program.
class ProgramWriter {
 public:
  explicit ProgramWriter(const Lowering& lowering) : lowering_(lowering), isa_(lowering.isa()) {}

  void write(const Node& node) { terms_[node.output()] = translate(node); }

  Step finish() { return make_step(lowering_, "elementwise", program_, inputs_); }

 private:
  int term(ValueId value) {
    if (!terms_.contains(value)) {
      terms_[value] = program_.input(lowering_.graph().fact(value).dtype);
      inputs_.push_back(value);
    }
    return terms_[value];
  }

  int apply(const std::optional<Operation>& operation, std::vector<int> arguments) {
    if (!operation) internal_error("an elementwise operation is missing");
    return program_.apply(*operation, std::move(arguments));
  }
  int apply(UnaryKind kind, int x) {
    return apply(unary_operation(isa_, {kind}, DType::Float32), {x});
  }
  int apply(BinaryKind kind, int a, int b) {
    return apply(binary_operation(isa_, kind, DType::Float32), {a, b});
  }

  /// One field of each channel's Affine, shaped to broadcast with the node's output.
  template <class Field>
  int parameters(const Node& node, const Quantization& quantization, Field field) {
    std::vector<float> values;
    values.reserve(quantization.channels.size());
    for (const Affine& affine : quantization.channels) {
      values.push_back(static_cast<float>(affine.*field));
    }
    Shape shape(lowering_.graph().fact(node.output()).rank(), 1);
    if (!quantization.per_tensor()) shape[quantization.axis] = std::ssize(values);
    return program_.constant(Tensor::of(shape, values));
  }

  static bool is_plain_uint8(const Quantization& quantization) {
    return quantization.per_tensor() && quantization.dtype == DType::UInt8;
  }

  int quantize(const Node& node, const Quantization& to, int x) {
    if (is_plain_uint8(to)) return apply(quantize_operation(isa_, to.channel(0)), {x});
    // NaN becomes the lowest integer, where a Cast would make it 0.
    const int lowest = program_.constant(Tensor::scalar(-std::numeric_limits<float>::infinity()));
    x = apply(select_operation(isa_, DType::Float32),
              {apply(BinaryKind::Less, lowest, x), x, lowest});
    x = apply(UnaryKind::Round, apply(BinaryKind::Div, x, parameters(node, to, &Affine::scale)));
    x = apply(BinaryKind::Add, x, parameters(node, to, &Affine::zero_point));
    return apply(operation_of(lowering_, node), {x});
  }

  int dequantize(const Node& node, const Quantization& from, int x) {
    if (is_plain_uint8(from)) return apply(dequantize_operation(isa_, from.channel(0)), {x});
    x = apply(operation_of(lowering_, node), {x});
    x = apply(BinaryKind::Sub, x, parameters(node, from, &Affine::zero_point));
    return apply(BinaryKind::Mul, x, parameters(node, from, &Affine::scale));
  }

  /// Pow with one of the usual constant exponents, as plain arithmetic.
  std::optional<int> simple_power(const Node& node, int x) {
    const auto* binary = node.as<op::Binary>();
    if (binary == nullptr || binary->kind != BinaryKind::Pow) return std::nullopt;
    const std::optional<Tensor> constant = scalar_constant(lowering_.graph(), node.inputs[1]);
    const float exponent = constant ? constant->values<float>()[0] : 0;
    if (exponent == 0.5F) return apply(UnaryKind::Sqrt, x);
    if (exponent == -1) return apply(UnaryKind::Reciprocal, x);
    if (exponent != 2 && exponent != 3) return std::nullopt;
    const int square = apply(BinaryKind::Mul, x, x);
    return exponent == 2 ? square : apply(BinaryKind::Mul, square, x);
  }

  int translate(const Node& node) {
    const int x = term(node.inputs[0]);
    if (const auto* to = node.as<op::Quantize>()) return quantize(node, *to, x);
    if (const auto* from = node.as<op::Dequantize>()) return dequantize(node, *from, x);
    if (const std::optional<int> power = simple_power(node, x)) return *power;
    std::vector<int> arguments;
    arguments.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) arguments.push_back(term(input));
    return apply(operation_of(lowering_, node), std::move(arguments));
  }

  const Lowering& lowering_;
  Isa isa_;
  Program program_;
  std::vector<ValueId> inputs_;
  std::map<ValueId, int> terms_;
};

std::optional<Step> lower_program(const Lowering& lowering, const Node& root) {
  if (!operation_of(lowering, root)) return std::nullopt;
  // A Quantize is better left to the step that feeds it.
  const auto accepts = [&](const Node& node) {
    return !node.is<op::Quantize>() && operation_of(lowering, node).has_value();
  };
  Group group(lowering, root);
  while (group.nodes().size() < kMostFusedNodes && group.grow(accepts)) {
  }
  ProgramWriter writer(lowering);
  for (const auto& [output, node] : group.nodes()) writer.write(*node);
  Step step = writer.finish();
  step.principal = lowering.sink(root).node;
  return step;
}

}  // namespace

std::optional<Step> lower_elementwise(const Lowering& lowering, const Node& root) {
  if (!is_elementwise(root)) return std::nullopt;
  if (std::optional<Step> table = lower_table(lowering, root)) return table;
  if (std::optional<Step> pair = lower_byte_pair(lowering, root)) return pair;
  return lower_program(lowering, root);
}

}  // namespace octavo::cpu
