#include "octavo/formats/tflite/read/tensors.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "octavo/base/file.h"
#include "octavo/base/integer.h"
#include "octavo/formats/common/axes.h"
#include "octavo/formats/common/ports.h"
#include "octavo/formats/tflite/read/sparse.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite {
namespace {

using fb::ElementType;

/// A type of which several elements share a byte, the first in its lowest bits.
struct Packing {
  int bits = 4;
  DType unpacked = DType::Int8;
};

std::optional<Packing> packing_of(const fb::TensorDef& tensor) {
  switch (tensor.type()) {
    case ElementType::INT4: return Packing{4, DType::Int8};
    case ElementType::UINT4: return Packing{4, DType::UInt8};
    case ElementType::INT2: return Packing{2, DType::Int8};
    default: return std::nullopt;
  }
}

DType unpacked_dtype(const fb::TensorDef& tensor) {
  const auto packing = packing_of(tensor);
  return packing ? packing->unpacked : dtype_of(tensor);
}

void unpack(std::string_view bytes, const Packing& packing, Tensor& elements) {
  const int per_byte = 8 / packing.bits;
  const int mask = (1 << packing.bits) - 1;
  const int sign = packing.unpacked == DType::Int8 ? 1 << (packing.bits - 1) : 0;
  std::byte* next = elements.data();
  for (int64_t i = 0; i < elements.size(); ++i) {
    const int code = (bytes[i / per_byte] >> (i % per_byte * packing.bits)) & mask;
    *next++ = static_cast<std::byte>((code ^ sign) - sign);
  }
}

/// A vector of the first `count` elements in `bytes`.
Tensor read_elements(std::string_view bytes, const fb::TensorDef& tensor, int64_t count) {
  const DType dtype = unpacked_dtype(tensor);
  const auto packing = packing_of(tensor);
  const int64_t needed =
      packing ? ceil_div(count, 8 / packing->bits) : count * static_cast<int64_t>(size_of(dtype));
  if (needed > std::ssize(bytes)) {
    fail("{} elements of {} take {} bytes, found {}", count, fb::EnumNameElementType(tensor.type()),
         needed, bytes.size());
  }
  Tensor elements(dtype, {count});
  if (packing) {
    unpack(bytes, *packing, elements);
  } else if (count > 0) {
    std::memcpy(elements.data(), bytes.data(), elements.byte_size());
  }
  MappedFile::evict(bytes);
  normalize_bools(elements);
  return cast(elements, widened(dtype));
}

Tensor read_dense(const ModelFile& file, const fb::TensorDef& tensor) {
  if (tensor.external_buffer() != 0) unsupported("weights in another file are not supported");
  const std::string_view bytes = file.buffer(tensor.buffer());
  const Shape shape = integers_of(tensor.shape());
  if (tensor.sparsity() == nullptr) {
    return read_elements(bytes, tensor, element_count(shape)).reshaped(shape);
  }
  const std::vector<int64_t> places = stored_places(*tensor.sparsity(), shape, file.size());
  return spread(read_elements(bytes, tensor, std::ssize(places)), places, shape);
}

Tensor apply_block_scales(const ModelFile& file, const fb::Subgraph& subgraph,
                          const fb::BlockScales& blocks, const Tensor& integers) {
  const int64_t block = blocks.block_size();
  if (count_of(blocks.block_shape()) > 0 || blocks.zero_points() >= 0) {
    unsupported("scales for blocks must lie along the last axis, and have no zero points");
  }
  const std::vector<float> scales =
      to_vector<float>(read_dense(file, table_at(subgraph.tensors(), blocks.scales(), "tensor")));
  if (block < 1 || integers.size() % block != 0 || std::ssize(scales) != integers.size() / block) {
    fail("expected a scale for each {} of its {} elements, found {}", block, integers.size(),
         scales.size());
  }
  std::vector<float> values = to_vector<float>(integers);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / block];
  return Tensor::of(integers.shape(), values);
}

}  // namespace

DType dtype_of(const fb::TensorDef& tensor) {
  const auto* row = std::ranges::find(kTypeCodes, tensor.type(), &TypeCode::code);
  if (row != kTypeCodes.end()) return row->dtype;
  const std::string name = fb::EnumNameElementType(tensor.type());
  unsupported("the type {} is not supported{}",
              name.empty() ? std::to_string(static_cast<int>(tensor.type())) : name,
              packing_of(tensor) ? ", except for constants" : "");
}

Shape declared_shape(const fb::TensorDef& tensor) {
  const bool has_signature = count_of(tensor.shape_signature()) > 0;
  return integers_of(has_signature ? tensor.shape_signature() : tensor.shape());
}

std::optional<Quantization> quantization_of(const fb::TensorDef& tensor) {
  const fb::Scales* scales = tensor.scales();
  if (scales == nullptr) return std::nullopt;
  if (scales->scheme_type() != fb::ScaleScheme::NONE) {
    unsupported("the way in which tensor '{}' is quantized is not supported",
                text_of(tensor.name()));
  }
  Quantization quantization{unpacked_dtype(tensor), {}};
  const int64_t count = count_of(scales->scale());
  if (!is_integer(quantization.dtype) || count == 0) return std::nullopt;
  if (count == 1 && scales->scale()->Get(0) == 0) return std::nullopt;
  std::vector<int64_t> zero_points = integers_of(scales->zero_point());
  if (zero_points.size() <= 1) zero_points.resize(count, zero_points.empty() ? 0 : zero_points[0]);
  if (std::ssize(zero_points) != count) {
    fail("tensor '{}' has {} scales and {} zero points", text_of(tensor.name()), count,
         zero_points.size());
  }
  for (int64_t i = 0; i < count; ++i) {
    if (!std::in_range<int32_t>(zero_points[i])) {
      fail("tensor '{}' has a zero point of {}", text_of(tensor.name()), zero_points[i]);
    }
    quantization.channels.push_back(
        {scales->scale()->Get(i), static_cast<int32_t>(zero_points[i])});
  }
  // Older converters gave a bias the axis of its weights.
  if (count > 1 && count_of(tensor.shape()) > 1) quantization.axis = scales->axis();
  return quantization;
}

Term dequantize(Term integers, Quantization quantization) {
  std::vector<int32_t> kept;
  for (Affine& channel : quantization.channels) {
    kept.push_back(channel.scale == 0 ? 0 : 1);
    if (channel.scale == 0) channel = {};
  }
  if (std::ranges::count(kept, 0) > 0) {
    const Term mask = integers.tensor(cast(Tensor::vector(kept), integers.dtype()));
    integers =
        integers * mask.along(resolve_axis(quantization.axis, integers.rank()), integers.rank());
  }
  return integers.apply(op::Dequantize{std::move(quantization)});
}

std::optional<Tensor> read_constant(const ModelFile& file, const fb::Subgraph& subgraph,
                                    const fb::TensorDef& tensor) {
  const bool is_stored = !file.buffer(tensor.buffer()).empty() || tensor.sparsity() != nullptr ||
                         tensor.external_buffer() != 0;
  if (!is_stored && element_count(integers_of(tensor.shape())) > 0) return std::nullopt;
  const Tensor elements = read_dense(file, tensor);
  const fb::BlockScales* blocks =
      tensor.scales() == nullptr ? nullptr : tensor.scales()->scheme_as_Blocks();
  return blocks == nullptr ? elements : apply_block_scales(file, subgraph, *blocks, elements);
}

}  // namespace octavo::tflite
