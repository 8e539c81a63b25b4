#include "octavo/quantize/split.h"

#include <algorithm>

#include "octavo/data/samples.h"

namespace octavo::quantizer {

Split split_samples(int64_t size, std::optional<int64_t> wanted) {
  constexpr int64_t kShare = 5;
  if (size == 1) return {{0}, {}};
  const int64_t spare = wanted && *wanted < size ? size - *wanted : size / kShare;
  const int64_t held = std::clamp<int64_t>(spare, 1, kMostHeldOut);
  const int64_t used = held + std::min(wanted.value_or(kDefaultSamples), size - held);

  Split split;
  const std::vector<int64_t> indices = data::spread(size, used);
  for (int64_t i = 0; i < used; ++i) {
    // Each held-out sample is the middle one of an equal share.
    const auto next = std::ssize(split.held_out);
    const bool holds = i == ((2 * next) + 1) * used / (2 * held);
    (holds ? split.held_out : split.calibration).push_back(indices[i]);
  }
  return split;
}

}  // namespace octavo::quantizer
