#include "octavo/ir/ops/inference.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "octavo/base/names.h"

namespace octavo::inference {
namespace {

/// Enough for the pads of a tensor of the highest rank.
constexpr int64_t kMaxTracked = 64;

bool is_tracked(const Fact& fact) {
  if (fact.dtype != DType::Int64 && fact.dtype != DType::Int32 && fact.dtype != DType::Bool) {
    return false;
  }
  return fact.rank() == 0 ||
         (fact.rank() == 1 && fact.dims[0].is_constant() && fact.dims[0].constant() <= kMaxTracked);
}

}  // namespace

const Fact& Inputs::expect(size_t least, size_t most) const {
  if (size() < least || size() > most) {
    const std::string_view bound = size() < least ? "at least " : "at most ";
    const size_t count = size() < least ? least : most;
    fail("expected {}{}, found {}", least == most ? "" : bound, counted(count, "input"), size());
  }
  return *facts_.front();
}

void expect_number(const Fact& fact, std::string_view what) {
  if (is_half(fact.dtype)) {
    unsupported("{} is {}, which is only for storage; cast it to float32", what, to_string(fact));
  }
  if (fact.dtype == DType::Bool) fail("{} must be a number, found {}", what, to_string(fact));
}

void expect_float(const Fact& fact, std::string_view what) {
  if (!is_float(fact.dtype)) fail("{} must be a float, found {}", what, to_string(fact));
  expect_number(fact, what);
}

void expect_dtype(const Fact& fact, DType dtype, std::string_view what) {
  if (fact.dtype != dtype) fail("{} must be {}, found {}", what, to_string(dtype), to_string(fact));
}

void expect_rank(const Fact& fact, int rank, std::string_view what) {
  if (fact.rank() != rank) fail("{} must have rank {}, found {}", what, rank, to_string(fact));
}

void expect_least_rank(const Fact& fact, int rank, std::string_view what) {
  if (fact.rank() < rank) {
    fail("{} must have rank {} or more, found {}", what, rank, to_string(fact));
  }
}

void expect_tensor(const Fact& fact, DType dtype, const Dims& dims, std::string_view what) {
  if (fact.dtype != dtype || !may_be_same(fact.dims, dims)) {
    fail("{} must be {}, found {}", what, to_string(Fact{dtype, dims}), to_string(fact));
  }
}

void expect_axis(int axis, int rank) {
  if (axis < 0 || axis >= rank) fail("a tensor of rank {} has no axis {}", rank, axis);
}

void expect_ascending_axes(const std::vector<int>& axes, int rank) {
  int previous = -1;
  for (const int axis : axes) {
    expect_axis(axis, rank);
    if (axis <= previous) fail("the axes must ascend, but {} follows {}", axis, previous);
    previous = axis;
  }
}

void expect_between(int64_t value, int64_t least, int64_t most, std::string_view what) {
  if (value < least || value > most) {
    fail("{} must be from {} to {}, found {}", what, least, most, value);
  }
}

void expect_finite(float value, std::string_view what) {
  if (!std::isfinite(value)) fail("{} must be finite, found {}", what, value);
}

void expect_epsilon(float epsilon) {
  expect_finite(epsilon, "epsilon");
  if (epsilon < 0) fail("epsilon must not be negative, found {}", epsilon);
}

Dim unify(const Dim& a, const Dim& b, std::string_view what) {
  if (differ(a, b)) fail("{} must be equal, found {}", what, to_string(Dims{a, b}));
  return b.is_constant() || a.is_unknown() ? b : a;
}

Dim multiply(const Dim& a, const Dim& b) {
  Dim product = a * b;
  if (a.is_constant() && b.is_constant() && !product.is_constant()) {
    fail("a size of {} times {} is more than any machine can hold", a.constant(), b.constant());
  }
  return product;
}

std::optional<Dims> elements_of(const Fact& fact) {
  if (!is_tracked(fact)) return std::nullopt;
  if (fact.constant) {
    const std::vector<int64_t> values = to_vector<int64_t>(*fact.constant);
    return Dims(values.begin(), values.end());
  }
  if (fact.elements) return fact.elements;
  return Dims(fact.rank() == 0 ? 1 : fact.dims[0].constant(), Dim::unknown());
}

Fact with_elements(Fact fact, std::optional<Dims> elements) {
  if (!elements || !is_tracked(fact)) return fact;
  for (Dim& element : *elements) {
    if (fact.dtype == DType::Int32 && element.is_constant()) {
      element = static_cast<int32_t>(element.constant());
    }
  }
  if (elements->empty() || !std::ranges::all_of(*elements, &Dim::is_unknown)) {
    fact.elements = std::move(elements);
  }
  return fact;
}

Dims size_operand(const Fact& fact, std::string_view what) {
  expect_dtype(fact, DType::Int64, what);
  expect_rank(fact, 1, what);
  std::optional<Dims> elements = elements_of(fact);
  if (!elements) {
    unsupported("{} must have a fixed length of up to {}, found {}", what, kMaxTracked,
                to_string(fact));
  }
  return *std::move(elements);
}

Dims size_operand(const Fact& fact, int length, std::string_view what) {
  expect_tensor(fact, DType::Int64, {length}, what);
  return elements_of(fact).value_or(Dims(length, Dim::unknown()));
}

Dims as_sizes(Dims elements, std::string_view what) {
  for (const Dim& element : elements) {
    if (element.is_constant() && element.constant() < 0) {
      fail("{} must not be negative, found {}", what, element.constant());
    }
  }
  return elements;
}

FeatureMap FeatureMap::of(const Fact& fact, Layout layout) {
  expect_least_rank(fact, 3);
  const Dims& dims = fact.dims;
  if (layout == Layout::ChannelsFirst) return {dims[0], dims[1], {dims.begin() + 2, dims.end()}};
  return {dims[0], dims.back(), {dims.begin() + 1, dims.end() - 1}};
}

Dims FeatureMap::dims(Layout layout) const {
  Dims result = {batch};
  result.insert(result.end(), space.begin(), space.end());
  result.insert(layout == Layout::ChannelsFirst ? result.begin() + 1 : result.end(), channels);
  return result;
}

}  // namespace octavo::inference
