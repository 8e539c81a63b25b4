#include "octavo/nms.h"

#include "support/tensors.h"

namespace octavo::testing {
namespace {

// The second box covers half of the first, and the third stands apart.
const Tensor kBoxes = Tensor::of<float>({3, 4}, {0, 0, 2, 2, 0, 0, 1, 2, 5, 5, 6, 6});

TEST(Nms, OptionsNarrowTheResult) {
  const Tensor scores = Tensor::vector<float>({2, 3, -1});
  EXPECT_EQ(nms(kBoxes, scores), Tensor::vector<int64_t>({1, 0, 2}));
  EXPECT_EQ(nms(kBoxes, scores, {.max_output = 1}), Tensor::vector<int64_t>({1}));
  EXPECT_EQ(nms(kBoxes, scores, {.iou_threshold = 0.4F}), Tensor::vector<int64_t>({1, 2}));
  EXPECT_EQ(nms(kBoxes, scores, {.score_threshold = 0}), Tensor::vector<int64_t>({1, 0}));
}

TEST(Nms, EachAxisOfTheScoresIsAColumn) {
  const Tensor scores = Tensor::of<float>({2, 3}, {1, 2, 3, 3, 2, 1});
  EXPECT_EQ(nms(kBoxes, scores, {.max_output = 1}), Tensor::of<int64_t>({2, 2}, {0, 2, 1, 0}));
  EXPECT_EQ(nms(kBoxes.reshaped({1, 3, 4}), scores.reshaped({1, 2, 3}), {.max_output = 1}),
            Tensor::of<int64_t>({2, 3}, {0, 0, 2, 0, 1, 0}));
  EXPECT_EQ(nms(kBoxes, scores, {.max_output = 0}).shape(), (Shape{0, 2}));
}

}  // namespace
}  // namespace octavo::testing
