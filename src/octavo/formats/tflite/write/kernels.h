// What the kernels of LiteRT and of TFLite Micro can do.
#pragma once

#include <compare>
#include <string>

#include "octavo/formats/tflite/write/model.h"

namespace octavo::tflite::writing {

/// Throws an UnsupportedError unless LiteRT has a kernel for these types and ranks, and, with or
/// without XNNPACK, computes rightly with these scales.
void require_kernel(const Subgraph& subgraph, const Operation& operation);

/// The scales that an integer kernel writes, given those of its input and those that are wanted.
Quantization output_scales(fb::OpCode code, const Quantization& input, const Quantization& wanted);

/// Whether one QUANTIZE can turn integers with the first scales into the second.
bool can_rescale(const Quantization& from, const Quantization& to);

bool runs_in_micro(const Subgraph& subgraph, const Operation& operation);

int version_of(const Subgraph& subgraph, const Operation& operation);

/// A release of TensorFlow Lite.
struct Release {
  int major = 1;
  int minor = 5;
  auto operator<=>(const Release&) const = default;
};
using octavo::to_string;  // The one below would hide it.
std::string to_string(const Release& release);

/// The first release that runs this version of the operator.
Release release_of(fb::OpCode code, int version);

}  // namespace octavo::tflite::writing
