#include "octavo/backends/cuda/nms.h"

#include <thread>

#include "backends/cuda/check.h"
#include "octavo/backends/cpu/lower_nms.h"
#include "octavo/kernels/cuda/nms/nms.h"
#include "octavo/reference/reference.h"
#include "support/detections.h"

namespace octavo::testing {
namespace {

using cuda::kNmsRound;

/// A plan leaves small problems to the CPU, so this calls the kernels itself.
::testing::AssertionResult gpu_keeps_the_same(const Detections& detections) {
  static ThreadPool pool(1);
  const op::NonMaxSuppression op{detections.centred};
  const std::vector<Tensor> inputs = detections.inputs();
  const CudaTensor found = cuda::nms(cpu::nms_problem(op, inputs).rule, CudaTensor(inputs[0]),
                                     CudaTensor(inputs[1]), std::nullopt, pool);
  return all_close(found.to_host(), reference::evaluate(op, inputs)[0], 0, 0);
}

/// Unit squares along a line, each with a lower score than the one before.
Detections row_of_boxes(int64_t count, float step) {
  std::vector<float> boxes;
  std::vector<float> scores;
  for (int64_t i = 0; i < count; ++i) {
    const float left = step * static_cast<float>(i);
    boxes.insert(boxes.end(), {left, 0, left + 1, 1});
    scores.push_back(-static_cast<float>(i));
  }
  return {Tensor::of({1, count, 4}, boxes), Tensor::of({1, 1, count}, scores)};
}

TEST(GpuNms, AwkwardBoxesInOneRound) {
  Random random(1);
  // On either side of a warp, and of the sizes of blocks.
  for (const int64_t count : {1, 2, 17, 31, 32, 33, 64, 65, 130, 257, 513}) {
    for (int trial = 0; trial < 8; ++trial) {
      ASSERT_TRUE(gpu_keeps_the_same(awkward_detections(random, 1 + (trial % 2), 2, count)))
          << count << " boxes, trial " << trial;
    }
  }
}

TEST(GpuNms, AwkwardBoxesInSeveralRounds) {
  Random random(2);
  for (const int64_t count : {kNmsRound - 1, kNmsRound, kNmsRound + 1, 1500, 2100, 3000}) {
    for (const int64_t limit : {int64_t{300}, kNoLimit}) {
      Detections detections = awkward_detections(random, pick(random, 1, 2), 2, count);
      detections.limit = limit;
      ASSERT_TRUE(gpu_keeps_the_same(detections)) << count << " boxes, limit " << limit;
    }
  }
}

TEST(GpuNms, NothingToChooseFrom) {
  Random random(3);
  EXPECT_TRUE(gpu_keeps_the_same(awkward_detections(random, 2, 2, 0)));
  EXPECT_TRUE(gpu_keeps_the_same(awkward_detections(random, 2, 0, 5)));
  Detections detections = row_of_boxes(40, 1);
  detections.score_threshold = 1;
  EXPECT_TRUE(gpu_keeps_the_same(detections));
}

TEST(GpuNms, EachBoxDecidesTheNext) { EXPECT_TRUE(gpu_keeps_the_same(row_of_boxes(2500, 0.25F))); }

TEST(GpuNms, IdenticalBoxesLeaveTheFirst) {
  Detections detections = row_of_boxes(2500, 0);
  std::ranges::fill(detections.scores.values<float>(), 1);
  EXPECT_TRUE(gpu_keeps_the_same(detections));
}

TEST(GpuNms, ListsEndInDifferentRounds) {
  Detections detections = row_of_boxes(2500, 1);
  Random random(4);
  detections.scores = random_tensor(random, {1, 3, 2500});
  std::ranges::fill(detections.scores.values<float>().subspan(10, 4000), kAnyScore);
  detections.limit = 2000;
  EXPECT_TRUE(gpu_keeps_the_same(detections));
}

TEST(GpuNms, FewThreadsHoldAllTheBest) {
  Detections detections = row_of_boxes(12 * kNmsRound, 0.01F);
  const std::span<float> scores = detections.scores.values<float>();
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = -static_cast<float>(i % kNmsRound);
  detections.limit = 150;
  EXPECT_TRUE(gpu_keeps_the_same(detections));
}

TEST(GpuNms, SeveralCallersAtOnce) {
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    callers.emplace_back([seed] {
      Random random(seed);
      for (int trial = 0; trial < 5; ++trial)
        EXPECT_TRUE(gpu_keeps_the_same(awkward_detections(random, 1, 2, 60)));
    });
  }
}

TEST(GpuNms, PlanWithManyCandidatesAndNoLimit) {
  const Detections detections = row_of_boxes(5000, 0.01F);
  EXPECT_TRUE(matches_reference(detections.graph(), detections.inputs(), kExact));
}

}  // namespace
}  // namespace octavo::testing
