#include "octavo/formats/tensorflow/noise.h"

#include <cmath>

namespace octavo::tensorflow {

std::optional<Noise> moved_noise(std::string_view op, const Noise& noise, double constant) {
  if (op == "Add" || op == "AddV2") {
    return Noise{noise.shape, noise.low + constant, noise.high + constant};
  }
  if (op == "Mul" && constant > 0) {
    return Noise{noise.shape, noise.low * constant, noise.high * constant};
  }
  return std::nullopt;
}

std::optional<Tensor> certain_result(std::string_view op, const Noise& noise,
                                     std::optional<double> constant) {
  if (op == "Floor" && noise.high <= std::floor(noise.low) + 1) {
    return Tensor::scalar(static_cast<float>(std::floor(noise.low)));
  }
  if (op == "GreaterEqual" && constant && noise.low >= *constant) return Tensor::scalar(true);
  return std::nullopt;
}

}  // namespace octavo::tensorflow
