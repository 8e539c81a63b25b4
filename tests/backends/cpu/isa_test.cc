// Choosing an instruction set, and the tiles that only some processors have.
#include "octavo/kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/isa_test.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/amx_emulation.h"
#include "octavo/kernels/cpu/layers/amx-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

/// The scalar copy runs on every machine, with narrower registers. The other is the real one's
/// twin.
Tile emulated_amx_tile() {
#if HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_AVX3_DL
  return amx_tile<testing::EmulatedAmx>;
#else
  return nullptr;
#endif
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

#ifdef __aarch64__
#include <sys/auxv.h>
#else
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <fstream>
#include <iterator>
#include <set>

#include "backends/suite/layers.h"
#include "octavo/kernels/cpu/layers/convolution.h"
#include "octavo/kernels/cpu/layers/trust.h"
#include "octavo/kernels/cpu/peak.h"
#include "octavo/tensor/memory.h"

namespace octavo::testing {
namespace {

using cpu::Isa;

/// The emulated tile, by the instruction set whose packing it takes.
std::vector<std::pair<Isa, cpu::Tile>> emulated_amx_tiles() {
  using namespace cpu;
  std::vector<std::pair<Isa, Tile>> tiles;
  for (const Isa isa : supported_isas()) {
    if (const Tile tile = OCTAVO_DISPATCH(isa, emulated_amx_tile)()) tiles.emplace_back(isa, tile);
  }
  return tiles;
}

/// A random integer convolution with at least 64 inputs in a group, and its tensors.
class DeepLayer {
 public:
  explicit DeepLayer(Random& random) {
    filters_ = {.groups = one_of(random, {1, 1, 1, 2}),
                .group_inputs = one_of(random, {64, 65, 96, 128, 150}),
                .group_outputs = pick(random, 1, 70)};
    for (const int axis : {cpu::kHeight, cpu::kWidth}) {
      const cpu::WindowAxis along{one_of(random, {1, 1, 2, 3}), one_of(random, {1, 1, 2}),
                                  one_of(random, {1, 1, 1, 4})};
      filters_.window[axis] = along;
      geometry_.output[axis] = pick(random, 1, axis == cpu::kWidth ? 20 : 3);
      geometry_.padding[axis] = pick(random, 0, along.span(1) - 1);
      geometry_.input[axis] = along.span(geometry_.output[axis]) - geometry_.padding[axis];
    }
    const int64_t length = filters_.taps() * filters_.group_inputs;
    const int limit = one_of(random, {127, 127, 128});  // The last one spills.
    const Tensor weights = random_tensor(random, {filters_.weights()}, DType::Int16, -128, limit);
    filters_.read = [=](int64_t output, float* row) {
      std::copy_n(&weights.values<int16_t>()[output * length], length, row);
    };
    arithmetic_ = {.input = Affine{1, one_of(random, {0, 131})},
                   .weight_scales = std::vector(filters_.outputs(), 1.0F)};
    if (pick(random, 0, 1) == 0) arithmetic_.output = Affine{4096, 100};
    const int64_t pixels = geometry_.input[cpu::kHeight] * geometry_.input[cpu::kWidth];
    input_ = random_tensor(random, {pixels, filters_.inputs()}, DType::UInt8, 0, 255);
  }

  /// With `tile`, if there is one, in place of the instruction set's own.
  std::vector<std::byte> run(Isa isa, cpu::Tile tile, ThreadPool& pool) const {
    cpu::Convolution layer(isa, filters_, arithmetic_);
    if (tile != nullptr) const_cast<cpu::PackedLayer&>(layer.packed()).tile = tile;
    const cpu::Convolution::Schedule schedule(layer, geometry_, pool.threads());
    std::vector<std::byte> output(geometry_.output_pixels() * filters_.outputs() *
                                  layer.output_size());
    const std::shared_ptr<std::byte> scratch = allocate(schedule.scratch_bytes());
    schedule.run({.input = input_.data(), .output = output.data(), .scratch = scratch.get()}, pool);
    return output;
  }

 private:
  cpu::Filters filters_;
  cpu::Arithmetic arithmetic_;
  cpu::Geometry geometry_;
  Tensor input_;
};

TEST(Amx, TheEmulatedTileGivesTheBytesOfTheVectorTile) {
  ThreadPool pool(2);
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const DeepLayer layer(random);
    const std::vector<std::byte> expected = layer.run(Isa::Scalar, nullptr, pool);
    for (const auto& [isa, tile] : emulated_amx_tiles()) {
      ASSERT_TRUE(layer.run(isa, tile, pool) == expected) << to_string(isa) << ", seed " << seed;
    }
  }
}

TEST(Amx, RegistersAreConfiguredOnlyWhenTheyHaveOtherShapes) {
  for (const auto& [isa, tile] : emulated_amx_tiles()) {
    for (int round = 0; round < 2; ++round) {
      EmulatedAmx::release();
      EmulatedAmx::configurations = 0;
      EXPECT_TRUE(agrees_with_plain_loops(isa, tile));
      EXPECT_TRUE(agrees_with_plain_loops(isa, tile));
      EXPECT_EQ(EmulatedAmx::configurations, 1);
    }
  }
}

TEST(Isa, EveryTileTakesDeepLayersWithRaggedEnds) {
  for (int seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const Shape input = {1, pick(random, 1, 4), pick(random, 1, 19), pick(random, 13, 90)};
    const Layer layer = convolution_3x3(input, pick(random, 1, 70), 1, pick(random, 1, 2));
    Case test;
    const ValueId y = test.quantized_layer(random, layer, 1.0F / 64);
    ASSERT_TRUE(test.check(test.quantize(y, uint8(0.25F, 120)), kExact)) << "seed " << seed;
  }
}

TEST(Isa, TheTrialPassesRightTilesAndCatchesWrongOnes) {
  for (const Isa isa : cpu::supported_isas()) {
    EXPECT_TRUE(agrees_with_plain_loops(isa, cpu::matrix_tiles(isa).int8)) << to_string(isa);
  }
  static const cpu::Tile right = cpu::matrix_tiles(Isa::Scalar).int8;
  EXPECT_FALSE(agrees_with_plain_loops(Isa::Scalar, [](const cpu::TileJob& job) {
    cpu::TileJob without_spills = job;
    without_spills.spills = {};
    right(without_spills);
  }));
  EXPECT_FALSE(agrees_with_plain_loops(Isa::Scalar, [](const cpu::TileJob& job) {
    cpu::TileJob without_last_pixel = job;
    --without_last_pixel.pixels;
    right(without_last_pixel);
  }));
}

TEST(Isa, EachHasAPeak) {
  ThreadPool pool(1);
  for (const Isa isa : cpu::supported_isas()) {
    EXPECT_GT(cpu::measure_peak(isa, pool).integer_products, 0) << to_string(isa);
  }
}

// A tile that failed its trial would otherwise drop out of every test unnoticed.
TEST(Isa, AllThatTheProcessorHasAreSupported) {
  const std::vector<Isa> supported = cpu::supported_isas();
  std::vector<Isa> expected = {Isa::Scalar};
#ifdef __aarch64__
  expected.push_back(Isa::Neon);
  if ((::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) expected.push_back(Isa::NeonDot);
  if ((::getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) expected.push_back(Isa::NeonI8mm);
#else
  std::ifstream cpuinfo("/proc/cpuinfo");
  const std::set<std::string> flags{std::istream_iterator<std::string>(cpuinfo), {}};
  for (const auto& [flag, isa] : {std::pair{"avx2", Isa::Avx2},
                                  {"avx_vnni", Isa::AvxVnni},
                                  {"avx512bw", Isa::Avx512},
                                  {"avx512_vnni", Isa::CascadeLake},
                                  {"avx512_vbmi2", Isa::Avx512Vnni}}) {
    if (flags.contains(flag)) expected.push_back(isa);
  }
  constexpr int kGetPermissions = 0x1022;
  constexpr int kTileData = 18;
  uint64_t permitted = 0;
  ::syscall(SYS_arch_prctl, kGetPermissions, &permitted);
  if (((permitted >> kTileData) & 1) != 0) expected.push_back(Isa::Amx);
#endif
#ifdef OCTAVO_WITHOUT_AVX512
  std::erase_if(expected, [](Isa isa) { return isa >= Isa::Avx512; });
#endif
  EXPECT_THAT(supported, ::testing::IsSupersetOf(expected));
}

}  // namespace
}  // namespace octavo::testing

#endif
