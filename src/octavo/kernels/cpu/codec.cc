#include "octavo/kernels/cpu/codec.h"

namespace octavo::cpu {
namespace {

int64_t buffer_stride(const Patch& patch) {
  return patch.direction == Direction::Rows ? patch.length : patch.count;
}

/// Calls `convert(offset in the tensor, offset in the buffer, count)` for each adjacent run.
template <class Convert>
void for_each_run(const Patch& patch, const Convert& convert) {
  if (patch.direction == Direction::Rows || patch.stride == patch.count) {
    return convert(patch.offset, 0, patch.count * patch.length);
  }
  for (int64_t i = 0; i < patch.length; ++i) {
    convert(patch.offset + (i * patch.stride), i * patch.count, patch.count);
  }
}

}  // namespace

Lines<const float> Codec::read(const std::byte* tensor, const Patch& patch, float* buffer) const {
  if (!quantized_) {
    return {reinterpret_cast<const float*>(tensor) + patch.offset, patch.count, patch.length,
            patch.stride};
  }
  for_each_run(patch, [&](int64_t from, int64_t to, int64_t count) {
    kernels_.dequantize(affine_, reinterpret_cast<const uint8_t*>(tensor) + from, buffer + to,
                        count);
  });
  return {buffer, patch.count, patch.length, buffer_stride(patch)};
}

Lines<float> Codec::stage(std::byte* tensor, const Patch& patch, float* buffer) const {
  if (quantized_) return {buffer, patch.count, patch.length, buffer_stride(patch)};
  return {reinterpret_cast<float*>(tensor) + patch.offset, patch.count, patch.length, patch.stride};
}

void Codec::commit(const float* buffer, std::byte* tensor, const Patch& patch) const {
  if (!quantized_) return;
  for_each_run(patch, [&](int64_t to, int64_t from, int64_t count) {
    kernels_.quantize(affine_, buffer + from, reinterpret_cast<uint8_t*>(tensor) + to, count);
  });
}

}  // namespace octavo::cpu
