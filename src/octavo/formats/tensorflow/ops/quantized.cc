// Ops that simulate quantization in training.
#include <algorithm>

#include "octavo/formats/common/recipes/fake_quant.h"
#include "octavo/formats/tensorflow/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

using recipes::TrainedRange;

std::vector<float> constant_ends(Term ends) {
  if (ends.constant() == nullptr) {
    unsupported("its range is computed as the model runs; export the model for inference");
  }
  return to_vector<float>(*ends.constant());
}

/// The range from its attributes where it has no inputs for it.
TrainedRange trained_range(NodeReader& node) {
  TrainedRange range{.axis = node.integer("axis", -1),
                     .bits = node.integer("num_bits", 8),
                     .narrow = node.flag("narrow_range")};
  if (node.inputs().size() > 1) {
    range.min = constant_ends(node.input(1));
    range.max = constant_ends(node.input(2));
  } else {
    range.min = {node.real("min", -6)};
    range.max = {node.real("max", 6)};
  }
  return range;
}

Terms fake_quant(NodeReader& node) {
  return {recipes::fake_quant(node.input(0), trained_range(node))};
}

/// The least or greatest value of `x`, or of each index along `axis` unless that is -1.
std::vector<float> measured_ends(Term x, int64_t axis, op::Reduce::Kind kind) {
  if (x.constant() == nullptr) {
    unsupported("it measures its range as the model runs; export the model with range_given=True");
  }
  std::vector<int> others = axis_range(0, x.rank());
  if (axis != -1) std::erase(others, resolve_axis(axis, x.rank()));
  return constant_ends(x.reduce(kind, others));
}

Term quantized_and_dequantized(NodeReader& node, TrainedRange range, bool range_given) {
  const Term x = node.input(0);
  const bool is_signed = node.flag("signed_input", true);
  if (!range_given) {
    range.min = measured_ends(x, range.axis, op::Reduce::Kind::Min);
    range.max = measured_ends(x, range.axis, op::Reduce::Kind::Max);
    if (!is_signed && std::ranges::any_of(range.min, [](float end) { return end < 0; })) {
      unsupported("it leaves negative values outside its unsigned range; set signed_input=True");
    }
  }
  const std::string_view mode = node.text("round_mode", "HALF_TO_EVEN");
  if (mode != "HALF_TO_EVEN" && mode != "HALF_UP") {
    unsupported("round_mode={} is not supported", mode);
  }
  return recipes::quantize_and_dequantize(x, range, is_signed, mode == "HALF_TO_EVEN");
}

Terms quantize_and_dequantize(NodeReader& node) {
  return {quantized_and_dequantized(node, trained_range(node), node.flag("range_given"))};
}

Terms quantize_and_dequantize_v3(NodeReader& node) {
  TrainedRange range = trained_range(node);
  range.bits = recipes::constant_int(node.input(3), "num_bits");
  return {quantized_and_dequantized(node, range, node.flag("range_given", true))};
}

}  // namespace

OpTable quantized_ops() {
  return {
      {"FakeQuantWithMinMaxArgs", fake_quant},
      {"FakeQuantWithMinMaxVars", fake_quant},
      {"FakeQuantWithMinMaxVarsPerChannel", fake_quant},
      {"QuantizeAndDequantizeV2", quantize_and_dequantize},
      {"QuantizeAndDequantizeV3", quantize_and_dequantize_v3},
      {"QuantizeAndDequantizeV4", quantize_and_dequantize},
  };
}

}  // namespace octavo::tensorflow
