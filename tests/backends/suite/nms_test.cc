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
  const Tensor boxes = random_tensor(random, {1, 50, 4});
  const Tensor scores = random_tensor(random, {1, 2, 50});
  for (const int64_t limit : {0, -1}) EXPECT_TRUE(keeps_the_same({boxes, scores, limit}));
  for (const float threshold : {-0.5F, -1.0F, 1.5F, -kAnyScore, kAnyScore, kNan}) {
    EXPECT_TRUE(keeps_the_same({boxes, scores, 20, threshold})) << threshold;
    EXPECT_TRUE(keeps_the_same({boxes, scores, 20, 0.5F, threshold})) << threshold;
  }
}

}  // namespace
}  // namespace octavo::testing
