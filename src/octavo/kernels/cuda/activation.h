#pragma once

#include "octavo/tensor/functions.h"

namespace octavo::cuda {

/// Whether a layer's epilogue can compute the function. See `activate`.
constexpr bool is_activation(UnaryKind kind) {
  using enum UnaryKind;
  return kind == Clip || kind == LeakyRelu || kind == Sigmoid || kind == Tanh ||
         kind == HardSigmoid || kind == HardSwish || kind == Silu || kind == Gelu ||
         kind == GeluTanh;
}

}  // namespace octavo::cuda
