#include "octavo/formats/tflite/write/lower/lower.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "octavo/formats/tflite/write/legal/legal.h"
#include "octavo/formats/tflite/write/lower/attempt.h"
#include "octavo/formats/tflite/write/lower/control.h"
#include "octavo/ir/nesting.h"
#include "octavo/passes/axes.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

SoleUsers sole_users(const Graph& graph) {
  SoleUsers users(graph.values().size());
  std::vector<int> counts(users.size());
  for (const Node& node : graph.nodes()) {
    if (node.is<op::ShapeOf, op::Probe>()) continue;
    for (const ValueId input : node.inputs) {
      if (std::exchange(users[input], &node) != &node) ++counts[input];
    }
  }
  for (const Port& port : graph.outputs()) counts[port.value] = 0;
  for (size_t value = 0; value < users.size(); ++value) {
    if (counts[value] != 1) users[value] = nullptr;
  }
  return users;
}

bool is_quantized_activation(const Graph& graph, ValueId value) {
  return graph.produced_by<op::Dequantize>(value) != nullptr &&
         !is_quantized_constant(graph, value);
}

constexpr std::string_view kEmpty = "LiteRT's kernels fail on tensors that are always empty";

bool is_empty(const Fact& fact) { return std::ranges::count(fact.shape(), 0) > 0; }

/// Whether a result may need more bits than the inputs.
bool can_grow(const Node& node) {
  if (const auto* binary = node.as<op::Binary>()) {
    const auto kinds = {BinaryKind::Add, BinaryKind::Sub, BinaryKind::Mul, BinaryKind::Pow,
                        BinaryKind::Prelu};
    return std::ranges::count(kinds, binary->kind) > 0;
  }
  return node.is<op::Reduce, op::CumSum, op::ScatterNd>() && moved_operands(node).empty();
}

/// Drops what no output needs, such as sizes that were computed for an operator that has them
/// fixed.
void drop_unused(Subgraph& subgraph) {
  std::vector<bool> used(subgraph.tensors.size());
  const auto use = [&](const Slots& slots) {
    for (const Slot slot : slots) used[slot] = true;
  };
  use(subgraph.inputs);
  use(subgraph.outputs);
  std::vector<Operation> operations;
  for (Operation& operation : std::views::reverse(subgraph.operations)) {
    if (std::ranges::none_of(operation.outputs, [&](Slot slot) { return used[slot]; })) continue;
    use(operation.inputs);
    use(operation.outputs);
    operations.push_back(std::move(operation));
  }
  std::ranges::reverse(operations);
  std::vector<TensorDef> tensors;
  Slots moved;
  for (size_t slot = 0; slot < used.size(); ++slot) {
    moved.push_back(static_cast<Slot>(tensors.size()));
    if (used[slot]) tensors.push_back(std::move(subgraph.tensors[slot]));
  }
  for (Operation& operation : operations) {
    operation.inputs = permuted(moved, operation.inputs);
    operation.outputs = permuted(moved, operation.outputs);
  }
  subgraph = {subgraph.key, std::move(tensors), std::move(operations),
              permuted(moved, subgraph.inputs), permuted(moved, subgraph.outputs)};
}

/// Ports keep their names. Other tensors that have one twice get a number.
void make_names_unique(Subgraph& subgraph) {
  std::set<Slot> ports(subgraph.inputs.begin(), subgraph.inputs.end());
  ports.insert(subgraph.outputs.begin(), subgraph.outputs.end());
  std::map<std::string, int> taken;
  for (const Slot port : ports) taken[subgraph.tensors[port].name] = 1;
  for (Slot slot = 0; slot < std::ssize(subgraph.tensors); ++slot) {
    if (ports.contains(slot)) continue;
    std::string& name = subgraph.tensors[slot].name;
    const std::string base = name.empty() ? "tensor" : name;
    for (name = base; !taken.emplace(name, 1).second;) {
      name = fmt::format("{}_{}", base, ++taken[base]);
    }
  }
}

/// What the subgraphs of one signature share.
struct Job {
  WriteOptions options;
  /// Whether any activation has a scale.
  bool is_static = false;
  std::string refusals;
};

class Lowering {
 public:
  Lowering(const Graph& graph, const Call& call, Job& job)
      : graph_(graph),
        call_(call),
        job_(job),
        values_(graph, call, job.options.half_weights),
        users_(sole_users(graph)) {
    const auto is_unsigned = [&](const Node& node) { return needs_unsigned_kernel(graph, node); };
    if (job_.is_static && std::ranges::any_of(graph.nodes(), is_unsigned)) byte_ = DType::UInt8;
  }

  Subgraph run() {
    for (const Port& port : graph_.inputs()) add_input(port);
    for (const Node& node : graph_.nodes()) {
      if (!node.is<op::Dequantize, op::Probe>() && !values_.home(node.output())) add_node(node);
    }
    if (!job_.refusals.empty()) return {};
    for (const Port& port : graph_.outputs()) add_output(port);
    drop_unused(values_.subgraph());
    make_names_unique(values_.subgraph());
    return std::move(values_.subgraph());
  }

 private:
  void refuse(std::string_view what, std::string_view reason) {
    job_.refusals += fmt::format("\n  {}: {}", what, reason);
  }

  void add_input(const Port& port) {
    Form form = values_.form_of(port.value);
    if (!element_type(form.dtype)) {
      refuse("input '" + port.name + "'", "TFLite has no " + to_string(form.dtype) + " tensors");
    }
    form.scales = values_.later_scales(port.value);
    if (!form.scales && call_.is_called) {
      form.scales = call_.inputs[values_.subgraph().inputs.size()].form.scales;
    }
    values_.set_home(port.value,
                     values_.subgraph().inputs.emplace_back(values_.add_tensor({port.name, form})));
  }

  void add_output(const Port& port) {
    const bool is_fixed = graph_.constant(port.value) != nullptr;
    if (is_empty(graph_.fact(port.value)) && !(call_.is_called && is_fixed)) {
      return refuse("output '" + port.name + "'", kEmpty);
    }
    values_.set_scope(port.name);
    Subgraph& subgraph = values_.subgraph();
    Slot slot = values_.exact(port.value);
    // WHILE does not copy what its body passes on in the same place.
    if (call_.is_iteration && slot == subgraph.inputs[subgraph.outputs.size()]) {
      return subgraph.outputs.push_back(slot);
    }
    // XNNPACK takes a DEQUANTIZE of a constant for itself, and never writes its result.
    if (is_stored(graph_, port.value) || subgraph.tensors[slot].contents ||
        std::ranges::count(subgraph.inputs, slot) > 0 ||
        std::ranges::count(subgraph.outputs, slot) > 0) {
      slot = values_.reshape_like(slot, slot);
    }
    subgraph.tensors[slot].name = port.name;
    subgraph.outputs.push_back(slot);
  }

  /// The scales of the elements that a node moves, if they have any.
  std::optional<Quantization> moved_scales(const Node& node) const {
    for (const int operand : passed_operands(node)) {
      const std::optional<Slot>& home = values_.home(node.inputs[operand]);
      if (home && values_.form(*home).scales) return values_.form(*home).scales;
    }
    return values_.later_scales(node.output());
  }

  std::vector<Mode> float_modes(const Node& node) const {
    std::vector<Mode> modes;
    // A constant can stand where an activation would: a mask's ones, or an RNN's first state.
    const auto quantized = std::ranges::find_if(node.inputs, [&](ValueId input) {
      const bool is_data =
          node.is<op::Select>() || (node.is<op::MatMul>() && input == node.inputs[0]);
      return is_quantized_activation(graph_, input) ||
             (job_.is_static && is_data && is_quantized_constant(graph_, input));
    });
    if (quantized != node.inputs.end() &&
        node.is<op::Unary, op::Binary, op::Select, op::Conv, op::ConvTranspose, op::Pool,
                op::Resize, op::MatMul, op::Reduce, op::Softmax, op::GatherNd>()) {
      const bool is_wide = graph_.producer(*quantized)->as<op::Dequantize>()->dtype == DType::Int16;
      modes.push_back({is_wide ? DType::Int16 : byte_, true});
      if (modes.back().dtype == DType::UInt8) modes.push_back({DType::Int8, true});
    }
    // Among static scales, a hybrid kernel would add rounding that the source did not have.
    modes.push_back({.dtype = DType::Float32, .is_hybrid = !job_.is_static});
    return modes;
  }

  /// The ways to compute a node, the best first.
  std::vector<Mode> modes_for(const Node& node) const {
    if (node.is<op::Quantize>()) return {{byte_}};
    const DType dtype = data_type(graph_, node);
    if (dtype == DType::Float32) return float_modes(node);
    if (dtype == DType::Int64 && (!can_grow(node) || values_.is_made_of_sizes(node.output()))) {
      return {{DType::Int32}, {dtype}};
    }
    if (dtype == DType::UInt32) return {{DType::Int64}};
    if (is_float(dtype) || size_of(dtype) > 2) return {{dtype}};
    if (moved_operands(node).empty()) {
      // Arithmetic kernels take 8 and 16 bits to be quantized.
      return {{dtype == DType::Bool ? dtype : DType::Int32}, {DType::Int32}};
    }
    Mode native{dtype};
    if (const std::optional<Quantization> scales = moved_scales(node)) {
      native.dtype = size_of(dtype) == 1 ? byte_ : dtype;
      native.scales = retyped(*scales, native.dtype);
    }
    return {native, {DType::Int32}, {DType::Float32}};
  }

  void add_node(const Node& node) {
    values_.set_scope(node.name);
    try {
      if (node.is<op::If, op::Loop>()) {
        lower_control_flow(values_, node, [&](const Graph& body, const Call& call) {
          return Lowering(legalize(body), call, job_).run();
        });
      } else if (writes_own_row(values_, node)) {
        lower_row_write(values_, node);
      } else {
        try_each_mode(node);
      }
    } catch (const UnsupportedError& error) {
      refuse(describe(node), error.what());
      for (const ValueId output : node.outputs) {
        values_.set_home(output, values_.add_tensor({"", values_.form_of(output)}));
      }
    }
  }

  /// Throws why the last mode failed, if they all do.
  void try_each_mode(const Node& node) {
    const Emitter::Mark mark = values_.mark();
    std::string reason(kEmpty);
    const bool has_work = node.is<op::ShapeOf>() || (!is_empty(graph_.fact(node.inputs[0])) &&
                                                     !is_empty(graph_.fact(node.output())));
    for (const Mode& mode : has_work ? modes_for(node) : std::vector<Mode>()) {
      try {
        Attempt attempt(values_, users_, node, mode);
        const Slot slot =
            std::visit([&](const auto& op) { return lower_op(op, attempt); }, node.op);
        settle(attempt, slot, mark);
        return;
      } catch (const UnsupportedError& error) {
        reason = error.what();
        values_.undo(mark);
      }
    }
    throw UnsupportedError(reason);
  }

  void settle(const Attempt& attempt, Slot slot, const Emitter::Mark& mark) {
    const ValueId result = attempt.covered().back()->output();
    const DType dtype = graph_.fact(result).dtype;
    if (!values_.form(slot).scales && dtype != DType::Int64) {
      std::optional<Quantization> scales = moved_scales(attempt.node());
      if (scales) scales = retyped(*scales, dtype);
      slot = values_.cast(slot, dtype, scales);
    }
    if (slot >= mark.tensors) values_.subgraph().tensors[slot].name = graph_.value(result).name;
    // Only ShapeOf reads the values before the last, and they all have one shape.
    for (const Node* node : attempt.covered()) values_.set_home(node->output(), slot);
  }

  const Graph& graph_;
  const Call& call_;
  Job& job_;
  Values values_;
  SoleUsers users_;
  /// The type that 8-bit activations are kept in.
  DType byte_ = DType::Int8;
};

}  // namespace

Subgraph lower(const Graph& graph, const WriteOptions& options) {
  Job job{options};
  for_each_node(graph, [&](const Graph& holder, const Node& node) {
    job.is_static |= node.is<op::Quantize>() ||
                     (&holder == &graph && node.is<op::Dequantize>() &&
                      std::ranges::count(graph.inputs(), node.inputs[0], &Port::value) > 0);
  });
  Subgraph subgraph = Lowering(legalize(graph), {}, job).run();
  if (!job.refusals.empty()) {
    unsupported("the model has parts that TFLite cannot run; replace them, or write ONNX:{}",
                job.refusals);
  }
  return subgraph;
}

}  // namespace octavo::tflite::writing
