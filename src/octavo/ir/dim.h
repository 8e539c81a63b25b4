#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/tensor.h"

namespace octavo {

/// A size, or any other integer in shape arithmetic: a constant, a symbol plus a constant, or
/// unknown.
///
/// A symbol is a hash of the expression that made it. So `(h - 1) / 2 + 1` reached along two paths
/// is one Dim, and `same` proves two open sizes equal. It never proves them different.
class Dim {
 public:
  Dim(int64_t constant = 0) : offset_(constant) {}  // NOLINT(google-explicit-constructor)
  /// The symbol for `name`. Equal names must mean equal sizes.
  static Dim symbol(std::string_view name);
  /// Not even equal to itself. A Graph gives each unknown size a symbol of its own.
  static Dim unknown();
  /// The symbol for some `function` of two Dims; unknown if either is.
  static Dim apply(std::string_view function, const Dim& a, const Dim& b);

  bool is_constant() const { return symbol_ == kNoSymbol; }
  bool is_unknown() const { return symbol_ == kUnknown; }
  bool is(int64_t constant) const { return is_constant() && offset_ == constant; }
  /// The value of a constant Dim.
  int64_t constant() const;
  /// Whether it is at least 0 in every call.
  bool is_non_negative() const { return is_constant() ? offset_ >= 0 : non_negative_; }
  /// The same Dim, for a caller who knows that it is at least 0.
  Dim non_negative() const;

  /// Whether the two are equal in every call.
  friend bool same(const Dim& a, const Dim& b) {
    return !a.is_unknown() && a.symbol_ == b.symbol_ && a.offset_ == b.offset_;
  }
  /// Whether the two differ in every call.
  friend bool differ(const Dim& a, const Dim& b) {
    return !a.is_unknown() && a.symbol_ == b.symbol_ && a.offset_ != b.offset_;
  }

  // Overflow gives an unknown Dim.
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// Rounds down, and cancels common factors. Unknown unless the divisor is positive or a symbol.
  friend Dim operator/(const Dim& a, const Dim& b);
  /// Whichever of two sizes is not 1, given that they do broadcast.
  friend Dim broadcast(const Dim& a, const Dim& b);

 private:
  static constexpr uint64_t kNoSymbol = 0;
  static constexpr uint64_t kUnknown = 1;

  /// A product or a broadcast keeps its operands, so that their order and grouping do not matter.
  struct Parts;
  struct Factors;

  Dim(uint64_t symbol, int64_t offset) : symbol_(symbol), offset_(offset) {}
  static bool precedes(const Dim& a, const Dim& b);
  static Dim combine(std::string_view function, std::vector<Dim> operands);
  std::vector<Dim> operands(std::string_view function) const;
  Dim with_offset(int64_t offset) const;
  Dim non_negative_if(const Dim& a, const Dim& b) const;

  uint64_t symbol_ = kNoSymbol;
  int64_t offset_ = 0;
  std::shared_ptr<const Parts> parts_;
  bool non_negative_ = false;
};

using Dims = std::vector<Dim>;

/// kOpen becomes unknown.
Dims to_dims(const Shape& shape);
/// Whatever is not constant becomes kOpen.
Shape to_shape(const Dims& dims);
bool all_constant(const Dims& dims);
bool same(const Dims& a, const Dims& b);
/// Whether they have one rank, and no sizes that differ in every call.
bool may_be_same(const Dims& a, const Dims& b);
/// Whether transposing a tensor of `dims` leaves its elements in their order, since only axes of
/// size 1 move.
bool keeps_order(const Dims& dims, std::span<const int> permutation);
std::string to_string(const Dims& dims);

}  // namespace octavo
