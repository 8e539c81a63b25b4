#include <bit>

#include "backends/suite/sketch.h"
#include "support/detections.h"

namespace octavo::testing {
namespace {

::testing::AssertionResult keeps_the_same(const Detections& detections) {
  return matches_reference(detections.graph(), detections.inputs(), kExact);
}

TEST(Nms, AwkwardBoxes) {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const Detections detections =
        awkward_detections(random, pick(random, 1, 2), pick(random, 1, 3), awkward_size(random));
    ASSERT_TRUE(keeps_the_same(detections)) << "trial " << trial;
  }
}

TEST(Nms, ManyShortListsWithFewCandidates) {
  Random random(6);
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t count = pick(random, 1, 200);
    const Detections detections = {random_tensor(random, {2, count, 4}),
                                   random_tensor(random, {2, pick(random, 2, 90), count}),
                                   pick(random, 1, 60), 0.3F,
                                   1 - (static_cast<float>(pick(random, 1, 40)) / 100)};
    ASSERT_TRUE(keeps_the_same(detections)) << "trial " << trial;
  }
}

TEST(Nms, ListsThatFewPassBesideListsThatManyPass) {
  Random random(7);
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t count = pick(random, 50, 1400);
    Tensor scores = random_tensor(random, {2, pick(random, 2, 40), count});
    const std::span<float> values = scores.values<float>();
    for (int64_t first = 0; first < scores.size(); first += count) {
      const float shift = std::array{-1.0F, 0.0F, 0.05F, 0.3F, 2.0F}[pick(random, 0, 4)];
      for (float& score : values.subspan(first, count)) score += shift;
    }
    const Detections detections = {random_tensor(random, {2, count, 4}), scores,
                                   pick(random, 1, 150), 0.3F, 0.98F};
    ASSERT_TRUE(keeps_the_same(detections)) << "trial " << trial;
  }
}

// Objects' scores are from one step of a float to forty octaves apart, and of either sign.
TEST(Nms, CrowdsWhoseScoresAreCloseOrFarApart) {
  Random random(8);
  for (int trial = 0; trial < 150; ++trial) {
    const int64_t count =
        trial < 9 ? (256 << (trial / 3)) + (trial % 3) - 1 : pick(random, 25, 600);
    const int64_t objects = pick(random, 1, 1 + (count / 12));
    const int64_t octaves = std::array{0, 7, 8, 9, 40}[pick(random, 0, 4)];
    const bool signs = pick(random, 0, 3) == 0;
    Tensor boxes = random_tensor(random, {1, count, 4}, DType::Float32, 0, 3);
    Tensor scores(DType::Float32, {1, 2, count});
    for (int64_t i = 0; i < count; ++i) {
      const int64_t object = pick(random, 0, objects - 1);
      for (int64_t corner = 0; corner < 4; ++corner) {
        boxes.values<float>()[(4 * i) + corner] +=
            static_cast<float>((20 * object) + (corner < 2 ? 0 : 10));
      }
      for (const int64_t first : {int64_t{0}, count}) {
        const int64_t steps = ((object % (octaves + 1)) << 23) + pick(random, -3, 3);
        const auto score =
            std::bit_cast<float>(std::bit_cast<int32_t>(1.0F) - static_cast<int32_t>(steps));
        scores.values<float>()[first + i] = signs && object % 2 == 1 ? -score : score;
      }
    }
    const int64_t limit = trial >= 9 && trial % 4 == 3 ? pick(random, 1, 40) : kNoLimit;
    ASSERT_TRUE(keeps_the_same({boxes, scores, limit})) << "trial " << trial;
  }
}

// Of two kept boxes, the first suppresses a late candidate, and the second only just fails to.
TEST(Nms, ANearMissDoesNotHideAHit) {
  constexpr int64_t kCount = 600;
  Tensor boxes(DType::Float32, {1, kCount, 4});
  Tensor scores(DType::Float32, {1, 1, kCount});
  const auto place = [&](int64_t i, float left, float right) {
    std::ranges::copy(std::array{left, 0.0F, right, 1.0F}, &boxes.values<float>()[4 * i]);
    scores.values<float>()[i] = static_cast<float>(kCount - i);
  };
  for (int64_t i = 0; i < kCount; ++i)
    place(i, static_cast<float>(10 * i), static_cast<float>((10 * i) + 4));
  place(0, 0, 3);
  place(1, 2, 4);
  place(kCount - 1, 0, 4);
  EXPECT_TRUE(keeps_the_same({boxes, scores, kNoLimit, 0.5F}));
}

// In each image, the last box lies within the first, and those between have no area.
TEST(Nms, LateCandidatesWhoseIouIsNearlyTheThreshold) {
  struct Case {
    float threshold, outer_side, inner_side;
  };
  constexpr int64_t kImages = 100;
  constexpr int64_t kCount = 100;
  for (const auto [threshold, outer_side, inner_side] : {
           Case{0.25F, 2, 1},
           Case{0.81F, 100, 90},
           Case{1, 3, 3},
           Case{0.25F, 2e-15F, 1e-15F},    // Areas are nearly subnormal.
           Case{0.25F, 1.8e19F, 1.6e19F},  // Their sum overflows.
           Case{0, 1e19F, 1e-4F},          // The IoU underflows.
           Case{0, 1e9F, 1e-14F},
       }) {
    Tensor boxes(DType::Float32, {kImages, kCount, 4});
    Tensor scores(DType::Float32, {kImages, 1, kCount});
    for (int64_t i = 0; i < scores.size(); ++i) {
      const int64_t image = i / kCount;
      const int64_t place = i % kCount;
      const float nudge = 1 + (static_cast<float>((2 * image) - kImages) * 3e-6F);
      const float side = place == 0 ? outer_side : place == kCount - 1 ? inner_side * nudge : 0;
      std::ranges::copy(std::array{0.0F, 0.0F, side, side}, &boxes.values<float>()[4 * i]);
      scores.values<float>()[i] = static_cast<float>(-place);
    }
    EXPECT_TRUE(keeps_the_same({boxes, scores, kNoLimit, threshold})) << outer_side;
  }
}

TEST(Nms, ListsOfSeveralBands) {
  Random random(2);
  for (int trial = 0; trial < 40; ++trial) {
    Detections detections = awkward_detections(random, 1, 2, pick(random, 300, 1500));
    detections.limit = std::min<int64_t>(detections.limit, 200);
    ASSERT_TRUE(keeps_the_same(detections)) << "trial " << trial;
  }
}

TEST(Nms, LongListsWithNoLimit) {
  Random random(5);
  for (int trial = 0; trial < 6; ++trial) {
    Detections detections = awkward_detections(random, 1, 1, pick(random, 1000, 2500));
    detections.limit = kNoLimit;
    ASSERT_TRUE(keeps_the_same(detections)) << "trial " << trial;
  }
}

TEST(Nms, NothingToChooseFrom) {
  Random random(3);
  for (const Shape& sizes : {Shape{0, 2, 5}, Shape{2, 0, 5}, Shape{2, 2, 0}}) {
    EXPECT_TRUE(keeps_the_same(awkward_detections(random, sizes[0], sizes[1], sizes[2])));
  }
}

TEST(Nms, OperandsOutOfRange) {
  Random random(4);
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  for (const int64_t count : {50, 200, 600, 12'000}) {
    const Tensor boxes = random_tensor(random, {1, count, 4});
    const Tensor scores =
        cast(random_tensor(random, {1, 2, count}, DType::Int32, -1, 1), DType::Float32);
    for (const int64_t limit : {0, -1}) EXPECT_TRUE(keeps_the_same({boxes, scores, limit}));
    for (const float threshold : {-0.5F, -1.0F, 1.5F, -kAnyScore, kAnyScore, kNan}) {
      EXPECT_TRUE(keeps_the_same({boxes, scores, 20, threshold})) << threshold;
      EXPECT_TRUE(keeps_the_same({boxes, scores, 20, 0.5F, threshold})) << threshold;
    }
  }
}

}  // namespace
}  // namespace octavo::testing
