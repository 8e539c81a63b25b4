#include "octavo/kernels/cuda/activation.cuh"
#include "octavo/kernels/cuda/elementwise/bytes.h"
#include "octavo/kernels/cuda/movement/indexer.cuh"

namespace octavo::cuda {
namespace {

constexpr size_t kPacks = 2;
using Packs = Share<kPacks>;

__global__ void look_up_bytes(const LookUpBytes job) {
  using Words = Pack<uint32_t, 4>;
  static_assert(kBlock == 256, "each thread brings one entry");
  __shared__ uint8_t table[kBlock];
  const uint8_t entry = __ldg(job.table + threadIdx.x);
  const int32_t whole = job.count / static_cast<int32_t>(sizeof(Words));
  const Packs share(blockIdx.x, whole);
  begin_kernel();
  std::array<Words, kPacks> packs{};
#pragma unroll
  for (size_t i = 0; i < kPacks; ++i) {
    if (share.has(i)) packs[i] = reinterpret_cast<const Words*>(job.from)[share.at(i)];
  }
  table[threadIdx.x] = entry;
  __syncthreads();
#pragma unroll
  for (size_t i = 0; i < kPacks; ++i) {
#pragma unroll
    for (uint32_t& word : packs[i].at) {
      word = table[word & 0xFF] | (table[(word >> 8) & 0xFF] << 8) |
             (table[(word >> 16) & 0xFF] << 16) | (uint32_t{table[word >> 24]} << 24);
    }
    if (share.has(i)) reinterpret_cast<Words*>(job.to)[share.at(i)] = packs[i];
  }
  const int64_t rest = (whole * int64_t{sizeof(Words)}) + thread_index();
  if (rest < job.count) job.to[rest] = table[job.from[rest]];
}

template <int kPack>
using Bytes = Pack<uint32_t, (kPack + 3) / 4>;

template <int kPack>
__device__ __forceinline__ std::array<Bytes<kPack>, kPacks> fetch(const Broadcast& operand,
                                                                  const Positions<kPacks>& firsts) {
  const Positions<kPacks> offsets = locate(operand.indexer, firsts);
  std::array<Bytes<kPack>, kPacks> packs;
#pragma unroll
  for (size_t i = 0; i < kPacks; ++i) {
    const std::byte* first = operand.data + offsets[i];
    if (kPack > 1 && operand.access == Broadcast::Access::Adjacent) {
      packs[i] = *reinterpret_cast<const Bytes<kPack>*>(first);
    } else {
#pragma unroll
      for (uint32_t& word : packs[i].at) word = static_cast<uint32_t>(*first) * 0x01010101U;
    }
  }
  return packs;
}

/// Byte `index` less the zero point. It is put in the low bits of kRoundingShift.
template <int kPack>
__device__ __forceinline__ float centred(const Bytes<kPack>& bytes, int index, int32_t zero_point) {
  const uint32_t bits =
      __byte_perm(bytes.at[index / 4], __float_as_uint(kRoundingShift), 0x7650 + (index % 4));
  return __uint_as_float(bits) - (kRoundingShift + static_cast<float>(zero_point));
}

template <int kPack, bool kMultiply>
__global__ void combine_bytes(const __grid_constant__ CombineBytes job) {
  const Packs share(blockIdx.x, job.count / kPack);
  Positions<kPacks> firsts = share.positions();
#pragma unroll
  for (int32_t& first : firsts) first *= kPack;
  begin_kernel();
  const auto a = fetch<kPack>(job.a, firsts);
  const auto b = fetch<kPack>(job.b, firsts);
#pragma unroll
  for (size_t pack = 0; pack < kPacks; ++pack) {
    Floats<kPack> steps;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const float x = centred<kPack>(a[pack], i, job.a.format.zero_point);
      const float y = centred<kPack>(b[pack], i, job.b.format.zero_point);
      const float exact =
          kMultiply ? x * y * job.a_factor : fmaf(x, job.a_factor, y * job.b_factor);
      steps[i] = round_and_add(fminf(fmaxf(exact, job.low), job.high), job.zero_point);
    }
    if (share.has(pack)) store_steps<kPack>(job.to, firsts[pack], steps);
  }
}

template <int kPack>
void start_combining(Stream& stream, const CombineBytes& job) {
  start(stream, Packs::grid(job.count / kPack),
        job.multiply ? combine_bytes<kPack, true> : combine_bytes<kPack, false>, job);
}

/// A thread keeps to its columns for this many rows, and so reads their scales and shifts once.
constexpr int kRows = 8;

__global__ void scale_bytes(const ScaleBytes job) {
  constexpr int kPack = ScaleBytes::kPack;
  const auto [band, pack] = job.row_packs.divide(static_cast<int32_t>(thread_index()));
  const int64_t rows = job.rows - (int64_t{band} * kRows);
  const int64_t stride = int64_t{job.row_packs.value()} * kPack;
  const int32_t column = pack * kPack;
  const int64_t first = (stride * kRows * band) + column;
  begin_kernel();
  if (rows <= 0) return;
  std::array<Bytes<kPack>, kRows> bytes;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (row >= rows) break;
    bytes[row] = *reinterpret_cast<const Bytes<kPack>*>(job.x.data + first + (row * stride));
  }
  const auto row_or = [&](const ScaleBytes::Operand& operand, float neutral) {
    if (operand.data != nullptr) return load<kPack>(operand.format, operand.data, column);
    Floats<kPack> values;
#pragma unroll
    for (float& value : values) value = neutral;
    return values;
  };
  const Floats<kPack> scales = row_or(job.scale, 1);
  const Floats<kPack> shifts = row_or(job.shift, 0);
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (row >= rows) break;
    Floats<kPack> values;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const float x = centred<kPack>(bytes[row], i, job.x.format.zero_point) * job.x.format.scale;
      values[i] = (x * scales[i]) + shifts[i];
    }
    if (job.clips) for_each_value(values, [&](float x) { return clip(x, job.low, job.high); });
    for_each_value(values, [&](float x) { return to_steps(job.format, x); });
    store_steps<kPack>(job.to, first + (row * stride), values);
  }
}

}  // namespace

OCTAVO_CUDA_JOB(LookUpBytes) {
  start(stream, Packs::grid(ceil_div(job.count, 16)), look_up_bytes, job);
}

OCTAVO_CUDA_JOB(ScaleBytes) {
  constexpr int kThreads = 128;
  const int64_t threads = ceil_div(job.rows, kRows) * job.row_packs.value();
  start(stream, {ceil_div(threads, kThreads), kThreads}, scale_bytes, job);
}

OCTAVO_CUDA_JOB(CombineBytes) {
  switch (job.pack) {
    case 16: return start_combining<16>(stream, job);
    case 8: return start_combining<8>(stream, job);
    case 4: return start_combining<4>(stream, job);
    default: return start_combining<1>(stream, job);
  }
}

}  // namespace octavo::cuda
