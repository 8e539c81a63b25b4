#include "octavo/formats/common/signatures.h"

#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/base/names.h"

namespace octavo {

size_t choose_signature(std::span<const std::string> keys, std::string_view wanted) {
  if (wanted.empty() && keys.size() == 1) return 0;
  const auto found = std::ranges::find(keys, wanted.empty() ? kDefaultSignature : wanted);
  if (found != keys.end()) return found - keys.begin();
  if (keys.empty()) fail("it has no signatures, so leave --signature out");
  const std::string listed = quoted_names(keys);
  if (wanted.empty()) fail("it has the signatures {}; choose one with --signature", listed);
  fail("it has no signature '{}'; it has {}", wanted, listed);
}

}  // namespace octavo
