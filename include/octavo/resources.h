#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "octavo/device.h"

namespace octavo {

/// How the values between a model's float32 layers are kept. Inputs, outputs and INT8 layers stay
/// as the model has them.
enum class Precision : uint8_t { Fp32, Fp16 };

/// The precision that users call `name`. Throws if there is none.
Precision parse_precision(std::string_view name);
std::string to_string(Precision precision);

/// Where the computing is done.
struct Resources {
  /// 0 for as many as the CPUs that the process may use.
  int threads = 0;
  Device device = Device::Cpu;
  /// Fp16 is only for the GPU, where it is the default for a model that has float16 values.
  std::optional<Precision> precision;
};

}  // namespace octavo
