#include "octavo/formats/common/signatures.h"

#include <algorithm>

#include "octavo/base/error.h"

namespace octavo {

size_t choose_signature(std::span<const std::string> keys, std::string_view wanted) {
  if (wanted.empty() && keys.size() == 1) return 0;
  const auto found = std::ranges::find(keys, wanted.empty() ? kDefaultSignature : wanted);
  if (found != keys.end()) return found - keys.begin();
  if (keys.empty()) fail("it has no signatures, so leave --signature out");
  std::string listed;
  for (const std::string& key : keys) {
    listed += fmt::format("{}'{}'", listed.empty() ? "" : ", ", key);
  }
  if (wanted.empty()) fail("it has the signatures {}; choose one with --signature", listed);
  fail("it has no signature '{}'; it has {}", wanted, listed);
}

}  // namespace octavo
