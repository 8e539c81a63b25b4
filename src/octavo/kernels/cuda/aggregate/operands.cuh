// Reading with many loads in flight.
//
// A thread that converts each element as it arrives waits for memory once for each. `gather` asks
// for all of its packs first, and branches on the tensor's type once.
#pragma once

#include <limits>

#include "octavo/kernels/cuda/aggregate/operands.h"
#include "octavo/kernels/cuda/format.cuh"

namespace octavo::cuda {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// The number of a pack in its tensor. With 32 bits, an address is one instruction. It may wrap on
/// the way to a pack that exists.
using Index = uint32_t;

template <int kBytes>
using Words = Pack<uint32_t, (kBytes + 3) / 4>;

template <int kBytes>
__device__ __forceinline__ Words<kBytes> load_words(const std::byte* tensor, Index pack) {
  if constexpr (kBytes == 1) {
    return {{reinterpret_cast<const uint8_t*>(tensor)[pack]}};
  } else if constexpr (kBytes == 2) {
    return {{reinterpret_cast<const uint16_t*>(tensor)[pack]}};
  } else {
    return reinterpret_cast<const Words<kBytes>*>(tensor)[pack];
  }
}

// A decoder takes element `i` out of some words, where each has `kSize` bytes.

struct FloatDecoder {
  static constexpr int kSize = 4;
  __device__ float operator()(const uint32_t* words, int i) const {
    return __uint_as_float(words[i]);
  }
};

struct HalfDecoder {
  static constexpr int kSize = 2;
  __device__ float operator()(const uint32_t* words, int i) const {
    return from_half(static_cast<uint16_t>(words[i / 2] >> (16 * (i % 2))));
  }
};

/// Puts the byte in the fraction of 2^23, which is quicker than a conversion.
struct QuantizedDecoder {
  static constexpr int kSize = 1;
  static constexpr uint32_t kShift = 0x4B000000;
  Format format;
  __device__ float operator()(const uint32_t* words, int i) const {
    const float shifted = __uint_as_float(__byte_perm(words[i / 4], kShift, 0x7440 + (i % 4)));
    return (shifted - __uint_as_float(kShift + format.zero_point)) * format.scale;
  }
};

template <class T>
struct IntegerDecoder {
  static constexpr int kSize = sizeof(T);
  __device__ auto operator()(const uint32_t* words, int i) const {
    if constexpr (kSize == 8) {
      return static_cast<T>((uint64_t{words[(2 * i) + 1]} << 32) | words[2 * i]);
    } else if constexpr (kSize == 4) {
      return static_cast<T>(words[i]);
    } else {
      return __byte_perm(words[i / 4], 0, 0x4440 + (i % 4));
    }
  }
};

/// An input whose type is known when the kernel is compiled.
template <class T>
struct PlainInput {
  const std::byte* data;
};

template <class Work>
__device__ __forceinline__ void with_decoder(const RealInput& input, const Work& work) {
  if (input.format.type == Format::Type::Float32) return work(FloatDecoder());
  if (input.format.type == Format::Type::Float16) return work(HalfDecoder());
  work(QuantizedDecoder{input.format});
}

template <class Work>
__device__ __forceinline__ void with_decoder(const IntegerInput& input, const Work& work) {
  if (input.size == 8) return work(IntegerDecoder<int64_t>());
  if (input.size == 4) return work(IntegerDecoder<int32_t>());
  work(IntegerDecoder<uint8_t>());
}

template <class T, class Work>
__device__ __forceinline__ void with_decoder(const PlainInput<T>& /*input*/, const Work& work) {
  work(IntegerDecoder<T>());
}

/// What a kernel computes with.
float value_of(const RealInput&);
int64_t value_of(const IntegerInput&);
template <class T>
uint32_t value_of(const PlainInput<T>&);
template <class Input>
using ValueOf = decltype(value_of(Input()));

/// A pack, which is touched only if it is `present`.
struct Place {
  Index index;
  bool present = true;
};

template <class Value, int kWidth, int kCount>
using Packs = std::array<std::array<Value, kWidth>, kCount>;

/// Reads pack `k` from `locate(k)` packs after `origin`. One that is not present is decoded from
/// zero bits.
template <int kWidth, int kCount, class Input, class Locate>
__device__ __forceinline__ auto gather(const Input& input, Index origin, const Locate& locate) {
  Packs<ValueOf<Input>, kWidth, kCount> packs;
  with_decoder(input, [&]<class Decoder>(const Decoder& decode) {
    constexpr int kBytes = kWidth * Decoder::kSize;
    const std::byte* base = input.data + (size_t{origin} * kBytes);
    Words<kBytes> words[kCount] = {};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (const Place place = locate(k); place.present)
        words[k] = load_words<kBytes>(base, place.index);
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) packs[k][i] = decode(words[k].at, i);
    }
  });
  return packs;
}

template <int kWidth, class Input>
__device__ __forceinline__ auto read(const Input& input, Index pack) {
  return gather<kWidth, 1>(input, pack, [](int) { return Place{0}; })[0];
}

/// The inverse of `gather`. Results that are rounded already have no ties worth a true division.
template <size_t kWidth, size_t kCount, class Locate>
__device__ __forceinline__ void scatter(const RealOutput& output, Index origin,
                                        std::array<std::array<float, kWidth>, kCount> packs,
                                        const Locate& locate) {
  const auto store_all = [&](const Format& format) {
    std::byte* base = output.data + (size_t{origin} * kWidth * format.size());
#pragma unroll
    for (int k = 0; k < int{kCount}; ++k) {
      const Place place = locate(k);
      if (!place.present) continue;
      if (format.quantized()) {
        store_steps<kWidth>(base, int64_t{place.index} * kWidth, packs[k]);
      } else {
        store<kWidth>(format, base, int64_t{place.index} * kWidth, packs[k]);
      }
    }
  };
  if (output.format.type == Format::Type::Float32) return store_all({Format::Type::Float32});
  if (output.format.type == Format::Type::Float16) return store_all({Format::Type::Float16});
#pragma unroll
  for (auto& pack : packs) {
#pragma unroll
    for (float& value : pack)
      value = round_and_add(value * output.steps_in_one, output.format.zero_point);
  }
  store_all({Format::Type::UInt8});
}

template <size_t kWidth>
__device__ __forceinline__ void write(const RealOutput& output, Index pack,
                                      const std::array<float, kWidth>& values) {
  scatter(output, pack, std::array<std::array<float, kWidth>, 1>{values},
          [](int) { return Place{0}; });
}

/// Wraps.
__device__ __forceinline__ void write(const IntegerOutput& output, Index index,
                                      const std::array<int64_t, 1>& value) {
  if (output.size == 8) {
    reinterpret_cast<int64_t*>(output.data)[index] = value[0];
  } else if (output.size == 4) {
    reinterpret_cast<int32_t*>(output.data)[index] = static_cast<int32_t>(value[0]);
  } else {
    output.data[index] = static_cast<std::byte>(value[0]);
  }
}

/// As `grid_for`, with smaller blocks where large ones would leave multiprocessors idle.
inline Grid spread_grid(int64_t threads) {
  const int block = threads < int64_t{kBlock} * multiprocessors() ? kBlock / 4 : kBlock;
  return {ceil_div(threads, block), block};
}

/// NaN wins.
__device__ __forceinline__ float larger(float a, float b) { return b > a || isnan(b) ? b : a; }

}  // namespace octavo::cuda
