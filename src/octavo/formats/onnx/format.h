// The numbers and words of the ONNX file format, as far as Octavo uses them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <string_view>

#include "octavo/tensor.h"

namespace octavo::onnx {

static_assert(std::endian::native == std::endian::little, "weights are copied as they are stored");

inline constexpr int kOldestOpset = 7;
inline constexpr int kNewestOpset = 29;

/// Stands for a HardSigmoid's beta of 0, which OpenVINO would take for the default, 0.5. It is lost
/// in rounding, or clipped.
inline constexpr float kZeroBeta = -std::numeric_limits<float>::min();

/// The protobuf field numbers of each message.
namespace field {
namespace model {
inline constexpr uint32_t kIrVersion = 1, kProducer = 2, kGraph = 7, kOpset = 8, kMetadata = 14,
                          kFunction = 25;
}
namespace opset {
inline constexpr uint32_t kDomain = 1, kVersion = 2;
}
namespace entry {
inline constexpr uint32_t kKey = 1, kValue = 2;
}
namespace graph {
inline constexpr uint32_t kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12,
                          kValueInfo = 13, kSparseInitializer = 15;
}
namespace function {
inline constexpr uint32_t kName = 1, kInput = 4, kOutput = 5, kNode = 7, kOpset = 9, kDomain = 10,
                          kDefault = 11, kOverload = 13;
}
namespace node {
inline constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOp = 4, kAttribute = 5, kDomain = 7,
                          kOverload = 8;
}
namespace attribute {
inline constexpr uint32_t kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6,
                          kFloats = 7, kInts = 8, kStrings = 9, kType = 20, kReference = 21,
                          kSparseTensor = 22;
}
namespace tensor {
inline constexpr uint32_t kDims = 1, kType = 2, kFloats = 4, kInt32s = 5, kInt64s = 7, kName = 8,
                          kRaw = 9, kDoubles = 10, kUint64s = 11, kExternal = 13, kLocation = 14;
}
namespace sparse_tensor {
inline constexpr uint32_t kValues = 1, kIndices = 2, kDims = 3;
}
/// ValueInfoProto and the messages nested in it.
namespace value_info {
inline constexpr uint32_t kName = 1, kType = 2, kTensorType = 1, kElementType = 1, kShape = 2,
                          kDim = 1, kDimValue = 1, kDimName = 2;
}
}  // namespace field

enum class AttributeType : uint8_t {
  Undefined = 0,
  Float = 1,
  Int = 2,
  String = 3,
  Tensor = 4,
  Graph = 5,
  Floats = 6,
  Ints = 7,
  Strings = 8,
  SparseTensor = 11,
};

/// The value of a tensor's location field when its data is in another file.
inline constexpr int kExternalLocation = 1;

int type_code(DType dtype);
/// Throws UnsupportedError for a type that Octavo lacks.
DType dtype_of_code(int64_t code);

// The words for the members of canonical ops' enums, in the members' order.
using Words = std::span<const std::string_view>;
inline constexpr auto kPaddingWords =
    std::to_array<std::string_view>({"NOTSET", "SAME_UPPER", "SAME_LOWER"});
inline constexpr auto kPadModeWords =
    std::to_array<std::string_view>({"constant", "reflect", "edge", "wrap"});
inline constexpr auto kCombineWords =
    std::to_array<std::string_view>({"none", "add", "mul", "min", "max"});
inline constexpr auto kInterpolationWords =
    std::to_array<std::string_view>({"nearest", "linear", "cubic"});
inline constexpr auto kCoordinateWords =
    std::to_array<std::string_view>({"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                     "align_corners", "asymmetric", "tf_half_pixel_for_nn"});
inline constexpr auto kRoundingWords =
    std::to_array<std::string_view>({"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
inline constexpr auto kOutsideWords =
    std::to_array<std::string_view>({"zeros", "border", "reflection"});
/// GridSample's words for its interpolation before opset 20.
inline constexpr auto kOldGridWords = std::to_array<std::string_view>({"nearest", "bilinear"});
// These are for false and true.
inline constexpr auto kRegionPoolWords = std::to_array<std::string_view>({"avg", "max"});
inline constexpr auto kRegionOffsetWords =
    std::to_array<std::string_view>({"output_half_pixel", "half_pixel"});
inline constexpr auto kBlockOrderWords = std::to_array<std::string_view>({"DCR", "CRD"});

}  // namespace octavo::onnx
