#include "octavo/ir/fact.h"

#include "octavo/base/error.h"

namespace octavo {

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
