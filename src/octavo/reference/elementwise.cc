#include <algorithm>
#include <cmath>
#include <numbers>

#include "octavo/reference/arithmetic.h"
#include "octavo/reference/compute.h"
#include "octavo/reference/strided.h"
#include "octavo/tensor/elements.h"

namespace octavo::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double gelu_tanh(double x) {
  const double inner = std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x));
  return x * (1 + std::tanh(inner)) / 2;
}

double float_function(const UnaryFunction& f, double x) {
  switch (f.kind) {
    case UnaryKind::Abs: return std::abs(x);
    case UnaryKind::Neg: return -x;
    case UnaryKind::Sign: return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
    case UnaryKind::Clip: return std::min<double>(std::max<double>(x, f.alpha), f.beta);
    case UnaryKind::Floor: return std::floor(x);
    case UnaryKind::Ceil: return std::ceil(x);
    case UnaryKind::Round: return std::nearbyint(x);
    case UnaryKind::Reciprocal: return 1 / x;
    case UnaryKind::Sqrt: return std::sqrt(x);
    case UnaryKind::Exp: return std::exp(x);
    case UnaryKind::Log: return std::log(x);
    case UnaryKind::Erf: return std::erf(x);
    case UnaryKind::Sin: return std::sin(x);
    case UnaryKind::Cos: return std::cos(x);
    case UnaryKind::Tan: return std::tan(x);
    case UnaryKind::Asin: return std::asin(x);
    case UnaryKind::Acos: return std::acos(x);
    case UnaryKind::Atan: return std::atan(x);
    case UnaryKind::Sinh: return std::sinh(x);
    case UnaryKind::Cosh: return std::cosh(x);
    case UnaryKind::Tanh: return std::tanh(x);
    case UnaryKind::Asinh: return std::asinh(x);
    case UnaryKind::Acosh: return std::acosh(x);
    case UnaryKind::Atanh: return std::atanh(x);
    case UnaryKind::Sigmoid: return sigmoid(x);
    case UnaryKind::LeakyRelu: return x < 0 ? f.alpha * x : x;
    case UnaryKind::Elu: return f.beta * (x < 0 ? f.alpha * std::expm1(x) : x);
    case UnaryKind::HardSigmoid: return std::clamp((f.alpha * x) + f.beta, 0.0, 1.0);
    case UnaryKind::HardSwish: return x * std::clamp((x / 6) + 0.5, 0.0, 1.0);
    case UnaryKind::Silu: return x * sigmoid(x);
    case UnaryKind::Gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case UnaryKind::GeluTanh: return gelu_tanh(x);
    case UnaryKind::Softplus: return softplus(x);
    case UnaryKind::Mish: return x * std::tanh(softplus(x));
    case UnaryKind::IsNan: return std::isnan(x) ? 1 : 0;
    case UnaryKind::Not: break;
  }
  internal_error("a function of bools was applied to floats");
}

/// `low` and `high` are Clip's bounds.
template <class T>
T integer_function(UnaryKind kind, T x, T low, T high) {
  const T negated = apply<T>(BinaryKind::Sub, 0, x);
  switch (kind) {
    case UnaryKind::Abs: return x > 0 ? x : negated;
    case UnaryKind::Neg: return negated;
    case UnaryKind::Sign: return x > 0 ? 1 : x == 0 ? 0 : -1;
    case UnaryKind::Clip: return std::min(std::max(x, low), high);
    case UnaryKind::Not: return x == 0;
    default: internal_error("a function of floats was applied to integers");
  }
}

/// Calls `visit(offset, affine)` for each element of a tensor of `shape`.
template <class Visit>
void for_each_quantized(const Quantization& quantization, const Shape& shape, const Visit& visit) {
  const auto rank = static_cast<int>(shape.size());
  const Shape channel =
      quantization.per_tensor() ? Shape(rank) : index_strides(rank, quantization.axis);
  walk<2>(shape, {strides_of(shape), channel},
          [&](const auto& at) { visit(at[0], quantization.channels[at[1]]); });
}

}  // namespace

Tensor compute(const op::Unary& op, const Task& task) {
  const Tensor& input = task.inputs[0];
  return visit_wide(input.dtype(), [&]<class T>(T) {
    const Values<T> x(input);
    Tensor result(dtype_of<T>(), task.shape);
    const auto y = result.values<T>().begin();
    if constexpr (std::is_floating_point_v<T>) {
      std::ranges::transform(x.span(), y,
                             [&](T v) { return static_cast<T>(float_function(op, v)); });
    } else {
      const Values<T> bounds(cast(Tensor::vector<float>({op.alpha, op.beta}), input.dtype()));
      std::ranges::transform(
          x.span(), y, [&](T v) { return integer_function(op.kind, v, bounds[0], bounds[1]); });
    }
    return cast(result, task.dtype);
  });
}

Tensor compute(const op::Binary& op, const Task& task) {
  return visit_wide(task.inputs[0].dtype(), [&]<class T>(T) {
    const Values<T> a(task.inputs[0]);
    const Values<T> b(task.inputs[1]);
    Tensor result(dtype_of<T>(), task.shape);
    T* y = result.values<T>().data();
    walk<2>(task.shape,
            {broadcast_strides(task.inputs[0].shape(), task.shape),
             broadcast_strides(task.inputs[1].shape(), task.shape)},
            [&](const auto& at) { *y++ = apply(op.kind, a[at[0]], b[at[1]]); });
    return cast(result, task.dtype);
  });
}

Tensor compute(const op::Select& /*op*/, const Task& task) {
  std::array<Shape, 3> strides;
  for (size_t i = 0; i < strides.size(); ++i) {
    strides[i] = broadcast_strides(task.inputs[i].shape(), task.shape);
  }
  const Values<bool> condition(task.inputs[0]);
  const size_t bytes = size_of(task.dtype);
  Tensor result(task.dtype, task.shape);
  std::byte* y = result.data();
  walk(task.shape, strides, [&](const auto& at) {
    const size_t chosen = condition[at[0]] ? 1 : 2;
    y = std::copy_n(task.inputs[chosen].data() + (at[chosen] * bytes), bytes, y);
  });
  return result;
}

Tensor compute(const op::Cast& op, const Task& task) { return cast(task.inputs[0], op.to); }

Tensor compute(const op::Quantize& op, const Task& task) {
  const Values<float> x(task.inputs[0]);
  Tensor result(DType::Float32, task.shape);
  const std::span<float> y = result.values<float>();
  for_each_quantized(op, task.shape, [&](int64_t i, const Affine& affine) {
    const float steps = std::nearbyint(x[i] / affine.scale);
    // The cast saturates. A NaN goes to the lowest value, as in ONNX Runtime.
    y[i] = std::isnan(steps) ? -HUGE_VALF : steps + static_cast<float>(affine.zero_point);
  });
  return cast(result, op.dtype);
}

Tensor compute(const op::Dequantize& op, const Task& task) {
  const Values<int32_t> x(task.inputs[0]);
  Tensor result(DType::Float32, task.shape);
  const std::span<float> y = result.values<float>();
  for_each_quantized(op, task.shape, [&](int64_t i, const Affine& affine) {
    y[i] = static_cast<float>(int64_t{x[i]} - affine.zero_point) * affine.scale;
  });
  return result;
}

}  // namespace octavo::reference
