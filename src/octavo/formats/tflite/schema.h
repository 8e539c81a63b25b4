// The tables of schema.fbs, in octavo::tflite::fb, and what the reader and the writer agree on.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "octavo/formats/tflite/schema_generated.h"
#include "octavo/tensor.h"

namespace octavo::tflite {

inline constexpr uint32_t kFormatVersion = 3;

/// A key of `Graph::metadata` that starts with the first of these names its own metadata entry.
/// Any other key has the second put before it.
inline constexpr std::string_view kOwnEntryPrefix = "octavo.";
inline constexpr std::string_view kUserEntryPrefix = "octavo.user.";

struct TypeCode {
  fb::ElementType code;
  DType dtype;
};

inline constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {fb::ElementType::FLOAT32, DType::Float32},
    {fb::ElementType::FLOAT16, DType::Float16},
    {fb::ElementType::BFLOAT16, DType::BFloat16},
    {fb::ElementType::FLOAT64, DType::Float64},
    {fb::ElementType::INT8, DType::Int8},
    {fb::ElementType::UINT8, DType::UInt8},
    {fb::ElementType::INT16, DType::Int16},
    {fb::ElementType::UINT16, DType::UInt16},
    {fb::ElementType::INT32, DType::Int32},
    {fb::ElementType::UINT32, DType::UInt32},
    {fb::ElementType::INT64, DType::Int64},
    {fb::ElementType::UINT64, DType::UInt64},
    {fb::ElementType::BOOL, DType::Bool},
});

/// "CONV_2D"
inline std::string code_name(fb::OpCode code) {
  const std::string name = fb::EnumNameOpCode(code);
  return name.empty() ? "builtin operator " + std::to_string(static_cast<int>(code)) : name;
}

}  // namespace octavo::tflite
