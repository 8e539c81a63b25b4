#include "octavo/runtime/recordings.h"

#include <algorithm>
#include <utility>

namespace octavo {
namespace {

constexpr size_t kRememberedAddresses = 8;
/// By then the seams have cost about as much as a recording does.
constexpr int64_t kCallsBeforeRecording = 24;

}  // namespace

Recordings::Set& Recordings::for_call(std::span<const std::byte* const> addresses, int64_t arena) {
  if (std::exchange(arena_, arena) != arena) {
    for_any_ = {};
    recent_.clear();
  }
  if (addresses.empty()) return for_any_;
  const auto found = std::ranges::find_if(
      recent_, [&](const Set& set) { return std::ranges::equal(set.addresses, addresses); });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
  } else {
    if (recent_.size() == kRememberedAddresses) recent_.pop_back();
    recent_.emplace_front().addresses.assign(addresses.begin(), addresses.end());
  }
  return ++recent_.front().calls > kCallsBeforeRecording ? recent_.front() : for_any_;
}

}  // namespace octavo
