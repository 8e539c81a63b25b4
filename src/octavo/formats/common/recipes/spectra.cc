#include "octavo/formats/common/recipes/spectra.h"

#include <cmath>
#include <numbers>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/movement.h"

namespace octavo::recipes {

Term spectrum(Term signal, int64_t samples, ComplexPart part, bool two_sided) {
  constexpr int64_t kMostSamples = 4096;
  if (samples < 1 || samples > kMostSamples) {
    unsupported("a transform must have from 1 to {} samples, found {}", kMostSamples, samples);
  }
  if (signal.dtype() != DType::Float32 || signal.rank() == 0) {
    unsupported("the signal must be float32, with an axis; found {}", to_string(signal.fact()));
  }
  const int64_t bins = two_sided ? samples : (samples / 2) + 1;
  std::vector<float> waves;
  waves.reserve(bins * samples);
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int64_t i = 0; i < samples; ++i) {
      const double turns = static_cast<double>(bin * i % samples) / static_cast<double>(samples);
      const double angle = -2 * std::numbers::pi * turns;
      const double wave = part == ComplexPart::Real ? std::cos(angle) : std::sin(angle);
      waves.push_back(static_cast<float>(wave));
    }
  }
  const int last = signal.rank() - 1;
  const Term frames = signal.slice(last, 0, samples).reshape({-1, samples});
  // As the first operand, the waves are not weights, so nothing rounds them to 8 bits.
  const Term by_bin = signal.tensor(Tensor::of({bins, samples}, waves))
                          .apply(op::MatMul{}, {frames.swap_last_axes()});
  const Term by_frame = by_bin.swap_last_axes();
  return reshape(by_frame, concat({signal.sizes(0, last), signal.ints({bins})}));
}

}  // namespace octavo::recipes
