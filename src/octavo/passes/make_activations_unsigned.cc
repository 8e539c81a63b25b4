#include <algorithm>

#include "octavo/passes/builder.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/passes.h"

namespace octavo {
namespace {

constexpr int32_t kOffset = 128;

Quantization raised(Quantization quantization) {
  quantization.dtype = DType::UInt8;
  for (Affine& channel : quantization.channels) channel.zero_point += kOffset;
  return quantization;
}

/// Keeps a uint8 twin, 128 higher, of each int8 value that comes from a Quantize. Whatever still
/// needs the int8 value gets it back from the twin.
class Raiser {
 public:
  explicit Raiser(const Graph& source)
      : source_(source), copier_(source), twins_(source.values().size()) {}

  Graph run() {
    for (const Node& node : source_.nodes()) {
      copier_.set_scope(node.name);
      visit(node);
    }
    return copier_.finish();
  }

 private:
  void visit(const Node& node) {
    const auto* quantize = node.as<op::Quantize>();
    const auto* dequantize = node.as<op::Dequantize>();
    const std::vector<int> operands = moved_operands(node);
    const auto has_twin = [&](int operand) { return twins_[node.inputs[operand]].has_value(); };
    if (quantize != nullptr && quantize->dtype == DType::Int8) {
      add_twin(node, op::Quantize{raised(*quantize)}, copier_.mapped_inputs(node));
    } else if (dequantize != nullptr && dequantize->dtype == DType::Int8 &&
               source_.constant(node.inputs[0]) == nullptr) {
      copier_.copy(node, op::Dequantize{raised(*dequantize)}, {twin_of(node.inputs[0])});
    } else if (node.is<op::ShapeOf>() && has_twin(0)) {
      copier_.copy(node, node.op, {twin_of(node.inputs[0])});
    } else if (std::ranges::any_of(operands, has_twin)) {
      std::vector<ValueId> inputs = copier_.mapped_inputs(node);
      for (const int operand : operands) inputs[operand] = twin_of(node.inputs[operand]);
      add_twin(node, node.op, inputs);
    } else {
      copier_.copy(node);
    }
  }

  ValueId flip_top_bit(ValueId bytes) {
    return copier_.binary(BinaryKind::Xor, bytes, copier_.scalar(kOffset, DType::UInt8));
  }

  ValueId twin_of(ValueId old_value) {
    std::optional<ValueId>& twin = twins_[old_value];
    if (!twin) twin = flip_top_bit(copier_.cast(copier_.mapped(old_value), DType::UInt8));
    return *twin;
  }

  void add_twin(const Node& node, const Op& op, const std::vector<ValueId>& inputs) {
    copier_.copy(node, op, inputs);
    const ValueId twin = copier_.mapped(node.output());
    twins_[node.output()] = twin;
    copier_.copy(node, op::Cast{DType::Int8}, {flip_top_bit(twin)});
  }

  const Graph& source_;
  GraphCopier copier_;
  std::vector<std::optional<ValueId>> twins_;
};

}  // namespace

Graph make_activations_unsigned(const Graph& graph) { return Raiser(graph).run(); }

}  // namespace octavo
