// Running a float layer: operands are repacked if they must be, a library computes the sums, and
// whatever it cannot fuse is finished by a kernel of ours.
#pragma once

#include <optional>
#include <vector>

#include "octavo/kernels/cuda/dnn/routine.h"
#include "octavo/kernels/cuda/floats/jobs.h"
#include "octavo/runtime/step.h"

namespace octavo::cuda {

/// A float layer with all its sizes. The step's inputs are the layer's input, its weights unless
/// they are constant, and its residual if it has one. The jobs lack the addresses of a call.
struct FloatLayer {
  /// Of the matrices in one call of the library, in elements.
  struct Offsets {
    int64_t input = 0;
    int64_t weights = 0;
    int64_t output = 0;
  };

  std::optional<Repack> input_repack;
  std::optional<Repack> weight_repack;
  const std::byte* weights = nullptr;  ///< If they are constant.

  /// The same sums, as each library that can compute them takes them. With neither, they are zeros.
  std::optional<dnn::Product> product;
  std::optional<dnn::Convolution> convolution;
  std::vector<Offsets> calls = {{}};
  size_t sums_bytes = 0;

  Finish finish;
  bool has_residual = false;
  /// Whether `finish` looks for values that are not finite.
  bool checks_overflow = false;
  /// If set, a routine that does this leaves nothing to finish. A ReLU comes with a bias.
  std::optional<dnn::Fusion> fusion;
  const std::byte* fused_bias = nullptr;  ///< In the output's type.

  bool multiplies_halves() const {
    return (product && product->half) || (convolution && convolution->half);
  }
  /// Whether the sums lie as the output does, and have its type.
  bool sums_fit_output() const {
    return finish.sums_format == finish.output_format && !finish.has_phases &&
           finish.sums_channels == int64_t{finish.vector} * finish.pixel_vectors.value();
  }
};

/// In float32 it takes the libraries' first choice, so that results never depend on a timing. In
/// float16 it times their first few, once for all layers of the same sizes.
Launch launch_of(const FloatLayer& layer);

}  // namespace octavo::cuda
