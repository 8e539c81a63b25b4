// The tile of every dense product: a few pixels by a few vectors of channels, summed in registers.
//
// `multiply_panel` takes a job through its tiles. It is a template over two things.
//
// Steps say how to multiply:
//
//     using Sums = I32;                              // or F32
//     static constexpr int pixels(int vectors);      // in a full tile
//     template <int kPixels, int kVectors>           // adds all of a tile's products
//     static void add(const TileJob&, Prefetcher&, const Origins<kPixels>&,
//                     Sums (&)[kPixels][kVectors]);
//
// Ends say what sums start from and what becomes of them:
//
//     template <int kPixels, int kVectors>
//     void start(const TileJob&, Sums (&)[kPixels][kVectors]) const;
//     template <int kPixels, int kVectors>           // only `count` of the pixels are real
//     void finish(const TileJob&, Sums (&)[kPixels][kVectors], int64_t first_pixel,
//                 int64_t count) const;
//
// The loop itself reads only the job's pixels, segments, spills, weights and `prefetch`.
#if defined(OCTAVO_KERNELS_CPU_LAYERS_MATRIX_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_LAYERS_MATRIX_TILE_INL_H
#undef OCTAVO_KERNELS_CPU_LAYERS_MATRIX_TILE_INL_H
#else
#define OCTAVO_KERNELS_CPU_LAYERS_MATRIX_TILE_INL_H
#endif

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/layers/epilogue-inl.h"
#include "octavo/kernels/cpu/layers/runs.h"

/// After a lambda's parameters, so that the vectors that it touches stay in registers.
#define OCTAVO_INLINED __attribute__((always_inline)) HWY_ATTR

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

inline constexpr bool kManyRegisters = kLanes == 16 || HWY_TARGET == HWY_NEON;
/// The most vectors in a panel.
inline constexpr int kMaxVectors = kManyRegisters ? 4 : 2;

/// Where the window of each of a tile's pixels begins.
template <int kPixels>
using Origins = const std::byte* [kPixels];

/// Fetches the next panel at an even pace while this one is used, a line a step at most.
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const TileJob& job, int vectors, int64_t tiles) : next_(job.weights) {
    if (!job.prefetch) return;
    next_ += std::ssize(job.offsets) * job.segment_bytes * vectors * kLanes;
    pace_ = std::min(kCacheLine, ceil_div(vectors * kVectorBytes, tiles));
  }

  /// Once for each step.
  HWY_INLINE void advance() {
    __builtin_prefetch(next_, 0, 2);
    next_ += pace_;
  }

 private:
  const std::byte* next_;
  int64_t pace_ = 0;
};

/// Calls `visit` with the weights of each live segment and its offset from a pixel's origin.
template <int kVectors, class Visit>
HWY_INLINE void for_each_segment(const TileJob& job, const Visit& visit) {
  const int64_t segment_weights = job.segment_bytes * kVectors * kLanes;
  const int64_t* segment = job.live.data();
  const int64_t* const last = &job.live.back();
  do {  // Loops that may run no times make GCC keep a second copy of the sums.
    visit(job.weights + (*segment * segment_weights), job.offsets[*segment]);
  } while (segment++ != last);
}

/// A step's four bytes in every lane.
template <class Vector>
HWY_INLINE Vector broadcast_step(const std::byte* input) {
  hn::TFromV<Vector> word;
  std::memcpy(&word, input, sizeof(word));
  return hn::Set(hn::DFromV<Vector>(), word);
}

/// The `index`th vector of packed weights.
template <class Vector>
HWY_INLINE Vector load_weights(const std::byte* weights, int64_t index) {
  return hn::Load(hn::DFromV<Vector>(),
                  reinterpret_cast<const hn::TFromV<Vector>*>(weights + (index * kVectorBytes)));
}

/// Broadcasts four bytes from each pixel, and gives them with each of the panel's next vectors to
/// `Product::multiply_add`.
template <class Product, class Sums, int kPixels, int kVectors>
HWY_INLINE void step(Sums (&sums)[kPixels][kVectors], const Origins<kPixels>& origins,
                     int64_t offset, const std::byte* weights) {
  Sums panel[kVectors];
  OCTAVO_UNROLLED
  for (int v = 0; v < kVectors; ++v) panel[v] = load_weights<Sums>(weights, v);
  OCTAVO_UNROLLED
  for (int p = 0; p < kPixels; ++p) {
    const Sums inputs = broadcast_step<Sums>(origins[p] + offset);
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      sums[p][v] = Product::multiply_add(sums[p][v], inputs, panel[v]);
    }
  }
}

/// One more step for each of the job's spills.
template <class Product, class Sums, int kPixels, int kVectors>
HWY_INLINE void add_spills(const TileJob& job, const Origins<kPixels>& origins,
                           Sums (&sums)[kPixels][kVectors]) {
  const std::byte* weights = job.spill_weights;
  for (const int64_t offset : job.spills) {
    step<Product>(sums, origins, offset, weights);
    weights += kVectors * kVectorBytes;
  }
}

/// Steps that are all alike, over weights laid out as [step][vector][lane][4 bytes].
template <class Product>
struct PlainSteps {
  using Sums = Product::Sums;

  /// As many as leave registers for the weights and the products.
  static constexpr int pixels(int vectors) {
    if (HWY_TARGET == HWY_EMU128) return 3;
    if (kManyRegisters) return vectors == 4 ? 6 : 8;
    if (vectors == 1) return 8;
    return Product::kTemporaries > 1 ? 5 : 6;
  }

  template <int kPixels, int kVectors>
  HWY_INLINE static void add(const TileJob& job, Prefetcher& prefetcher,
                             const Origins<kPixels>& origins, Sums (&sums)[kPixels][kVectors]) {
    for_each_segment<kVectors>(job, [&](const std::byte* weights, int64_t offset) OCTAVO_INLINED {
      const int64_t end = offset + job.segment_bytes;
      do {
        step<Product>(sums, origins, offset, weights);
        prefetcher.advance();
        weights += kVectors * kVectorBytes;
        offset += kStepBytes;
      } while (offset != end);
    });
    if constexpr (Product::kSpills) add_spills<Product>(job, origins, sums);
  }
};

/// One float in a step.
struct FloatProduct {
  using Sums = F32;
  static constexpr int kTemporaries = 0;
  static constexpr bool kSpills = false;
  HWY_INLINE static F32 multiply_add(F32 sums, F32 inputs, F32 weights) {
    return hn::MulAdd(inputs, weights, sums);
  }
};

/// Two int16 in a step or, with `kBytes`, four uint8 that meet int8 weights.
template <bool kDot, bool kBytes>
struct IntegerProduct {
  using Sums = I32;
  static constexpr int kTemporaries = kDot ? 0 : 1 + int{kBytes};
  static constexpr bool kSpills = kBytes;
  HWY_INLINE static I32 multiply_add(I32 sums, I32 inputs, I32 weights) {
    if constexpr (kBytes) return add_byte_products<kDot>(sums, inputs, weights);
    return add_word_products<kDot>(sums, inputs, weights);
  }
};
template <bool kDot>
using WordProduct = IntegerProduct<kDot, false>;
template <bool kDot>
using ByteProduct = IntegerProduct<kDot, true>;

using FloatSteps = PlainSteps<FloatProduct>;
template <bool kDot>
using ByteSteps = PlainSteps<ByteProduct<kDot>>;

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

/// Byte steps that sum each of the job's Runs in 16 bits. Those sums fill the registers, so the
/// 32-bit ones wait in memory. Instructions are assembly because GCC otherwise spills the wrong
/// ones.
struct RunSteps : ByteSteps<false> {
  template <int kPixels, int kVectors>
  HWY_INLINE static void add(const TileJob& job, Prefetcher& prefetcher,
                             const Origins<kPixels>& origins, I32 (&sums)[kPixels][kVectors]) {
    // One pixel waits for its weights, of which the plain steps read fewer.
    if (kPixels == 1 || job.runs == nullptr || job.live.size() != job.offsets.size()) {
      return ByteSteps<false>::add(job, prefetcher, origins, sums);
    }
    const Runs& runs = *job.runs;
    for (const Run& run : runs.singles) {
      step<ByteProduct<false>>(sums, origins, job.offsets[run.segment] + run.first_byte,
                               job.weights + run.weight_offset);
      prefetcher.advance();
    }
    const std::byte* vectors = runs.vectors.get();
    I32 wide[kPixels][kVectors];
    for_each_sum<kPixels, kVectors>([&](int p, int v) OCTAVO_INLINED {
      const I32 sum = hn::Add(sums[p][v], load_weights<I32>(vectors, v));
      asm("vmovaps %1, %0" : "=m"(wide[p][v].raw) : "v"(sum.raw));
    });
    const Run* run = runs.longer.data();
    const Run* const last = &runs.longer.back();
    do {
      vectors += kVectors * kVectorBytes;
      add_run(job, prefetcher, origins, *run, vectors, wide);
    } while (run++ != last);
    for_each_sum<kPixels, kVectors>([&](int p, int v) OCTAVO_INLINED { sums[p][v] = wide[p][v]; });
    add_spills<ByteProduct<false>>(job, origins, sums);
  }

 private:
  struct FirstPairs {
    HWY_INLINE static I32 multiply_add(I32 sums, I32 inputs, I32 weights) {
      asm volatile("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
      return sums;
    }
  };
  struct MorePairs {
    HWY_INLINE static I32 multiply_add(I32 sums, I32 inputs, I32 weights) {
      I32 pairs;
      asm volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs.raw) : "v"(inputs.raw), "v"(weights.raw));
      asm volatile("vpaddw %2, %1, %0" : "=v"(sums.raw) : "v"(sums.raw), "v"(pairs.raw));
      return sums;
    }
  };

  HWY_INLINE static void widen_into(I32& sums, I32 pairs, I32 offsets, I32 ones) {
    asm("vpaddw %2, %1, %1\n\tvpmaddwd %3, %1, %1\n\tvpaddd %0, %1, %1\n\tvmovaps %1, %0"
        : "+m"(sums.raw), "+&v"(pairs.raw)
        : "v"(offsets.raw), "v"(ones.raw));
  }

  template <int kPixels, int kVectors, class Visit>
  HWY_INLINE static void for_each_sum(const Visit& visit) {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      OCTAVO_UNROLLED
      for (int p = 0; p < kPixels; ++p) visit(p, v);
    }
  }

  template <int kPixels, int kVectors>
  HWY_INLINE static void add_run(const TileJob& job, Prefetcher& prefetcher,
                                 const Origins<kPixels>& origins, const Run& run,
                                 const std::byte* vectors, I32 (&wide)[kPixels][kVectors]) {
    const std::byte* weights = job.weights + run.weight_offset;
    int64_t offset = job.offsets[run.segment] + run.first_byte;
    const int64_t last = offset + run.bytes - kStepBytes;
    I32 pairs[kPixels][kVectors];
    for_each_sum<kPixels, kVectors>([&](int p, int v)
                                        OCTAVO_INLINED { pairs[p][v] = hn::Zero(kI32); });
    step<FirstPairs>(pairs, origins, offset, weights);
    prefetcher.advance();
    do {
      offset += kStepBytes;
      weights += kVectors * kVectorBytes;
      step<MorePairs>(pairs, origins, offset, weights);
      prefetcher.advance();
    } while (offset != last);
    static constexpr int32_t kOnes = 0x10001;
    I32 ones;  // Loaded anew for each run, since the steps have no register to spare.
    asm volatile("vpbroadcastd %1, %0" : "=v"(ones.raw) : "m"(kOnes));
    I32 offsets[kVectors];
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) offsets[v] = load_weights<I32>(vectors, v);
    for_each_sum<kPixels, kVectors>([&](int p, int v) OCTAVO_INLINED {
      widen_into(wide[p][v], pairs[p][v], offsets[v], ones);
    });
  }
};

#else
using RunSteps = ByteSteps<false>;
#endif

/// The fastest Steps for the integer panels of `pack_matrix`. See `PackedLayer::aim`.
template <bool kDot>
using PackedSteps = std::conditional_t<kDot, ByteSteps<true>, RunSteps>;

/// Starts every pixel's sums from the same `kVectors` vectors.
template <class Sums, int kPixels, int kVectors>
HWY_INLINE void start_from(const hn::TFromV<Sums>* initial, Sums (&sums)[kPixels][kVectors]) {
  OCTAVO_UNROLLED
  for (int p = 0; p < kPixels; ++p) {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      sums[p][v] = hn::LoadU(hn::DFromV<Sums>(), initial + (v * kLanes));
    }
  }
}

/// A layer's own Ends: the job's Epilogue.
struct EpilogueEnds {
  template <int kPixels, int kVectors>
  HWY_INLINE void start(const TileJob& job, I32 (&sums)[kPixels][kVectors]) const {
    start_from(job.epilogue->initial.data() + job.first_channel, sums);
  }
  template <int kPixels, int kVectors>
  HWY_INLINE void start(const TileJob& job, F32 (&sums)[kPixels][kVectors]) const {
    start_from(job.epilogue->bias.data() + job.first_channel, sums);
  }

  template <int kPixels, int kVectors>
  HWY_INLINE void finish(const TileJob& job, I32 (&sums)[kPixels][kVectors], int64_t first_pixel,
                         int64_t count) const {
    finish_integers(job, sums, first_pixel, count);
  }
  template <int kPixels, int kVectors>
  HWY_INLINE void finish(const TileJob& job, F32 (&sums)[kPixels][kVectors], int64_t first_pixel,
                         int64_t count) const {
    finish_floats(job, sums, first_pixel, count);
  }
};

/// How far a job has come.
struct Cursor {
  PixelWalker walker;
  Prefetcher prefetcher;
};

/// The job's next `tiles` tiles of `kPixels`.
template <class Steps, int kPixels, int kVectors, class Ends>
HWY_NOINLINE void run_tiles(const TileJob& job, const Ends& ends, Cursor& cursor, int64_t tiles) {
  for (; tiles > 0; --tiles) {
    const int64_t first_pixel = job.pixels - cursor.walker.left();
    const int64_t count = std::min<int64_t>(kPixels, cursor.walker.left());
    Origins<kPixels> origins;
    cursor.walker.take(origins);
    typename Steps::Sums sums[kPixels][kVectors];
    ends.start(job, sums);
    Prefetcher prefetcher = cursor.prefetcher;
    Steps::add(job, prefetcher, origins, sums);
    cursor.prefetcher = prefetcher;
    ends.finish(job, sums, first_pixel, count);
  }
}

/// Covers the job's pixels, in order, with full tiles and tiles of one pixel fewer, so that none is
/// mostly idle. The panel has `kVectors` vectors.
template <class Steps, int kVectors, class Ends>
HWY_INLINE void multiply_panel(const TileJob& job, const Ends& ends) {
  constexpr int kPixels = Steps::pixels(kVectors);
  const int64_t tiles = ceil_div(job.pixels, kPixels);
  Cursor cursor{PixelWalker(job), Prefetcher(job, kVectors, tiles)};
  if (job.pixels <= 2) return run_tiles<Steps, 1, kVectors>(job, ends, cursor, job.pixels);
  const int64_t short_tiles = std::min(tiles, (tiles * kPixels) - job.pixels);
  run_tiles<Steps, kPixels, kVectors>(job, ends, cursor, tiles - short_tiles);
  run_tiles<Steps, kPixels - 1, kVectors>(job, ends, cursor, short_tiles);
}

/// The same for a panel of `job.vectors`, which is at most `kVectors`.
template <class Steps, int kVectors = kMaxVectors, class Ends>
HWY_INLINE void multiply(const TileJob& job, const Ends& ends) {
  if constexpr (kVectors > 1) {
    if (job.vectors < kVectors) return multiply<Steps, kVectors - 1>(job, ends);
  }
  multiply_panel<Steps, kVectors>(job, ends);
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
