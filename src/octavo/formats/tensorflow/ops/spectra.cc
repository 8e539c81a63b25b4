// Octavo has no complex numbers, so these ops take an RFFT's inputs in place of its result.
#include <cmath>
#include <numbers>

#include "octavo/formats/tensorflow/ops/ops.h"

namespace octavo::tensorflow {
namespace {

enum class Part : uint8_t { Real, Imaginary };

/// One part of the Fourier transform of the first `length` samples along the last axis.
template <Part Which>
Term spectrum(Term signal, Term length) {
  constexpr int64_t kMostSamples = 4096;
  const int64_t samples = recipes::constant_int(length, "fft_length");
  if (samples < 1 || samples > kMostSamples) {
    unsupported("fft_length must be from 1 to {}, found {}", kMostSamples, samples);
  }
  if (signal.dtype() != DType::Float32 || signal.rank() == 0) {
    unsupported("the signal must be float32, with an axis; found {}", to_string(signal.fact()));
  }
  const int64_t bins = (samples / 2) + 1;
  std::vector<float> waves;
  waves.reserve(bins * samples);
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int64_t i = 0; i < samples; ++i) {
      const double turns = static_cast<double>(bin * i % samples) / static_cast<double>(samples);
      const double angle = -2 * std::numbers::pi * turns;
      waves.push_back(static_cast<float>(Which == Part::Real ? std::cos(angle) : std::sin(angle)));
    }
  }
  const int last = signal.rank() - 1;
  const Term frames = signal.slice(last, 0, samples).reshape({-1, samples});
  // As the first operand, the waves are not weights, so nothing rounds them to 8 bits.
  const Term by_bin = signal.tensor(Tensor::of({bins, samples}, waves))
                          .apply(op::MatMul{}, {frames.swap_last_axes()});
  return by_bin.swap_last_axes().reshape(concat({signal.sizes(0, last), signal.ints({bins})}));
}

Term magnitude(Term signal, Term length) {
  const Term real = spectrum<Part::Real>(signal, length);
  const Term imaginary = spectrum<Part::Imaginary>(signal, length);
  return (real * real + imaginary * imaginary).unary(UnaryKind::Sqrt);
}

template <Term (*Recipe)(Term, Term)>
Terms of_spectrum(NodeReader& node) {
  if (node.inputs().size() != 2) unsupported("its input must be the result of an RFFT");
  node.ignore("Tout");
  return of_two<Recipe>(node);
}

}  // namespace

OpTable spectrum_ops() {
  return {
      {"ComplexAbs", of_spectrum<magnitude>},
      {"Imag", of_spectrum<spectrum<Part::Imaginary>>},
      {"Real", of_spectrum<spectrum<Part::Real>>},
  };
}

}  // namespace octavo::tensorflow
