#include "octavo/ir/dim.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"

namespace octavo {
namespace {

/// Keeps every hash clear of the reserved symbols.
constexpr uint64_t kSymbolBit = uint64_t{1} << 63;

}  // namespace

Dim Dim::symbol(std::string_view name) {
  return {XXH3_64bits(name.data(), name.size()) | kSymbolBit, 0};
}

Dim Dim::unknown() { return {kUnknown, 0}; }

Dim Dim::apply(std::string_view function, const Dim& a, const Dim& b) {
  if (a.is_unknown() || b.is_unknown()) return unknown();
  const std::array<uint64_t, 5> parts = {symbol(function).symbol_, a.symbol_,
                                         static_cast<uint64_t>(a.offset_), b.symbol_,
                                         static_cast<uint64_t>(b.offset_)};
  return {XXH3_64bits(parts.data(), sizeof(parts)) | kSymbolBit, 0};
}

Dim Dim::commutative(std::string_view function, const Dim& a, const Dim& b) {
  const bool in_order = std::tie(a.symbol_, a.offset_) < std::tie(b.symbol_, b.offset_);
  return in_order ? apply(function, a, b) : apply(function, b, a);
}

int64_t Dim::constant() const {
  if (!is_constant()) internal_error("an open size was read as a constant");
  return offset_;
}

Dim operator+(const Dim& a, const Dim& b) {
  int64_t offset = 0;
  if (a.is_unknown() || b.is_unknown() || __builtin_add_overflow(a.offset_, b.offset_, &offset)) {
    return Dim::unknown();
  }
  if (a.is_constant() || b.is_constant()) return {a.symbol_ | b.symbol_, offset};
  return {Dim::commutative("+", {a.symbol_, 0}, {b.symbol_, 0}).symbol_, offset};
}

Dim operator-(const Dim& a, const Dim& b) {
  int64_t offset = 0;
  if (a.is_unknown() || b.is_unknown() || __builtin_sub_overflow(a.offset_, b.offset_, &offset)) {
    return Dim::unknown();
  }
  if (a.symbol_ == b.symbol_) return offset;
  if (b.is_constant()) return {a.symbol_, offset};
  return {Dim::apply("-", {a.symbol_, 0}, {b.symbol_, 0}).symbol_, offset};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is(0) || b.is(1)) return a;
  if (b.is(0) || a.is(1)) return b;
  if (!a.is_constant() || !b.is_constant()) return Dim::commutative("*", a, b);
  int64_t product = 0;
  return __builtin_mul_overflow(a.offset_, b.offset_, &product) ? Dim::unknown() : product;
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b.is(1)) return a;
  if (b.is_constant() && b.offset_ <= 0) return Dim::unknown();
  if (a.is_constant() && b.is_constant()) return floor_div(a.offset_, b.offset_);
  return Dim::apply("/", a, b);
}

Dims to_dims(const Shape& shape) {
  Dims dims;
  dims.reserve(shape.size());
  for (const int64_t size : shape) dims.push_back(size == kOpen ? Dim::unknown() : size);
  return dims;
}

Shape to_shape(const Dims& dims) {
  Shape shape;
  shape.reserve(dims.size());
  for (const Dim& dim : dims) shape.push_back(dim.is_constant() ? dim.constant() : kOpen);
  return shape;
}

bool all_constant(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

bool same(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return same(x, y); });
}

std::string to_string(const Dims& dims) { return to_string(to_shape(dims)); }

}  // namespace octavo
