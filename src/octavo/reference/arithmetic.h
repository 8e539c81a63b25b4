// Arithmetic that is defined for all values, on as few types as will stand for the rest.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>

#include "octavo/tensor/elements.h"
#include "octavo/tensor/functions.h"

namespace octavo::reference {

/// Calls `visitor(T{})` with float, double, int64_t or uint64_t: whichever holds every value of
/// `dtype`. Casting an integer result back wraps it just as narrow arithmetic would have.
template <class Visitor>
auto visit_wide(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::UInt64: return visitor(uint64_t{});
    default: return visitor(int64_t{});
  }
}

/// The same, with the type in which to sum products: double, or uint64_t, which wraps.
template <class Visitor>
auto visit_summed(DType dtype, const Visitor& visitor) {
  return is_float(dtype) ? visitor(double{}) : visitor(uint64_t{});
}

/// A tensor's elements as `T`, converted only if they have another type.
template <class T>
class Values {
 public:
  explicit Values(const Tensor& tensor)
      : tensor_(cast(tensor, dtype_of<T>())), values_(tensor_.values<T>()) {}

  T operator[](int64_t index) const { return values_[index]; }
  std::span<const T> span() const { return values_; }

 private:
  Tensor tensor_;
  std::span<const T> values_;
};

template <class T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

/// `kind` of a and b, for the types of `visit_wide`. A comparison gives 0 or 1.
template <class T>
T apply(BinaryKind kind, T a, T b);

/// The value of `dtype` that any other replaces in a running Min or Max, as a scalar.
Tensor extreme_start(BinaryKind kind, DType dtype);

/// Scales and shifts `values` to a mean of 0 and, but for `epsilon`, a variance of 1.
void standardize(std::span<double> values, double epsilon);

/// x as float64 that shares nothing with it.
Tensor writable_doubles(const Tensor& x);

}  // namespace octavo::reference
