#include "octavo/passes/signedness.h"

#include <algorithm>

#include "octavo/passes/builder.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/passes.h"

namespace octavo {
namespace {

constexpr int32_t kOffset = 128;

/// How a computed value changes between int8 and uint8.
enum class Change : uint8_t { FlipTopBit, Requantize };

/// Keeps a uint8 twin, 128 higher, of each int8 value that comes from a Quantize. Whatever still
/// needs the int8 value gets it back from the twin.
class Raiser {
 public:
  Raiser(const Graph& source, Change change)
      : source_(source),
        change_(change),
        copier_(source),
        readers_(source.consumers()),
        twins_(source.values().size()) {}

  bool has_work() const {
    return std::ranges::any_of(source_.nodes(), [&](const Node& node) {
      return writes_signed(node) || reads_signed(node);
    });
  }

  Graph run() {
    for (const Node& node : source_.nodes()) {
      copier_.set_scope(node.name);
      visit(node);
    }
    return copier_.finish();
  }

 private:
  struct Twin {
    ValueId value = 0;
    /// Of the int8 value, with one channel. Any that turn each integer into itself would do.
    Quantization parameters;
  };

  static bool writes_signed(const Node& node) {
    return node.is<op::Quantize>() && node.as<op::Quantize>()->dtype == DType::Int8;
  }

  bool reads_signed(const Node& node) const {
    const auto* dequantize = node.as<op::Dequantize>();
    return dequantize != nullptr && dequantize->dtype == DType::Int8 && !is_weight(node);
  }

  void visit(const Node& node) {
    const std::vector<int> operands = moved_operands(node);
    const auto raised = std::ranges::find_if(
        operands, [&](int operand) { return twins_[node.inputs[operand]].has_value(); });
    if (writes_signed(node)) {
      const auto& quantize = std::get<op::Quantize>(node.op);
      add_twin(node, op::Quantize{as_unsigned(quantize)}, copier_.mapped_inputs(node), quantize);
    } else if (reads_signed(node)) {
      const auto& dequantize = std::get<op::Dequantize>(node.op);
      copier_.copy(node, op::Dequantize{as_unsigned(dequantize)},
                   {twin_of(node.inputs[0], dequantize)});
    } else if (node.is<op::ShapeOf>() && twins_[node.inputs[0]]) {
      copier_.copy(node, node.op, {twin_of(node.inputs[0], {})});
    } else if (raised != operands.end()) {
      const Quantization parameters = twins_[node.inputs[*raised]].value_or(Twin()).parameters;
      std::vector<ValueId> inputs = copier_.mapped_inputs(node);
      for (const int operand : operands)
        inputs[operand] = twin_of(node.inputs[operand], parameters);
      add_twin(node, node.op, inputs, parameters);
    } else {
      copier_.copy(node);
    }
  }

  /// A constant that only meets activations element by element needs their type.
  bool is_weight(const Node& dequantize) const {
    const auto is_binary = [&](NodeId reader) { return source_.nodes()[reader].is<op::Binary>(); };
    return source_.constant(dequantize.inputs[0]) != nullptr &&
           (!dequantize.as<op::Dequantize>()->per_tensor() ||
            !std::ranges::all_of(readers_[dequantize.output()], is_binary));
  }

  static Quantization first_channel(const Quantization& parameters) {
    return {DType::Int8, {parameters.channels[0]}};
  }

  ValueId flip_top_bit(ValueId bytes) {
    return copier_.binary(BinaryKind::Xor, bytes, copier_.scalar(kOffset, DType::UInt8));
  }

  ValueId raise(ValueId x, const Quantization& parameters) {
    if (const Tensor* integers = copier_.graph().constant(x)) {
      return copier_.constant(as_unsigned(*integers), copier_.graph().value(x).name);
    }
    if (change_ == Change::FlipTopBit) return flip_top_bit(copier_.cast(x, DType::UInt8));
    return copier_.add(op::Quantize{as_unsigned(parameters)},
                       {copier_.add(op::Dequantize{parameters}, {x})});
  }

  ValueId twin_of(ValueId old_value, const Quantization& parameters) {
    std::optional<Twin>& twin = twins_[old_value];
    if (!twin) {
      const Quantization single = first_channel(parameters);
      twin = {raise(copier_.mapped(old_value), single), single};
    }
    return twin->value;
  }

  void add_twin(const Node& node, const Op& op, const std::vector<ValueId>& inputs,
                const Quantization& parameters) {
    copier_.copy(node, op, inputs);
    const Twin twin{copier_.mapped(node.output()), first_channel(parameters)};
    twins_[node.output()] = twin;
    if (change_ == Change::FlipTopBit) {
      copier_.copy(node, op::Cast{DType::Int8}, {flip_top_bit(twin.value)});
    } else {
      copier_.copy(node, op::Quantize{twin.parameters},
                   {copier_.add(op::Dequantize{as_unsigned(twin.parameters)}, {twin.value})});
    }
  }

  const Graph& source_;
  Change change_;
  GraphCopier copier_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<std::optional<Twin>> twins_;
};

}  // namespace

Quantization as_unsigned(Quantization int8_parameters) {
  int8_parameters.dtype = DType::UInt8;
  for (Affine& channel : int8_parameters.channels) channel.zero_point += kOffset;
  return int8_parameters;
}

Tensor as_unsigned(const Tensor& int8_integers) {
  Tensor result(DType::UInt8, int8_integers.shape());
  std::ranges::transform(int8_integers.values<int8_t>(), result.values<uint8_t>().begin(),
                         [](int8_t integer) { return static_cast<uint8_t>(integer + kOffset); });
  return result;
}

Graph make_activations_unsigned(Graph graph) {
  Raiser raiser(graph, Change::FlipTopBit);
  return raiser.has_work() ? raiser.run() : std::move(graph);
}

Graph make_activations_unsigned_by_quantizing(const Graph& graph) {
  return Raiser(graph, Change::Requantize).run();
}

}  // namespace octavo
