#include "octavo/ir/dim.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"

namespace octavo {
namespace {

/// Keeps every hash clear of the reserved symbols.
constexpr uint64_t kSymbolBit = uint64_t{1} << 63;

/// Bounds the time and memory that one Dim can take, however long the arithmetic behind it.
constexpr int kMaxWeight = 64;

constexpr std::string_view kProduct = "*";
constexpr std::string_view kBroadcast = "broadcast";

Dims::const_iterator find_same(const Dims& dims, const Dim& wanted) {
  return std::ranges::find_if(dims, [&](const Dim& dim) { return same(dim, wanted); });
}

}  // namespace

struct Dim::Parts {
  std::string_view function;
  Dims operands;
  int weight = 0;  ///< The number of Dims in the whole expression.
};

/// A Dim as a constant times some symbols.
struct Dim::Factors {
  int64_t coefficient = 1;
  Dims symbols;

  explicit Factors(const Dim& dim) : symbols(dim.operands(kProduct)) {
    if (!symbols.front().is_constant()) return;
    coefficient = symbols.front().offset_;
    symbols.erase(symbols.begin());
  }

  void cancel_with(Factors& other) {
    if (coefficient > 0 && other.coefficient > 0) {
      const int64_t common = std::gcd(coefficient, other.coefficient);
      coefficient /= common;
      other.coefficient /= common;
    }
    Dims kept;
    for (const Dim& symbol : symbols) {
      const auto match = find_same(other.symbols, symbol);
      if (match == other.symbols.end()) {
        kept.push_back(symbol);
      } else {
        other.symbols.erase(match);
      }
    }
    symbols = std::move(kept);
  }

  Dim product() const {
    Dims all = symbols;
    if (coefficient != 1 || all.empty()) all.emplace_back(coefficient);
    return combine(kProduct, std::move(all));
  }
};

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

bool Dim::precedes(const Dim& a, const Dim& b) {
  return std::tie(a.symbol_, a.offset_) < std::tie(b.symbol_, b.offset_);
}

Dim Dim::combine(std::string_view function, Dims operands) {
  if (operands.size() == 1) return operands.front();
  std::ranges::sort(operands, precedes);
  Dim result = std::ssize(operands);
  int weight = 1;
  for (const Dim& operand : operands) {
    result = apply(function, result, operand);
    weight += operand.parts_ ? operand.parts_->weight : 1;
  }
  if (!result.is_unknown() && weight <= kMaxWeight) {
    result.parts_ = std::make_shared<const Parts>(Parts{function, std::move(operands), weight});
  }
  return result;
}

Dims Dim::operands(std::string_view function) const {
  if (parts_ && offset_ == 0 && parts_->function == function) return parts_->operands;
  return {*this};
}

Dim Dim::with_offset(int64_t offset) const {
  Dim result = *this;
  result.offset_ = offset;
  result.non_negative_ = non_negative_ && offset >= offset_;
  return result;
}

Dim Dim::non_negative() const {
  Dim result = *this;
  result.non_negative_ = !is_unknown();
  return result;
}

Dim Dim::non_negative_if(const Dim& a, const Dim& b) const {
  return a.is_non_negative() && b.is_non_negative() ? non_negative() : *this;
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
  if (b.is_constant()) return a.with_offset(offset);
  if (a.is_constant()) return b.with_offset(offset);
  const Dim x = a.with_offset(0);
  const Dim y = b.with_offset(0);
  const Dim sum = same(x, y) ? x * 2 : Dim::combine("+", {x, y});
  return sum.with_offset(offset).non_negative_if(a, b);
}

Dim operator-(const Dim& a, const Dim& b) {
  int64_t offset = 0;
  if (a.is_unknown() || b.is_unknown() || __builtin_sub_overflow(a.offset_, b.offset_, &offset)) {
    return Dim::unknown();
  }
  if (a.symbol_ == b.symbol_) return offset;
  if (b.is_constant()) return a.with_offset(offset);
  return Dim::apply("-", a.with_offset(0), b.with_offset(0)).with_offset(offset);
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is(0) || b.is(1)) return a;
  if (b.is(0) || a.is(1)) return b;
  int64_t product = 0;
  if (a.is_constant() && b.is_constant()) {
    return __builtin_mul_overflow(a.offset_, b.offset_, &product) ? Dim::unknown() : product;
  }
  Dim::Factors left(a);
  const Dim::Factors right(b);
  if (__builtin_mul_overflow(left.coefficient, right.coefficient, &product)) return Dim::unknown();
  left.coefficient = product;
  left.symbols.insert(left.symbols.end(), right.symbols.begin(), right.symbols.end());
  return left.product().non_negative_if(a, b);
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b.is(1)) return a;
  if (a.is_unknown() || b.is_unknown() || (b.is_constant() && b.offset_ <= 0)) {
    return Dim::unknown();
  }
  if (a.is_constant() && b.is_constant()) return floor_div(a.offset_, b.offset_);
  if (b.is_constant() && a.offset_ != 0) {
    // Whole multiples of the divisor move out, so that (h - 1) / 2 + 1 is (h + 1) / 2.
    const int64_t divisor = b.offset_;
    const int64_t rest = a.offset_ % divisor + (a.offset_ % divisor < 0 ? divisor : 0);
    const Dim base = a.with_offset(0);
    const bool exact = rest == 0 || Dim::Factors(base).coefficient % divisor == 0;
    const Dim part = exact ? base / b : Dim::apply("/", a.with_offset(rest), b);
    return (part + floor_div(a.offset_, divisor)).non_negative_if(a, b);
  }
  Dim::Factors top(a);
  Dim::Factors bottom(b);
  top.cancel_with(bottom);
  const Dim x = top.product();
  const Dim y = bottom.product();
  const bool computable = y.is(1) || (x.is_constant() && y.is_constant());
  return (computable ? x / y : Dim::apply("/", x, y)).non_negative_if(a, b);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a.is(1)) return b;
  if (b.is(1) || a.is_constant() || same(a, b)) return a;
  if (b.is_constant()) return b;
  Dims sizes = a.operands(kBroadcast);
  for (const Dim& size : b.operands(kBroadcast)) {
    if (find_same(sizes, size) == sizes.end()) sizes.push_back(size);
  }
  return Dim::combine(kBroadcast, std::move(sizes));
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

bool may_be_same(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return !differ(x, y); });
}

bool keeps_order(const Dims& dims, std::span<const int> permutation) {
  int last = -1;
  for (const int axis : permutation) {
    if (!dims[axis].is(1) && std::exchange(last, axis) > axis) return false;
  }
  return true;
}

std::string to_string(const Dims& dims) { return to_string(to_shape(dims)); }

}  // namespace octavo
