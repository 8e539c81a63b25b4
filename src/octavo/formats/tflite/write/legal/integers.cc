// What other tools leave between Quantize and Dequantize, restated in integer operators. Each new
// scale holds its values exactly.
#include <cmath>

#include "octavo/formats/tflite/write/legal/rules.h"
#include "octavo/passes/query.h"

namespace octavo::tflite::writing {
namespace {

bool has_one_rising_scale(const Quantization& scales) {
  return scales.per_tensor() && scales.channels[0].scale > 0 && size_of(scales.dtype) == 1;
}

/// Dequantize(constant) that is `number`, which is not 0.
Term exactly(Term x, float number) {
  constexpr int8_t kSteps = 64;  // A power of two divides without rounding.
  return x.tensor(Tensor::scalar<int8_t>(number > 0 ? kSteps : -kSteps))
      .apply(op::Dequantize{{DType::Int8, {{std::abs(number) / kSteps, 0}}}});
}

Term rounded(Term x, const Quantization& scales) {
  return x.apply(op::Quantize{scales}).apply(op::Dequantize{scales});
}

}  // namespace

Replacement clip_real_values(Rewriter& rewriter, const Node& node) {
  const auto* scales = node.as<op::Dequantize>();
  if (scales == nullptr || !has_one_rising_scale(*scales)) return {};
  const Node* source = rewriter.graph().producer(node.inputs[0]);
  const op::Unary* clip = as_unary(source, UnaryKind::Clip);
  if (clip == nullptr) return {};
  const Term integers(rewriter, source->inputs[0]);
  const Affine steps = scales->channels[0];
  const int top = scales->dtype == DType::UInt8 ? UINT8_MAX : INT8_MAX;
  const Node* rounding = rewriter.sole_producer(integers.id());
  const bool is_just_rounded = rounding != nullptr && rounding->op == Op(op::Quantize{*scales});
  const Term x = is_just_rounded ? Term(rewriter, rounding->inputs[0]) : integers.apply(*scales);
  if (clip->alpha == -HUGE_VALF && clip->beta >= static_cast<float>(steps.zero_point) &&
      clip->beta <= static_cast<float>(top)) {
    // XNNPACK has no integer MINIMUM, but its results saturate.
    Quantization raised = *scales;
    raised.channels[0].zero_point += top - static_cast<int>(clip->beta);
    return rounded(rounded(x, raised), *scales).id();
  }
  const auto real = [&](float bound) {
    return (bound - static_cast<float>(steps.zero_point)) * steps.scale;
  };
  const Term clipped =
      integers.apply(*scales).unary(UnaryKind::Clip, real(clip->alpha), real(clip->beta));
  return rounded(clipped, *scales).id();
}

Replacement scale_hard_sigmoid(Rewriter& rewriter, const Node& node) {
  const Node* gate = node.is<op::Quantize>() ? rewriter.sole_producer(node.inputs[0]) : nullptr;
  const op::Unary* line = as_unary(gate, UnaryKind::HardSigmoid);
  if (line == nullptr || !has_one_rising_scale(*node.as<op::Quantize>())) return {};
  const Node* source = rewriter.graph().produced_by<op::Dequantize>(gate->inputs[0]);
  if (source == nullptr || !has_one_rising_scale(*source->as<op::Dequantize>())) return {};
  Quantization sloped = *source->as<op::Dequantize>();
  sloped.channels[0].scale *= line->alpha;
  if (!has_one_rising_scale(sloped) || !std::isnormal(line->beta)) return {};
  const Term x(rewriter, gate->inputs[0]);
  const Term product = rounded(x * exactly(x, line->alpha), sloped);
  return (product + exactly(x, line->beta)).unary(UnaryKind::Clip, 0, 1).apply(node.op).id();
}

}  // namespace octavo::tflite::writing
