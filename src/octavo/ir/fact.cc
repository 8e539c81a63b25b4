#include "octavo/ir/fact.h"

#include <algorithm>

#include "octavo/base/error.h"

namespace octavo {

bool infer_alike(const Fact& a, const Fact& b) {
  const auto alike = [](const Dim& x, const Dim& y) {
    return same(x, y) && x.is_non_negative() == y.is_non_negative();
  };
  return a.dtype == b.dtype && !a.constant && !b.constant && !a.elements && !b.elements &&
         std::ranges::equal(a.dims, b.dims, alike);
}

std::string to_string(const Fact& fact) { return to_string(fact.dtype) + to_string(fact.dims); }

void check_dims(const Dims& dims) {
  constexpr size_t kMaxRank = 32;
  if (dims.size() > kMaxRank) {
    unsupported("a tensor may have up to {} axes, but this has {}", kMaxRank, dims.size());
  }
  Shape least;
  least.reserve(dims.size());
  for (const Dim& dim : dims) least.push_back(dim.is_constant() ? dim.constant() : 1);
  element_count(least);
}

}  // namespace octavo
