// The rules of the runtimes that a quantized model is meant for.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "octavo/tensor.h"

namespace octavo::quantizer {

/// What an op without weights does when it stands between integer layers.
enum class Role : uint8_t {
  Float,       ///< Stays in float.
  Moves,       ///< Moves or selects elements, so its output has its input's parameters.
  Activation,  ///< Maps each element of one tensor. A chain of these is quantized only at its ends.
  Computes,    ///< Takes quantized inputs, and gives an output with parameters of its own.
};

struct Target {
  std::string_view name;

  // Activations: one scale and zero point for each tensor.
  DType activation_type;
  int32_t activation_min;
  int32_t activation_max;

  // Weights: int8, with a scale for each output channel and no zero point.
  int32_t weight_max;
  /// The largest magnitude of the sum of two weights that a kernel multiplies and adds in one go.
  int32_t weight_pair_max;

  /// By `op_name`. Any other op is Role::Float.
  std::map<std::string, Role> roles;
};

/// Throws UnsupportedError or InputError as `parse_method` does.
const Target& find_target(std::string_view name);

}  // namespace octavo::quantizer
