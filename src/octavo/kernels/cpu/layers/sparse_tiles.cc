#include "octavo/kernels/cpu/layers/sparse_tiles.h"

#include <bit>

#include "octavo/kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/layers/sparse_tiles.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/layers/matrix_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanels = kSparseVectors / kMaxVectors;
constexpr int64_t kPanelStepBytes = kMaxVectors * kVectorBytes;

/// One pixel's part in one block.
struct Visit {
  const std::byte* inputs;
  uint64_t live;  ///< A bit for each step.
};

/// Each segment's steps, divided evenly among the fewest blocks.
struct Blocks {
  int64_t segment_steps;
  int64_t in_segment;

  explicit Blocks(int64_t segment_bytes)
      : segment_steps(segment_bytes / kStepBytes),
        in_segment(ceil_div(segment_steps, kSparseBlockSteps)) {}
  int64_t first_step(int64_t block) const { return segment_steps * block / in_segment; }
};

/// A band's sums come first in the kept memory, and then its Visits, by block.
int64_t sum_bytes(int64_t pixels) { return pixels * kSparseVectors * kVectorBytes; }

size_t kept_bytes(const PackedLayer& packed, int64_t pixels) {
  const int64_t blocks = std::ssize(packed.taps) * Blocks(packed.segment_bytes).in_segment;
  return sum_bytes(pixels) + (blocks * pixels * sizeof(Visit));
}

/// A bit for each of up to 64 steps.
HWY_INLINE uint64_t live_steps(const std::byte* input, int64_t steps) {
  uint64_t live = 0;
  for (int64_t step = 0; step < steps; step += kLanes) {
    const I32 words =
        load_first(kI32, reinterpret_cast<const int32_t*>(input) + step, steps - step);
    uint8_t bytes[8] = {};
    hn::StoreMaskBits(kI32, hn::Ne(words, hn::Zero(kI32)), bytes);
    live |= uint64_t{std::bit_cast<std::array<uint16_t, 4>>(bytes)[0]} << step;
  }
  return live;
}

int64_t count_live(const std::byte* input, int64_t steps) {
  int64_t count = 0;
  for (int64_t step = 0; step < steps; step += kSparseBlockSteps) {
    count += std::popcount(
        live_steps(input + (step * kStepBytes), std::min(kSparseBlockSteps, steps - step)));
  }
  return count;
}

void survey(const TileJob& job, std::byte* kept) {
  const Blocks blocks(job.segment_bytes);
  auto* visit = reinterpret_cast<Visit*>(kept + sum_bytes(job.pixels));
  for (const int64_t offset : job.offsets) {
    for (int64_t block = 0; block < blocks.in_segment; ++block) {
      const int64_t first = blocks.first_step(block);
      const int64_t steps = blocks.first_step(block + 1) - first;
      for (PixelWalker walker(job); walker.left() > 0; ++visit) {
        Origins<1> origin;
        walker.take(origin);
        const std::byte* inputs = origin[0] + offset + (first * kStepBytes);
        *visit = {inputs, live_steps(inputs, steps)};
      }
    }
  }
}

/// The weights are a memory operand, which saves an issue slot.
template <bool kDot>
HWY_INLINE I32 add_products(I32 sums, I32 inputs, const std::byte* weights) {
#if HWY_TARGET == HWY_AVX3_DL
  asm("vpdpbusd %2, %1, %0"
      : "+v"(sums.raw)
      : "v"(inputs.raw), "m"(*reinterpret_cast<const __m512i*>(weights)));
  return sums;
#else
  return add_byte_products<kDot>(sums, inputs, load_weights<I32>(weights, 0));
#endif
}

using PixelSums = I32[kPanels][kMaxVectors];
using PanelWeights = const std::byte* [kPanels];

/// Adds one block for all pixels, and meanwhile fetches the weights that lie `ahead` bytes on.
template <bool kDot>
HWY_NOINLINE void add_block(std::span<const Visit> visits, const PanelWeights& block, int64_t steps,
                            int64_t ahead, PixelSums* __restrict kept) {
  PanelWeights weights;
  std::ranges::copy(block, weights);
  const int64_t lines = ceil_div(steps * kPanelStepBytes, std::ssize(visits) * kCacheLine);
  for (const Visit& visit : visits) {
    for (const int64_t end = ahead + (lines * kCacheLine); ahead != end; ahead += kCacheLine) {
      OCTAVO_UNROLLED
      for (const std::byte* panel : weights) __builtin_prefetch(panel + ahead, 0, 2);
    }
    PixelSums& stored = *kept++;
    uint64_t live = visit.live;
    if (live == 0) continue;
    I32 sums[kSparseVectors];
    OCTAVO_UNROLLED
    for (int v = 0; v < kSparseVectors; ++v) sums[v] = stored[v / kMaxVectors][v % kMaxVectors];
    do {
      const int64_t step = std::countr_zero(live);
      const I32 inputs = broadcast_step<I32>(visit.inputs + (step * kStepBytes));
      OCTAVO_UNROLLED
      for (int v = 0; v < kSparseVectors; ++v) {
        const std::byte* row = weights[v / kMaxVectors] + (step * kPanelStepBytes);
        sums[v] = add_products<kDot>(sums[v], inputs, row + (v % kMaxVectors * kVectorBytes));
      }
      live &= live - 1;
    } while (live != 0);
    OCTAVO_UNROLLED
    for (int v = 0; v < kSparseVectors; ++v) stored[v / kMaxVectors][v % kMaxVectors] = sums[v];
  }
}

HWY_NOINLINE void finish_panel(const TileJob& job, const PixelSums* kept, int panel) {
  constexpr int kPixels = 4;
  for (int64_t first = 0; first < job.pixels; first += kPixels) {
    const int64_t count = std::min<int64_t>(kPixels, job.pixels - first);
    I32 sums[kPixels][kMaxVectors];
    OCTAVO_UNROLLED
    for (int p = 0; p < kPixels; ++p) {
      OCTAVO_UNROLLED
      for (int v = 0; v < kMaxVectors; ++v)
        sums[p][v] = kept[first + std::min<int64_t>(p, count - 1)][panel][v];
    }
    EpilogueEnds().finish(job, sums, first, count);
  }
}

template <bool kDot>
void multiply_sparsely(TileJob job, const PackedLayer& packed, std::span<const Panel> panels,
                       std::byte* kept) {
  const Blocks blocks(job.segment_bytes);
  const int64_t count = std::ssize(job.offsets) * blocks.in_segment;
  const int64_t panel_bytes = blocks.first_step(count) * kPanelStepBytes;
  auto* sums = reinterpret_cast<PixelSums*>(kept);
  const auto* visits = reinterpret_cast<const Visit*>(kept + sum_bytes(job.pixels));
  for (size_t first = 0; first < panels.size(); first += kPanels) {
    // The last panel stands in for any that are missing.
    const auto panel = [&](int index) -> const Panel& {
      return panels[std::min(first + index, panels.size() - 1)];
    };
    for (int index = 0; index < kPanels; ++index) {
      I32 initial[1][kMaxVectors];
      job.first_channel = panel(index).first_channel;
      EpilogueEnds().start(job, initial);
      for (int64_t p = 0; p < job.pixels; ++p) std::ranges::copy(initial[0], sums[p][index]);
    }
    for (int64_t block = 0; block < count; ++block) {
      const int64_t first_step = blocks.first_step(block);
      const int64_t steps = blocks.first_step(block + 1) - first_step;
      PanelWeights weights;
      for (int index = 0; index < kPanels; ++index) {
        weights[index] =
            packed.weights.get() + panel(index).weight_offset + (first_step * kPanelStepBytes);
      }
      const int64_t ahead =
          (steps * kPanelStepBytes) + (block + 1 == count ? (kPanels - 1) * panel_bytes : 0);
      add_block<kDot>({visits + (block * job.pixels), static_cast<size_t>(job.pixels)}, weights,
                      steps, ahead, sums);
    }
    for (int index = 0; index < kPanels && first + index < panels.size(); ++index) {
      packed.aim(job, panel(index), {});
      finish_panel(job, sums, index);
    }
  }
}

}  // namespace

SparseTiles sparse_tiles_for(Isa isa) {
  return for_products(isa, []<bool kDot>() {
    return SparseTiles{count_live, kept_bytes, survey, multiply_sparsely<kDot>};
  });
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

SparseTiles sparse_tiles(Isa isa) { return OCTAVO_DISPATCH(isa, sparse_tiles_for)(isa); }

}  // namespace octavo::cpu
#endif
