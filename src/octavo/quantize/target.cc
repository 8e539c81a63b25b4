#include "octavo/quantize/target.h"

#include <algorithm>
#include <array>

#include "octavo/base/error.h"

namespace octavo::quantizer {
namespace {

/// QDQ as ONNX Runtime and OpenVINO fuse it.
Target onnx_target() {
  using enum Role;
  return {
      .name = "onnx",
      .activation_type = DType::UInt8,
      .activation_min = 0,
      .activation_max = 255,
      .weight_max = 127,
      // Without VNNI, both add two uint8 x int8 products in a saturating 16-bit lane, which holds
      // 255 x 128.
      .weight_pair_max = 128,
      .roles = {{"Reshape", Moves},
                {"Squeeze", Moves},
                {"Unsqueeze", Moves},
                {"Transpose", Moves},
                {"Slice", Moves},
                {"Gather", Moves},
                {"Pad", Moves},
                {"Expand", Moves},
                {"Tile", Moves},
                {"DepthToSpace", Moves},
                {"SpaceToDepth", Moves},
                {"MaxPool", Moves},
                {"ReduceMax", Moves},
                {"Resize", Moves},
                {"Relu", Activation},
                {"Clip", Activation},
                {"LeakyRelu", Activation},
                {"Prelu", Activation},
                {"Elu", Activation},
                {"Sigmoid", Activation},
                {"Tanh", Activation},
                {"HardSigmoid", Activation},
                {"HardSwish", Activation},
                {"Silu", Activation},
                {"Gelu", Activation},
                {"GeluTanh", Activation},
                {"Mish", Activation},
                {"Add", Computes},
                {"Sub", Computes},
                {"Mul", Computes},
                {"Concat", Computes},
                {"AveragePool", Computes},
                {"ReduceMean", Computes}},
  };
}

}  // namespace

const Target& find_target(std::string_view name) {
  static const Target onnx = onnx_target();
  if (name == onnx.name) return onnx;
  constexpr std::array<std::string_view, 4> kKnown = {"tflite", "tflite-micro", "tensorrt",
                                                      "native"};
  if (std::ranges::count(kKnown, name) > 0) {
    unsupported("the target '{}' is not supported; use onnx", name);
  }
  fail("target must be onnx; found '{}'", name);
}

}  // namespace octavo::quantizer
