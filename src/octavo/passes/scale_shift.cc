#include "octavo/passes/scale_shift.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "octavo/reference/reference.h"

namespace octavo {
namespace {

Tensor compute(BinaryKind kind, const Tensor& a, const Tensor& b) {
  return reference::evaluate(op::Binary{kind}, std::array{a, b}).front();
}

bool is_finite(const std::optional<Tensor>& tensor) {
  return !tensor || std::ranges::all_of(tensor->values<float>(),
                                        [](float value) { return std::isfinite(value); });
}

bool is_normal(const Tensor& tensor) {
  return std::ranges::all_of(tensor.values<float>(),
                             [](float value) { return std::isnormal(value); });
}

float largest_magnitude(const Tensor& tensor) {
  float largest = 0;
  for (const float value : tensor.values<float>()) largest = std::max(largest, std::abs(value));
  return largest;
}

/// Whether `later` would lose its precision in a sum with `earlier`, which may have been about to
/// cancel: in (p - 1) + epsilon, or in (1 - mask) * -1e9 + bias.
bool swamps(const Tensor& earlier, const Tensor& later) {
  constexpr float kLargestRatio = 256;
  return largest_magnitude(earlier) > kLargestRatio * largest_magnitude(later);
}

/// Whether broadcasting the two gives no more elements than the larger has.
bool are_nested(const std::optional<Tensor>& a, const std::optional<Tensor>& b) {
  if (!a || !b) return true;
  const Shape& small = (a->size() < b->size() ? a : b)->shape();
  const Shape& large = (a->size() < b->size() ? b : a)->shape();
  for (size_t i = 1; i <= small.size(); ++i) {
    const int64_t size = small[small.size() - i];
    if (size != 1 && (i > large.size() || size != large[large.size() - i])) return false;
  }
  return true;
}

}  // namespace

std::optional<ScaleShift> ScaleShift::of(const Graph& graph, const Node* node) {
  if (node == nullptr || !node->is<op::Binary>()) return {};
  const bool constant_first = graph.constant(node->inputs[1]) == nullptr;
  const Tensor* constant = graph.constant(node->inputs[constant_first ? 0 : 1]);
  if (constant == nullptr || constant->dtype() != DType::Float32) return {};

  ScaleShift result{node->inputs[constant_first ? 1 : 0]};
  const BinaryKind kind = node->as<op::Binary>()->kind;
  if (kind == BinaryKind::Add) {
    result.shift = *constant;
  } else if (kind == BinaryKind::Mul) {
    result.scale = *constant;
  } else if (kind == BinaryKind::Sub && constant_first) {
    result.scale = Tensor::scalar(-1.0F);
    result.shift = *constant;
  } else if (kind == BinaryKind::Sub) {
    result.shift = compute(kind, Tensor::scalar(0.0F), *constant);
  } else if (kind == BinaryKind::Div && !constant_first) {
    result.scale = compute(kind, Tensor::scalar(1.0F), *constant);
  } else {
    return {};
  }
  if (!is_finite(result.scale) || !is_finite(result.shift)) return {};
  return result;
}

std::optional<ScaleShift> ScaleShift::then(const ScaleShift& next) const {
  if (!are_nested(scale, next.scale) || !are_nested(shift, next.scale)) return {};
  ScaleShift result = *this;
  if (next.scale) {
    result.scale = scale ? compute(BinaryKind::Mul, *scale, *next.scale) : next.scale;
    if (scale && !is_normal(*result.scale)) return {};
    if (shift) result.shift = compute(BinaryKind::Mul, *shift, *next.scale);
  }
  if (!are_nested(result.shift, next.shift)) return {};
  if (result.shift && next.shift && swamps(*result.shift, *next.shift)) return {};
  if (next.shift) {
    result.shift = shift ? compute(BinaryKind::Add, *result.shift, *next.shift) : next.shift;
  }
  if (!is_finite(result.shift)) return {};
  return result;
}

}  // namespace octavo
