// Inputs for non-maximum suppression.
#pragma once

#include <array>
#include <limits>

#include "octavo/ir/graph.h"
#include "support/tensors.h"

namespace octavo::testing {

inline constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
inline constexpr float kAnyScore = -std::numeric_limits<float>::infinity();

/// The operands of one NonMaxSuppression.
struct Detections {
  Tensor boxes;
  Tensor scores;
  int64_t limit = kNoLimit;
  float iou_threshold = 0.5F;
  float score_threshold = kAnyScore;
  bool centred = false;

  std::vector<Tensor> inputs() const {
    return {boxes, scores, Tensor::scalar(limit), Tensor::scalar(iou_threshold),
            Tensor::scalar(score_threshold)};
  }

  Graph graph() const {
    Graph graph;
    std::vector<ValueId> operands;
    for (const Tensor& input : inputs()) {
      operands.push_back(
          graph.add_input(std::to_string(operands.size()), input.dtype(), input.shape()));
    }
    graph.add_output("kept", graph.add(op::NonMaxSuppression{centred}, operands));
    return graph;
  }
};

/// Makes about one number in `period` NaN, infinite, a zero of either sign, huge or tiny.
inline void spoil(Random& random, Tensor& tensor, int64_t period) {
  using Limits = std::numeric_limits<float>;
  constexpr std::array kOdd = {
      Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), 0.0F, -0.0F,
      Limits::max(),       Limits::lowest(),   Limits::denorm_min()};
  for (float& value : tensor.values<float>()) {
    if (pick(random, 1, period) == 1) value = kOdd[pick(random, 0, kOdd.size() - 1)];
  }
}

/// Crowded boxes with every trap: equal scores, IoUs that equal the threshold, flipped corners,
/// boxes with no area, areas that overflow or underflow, and numbers that are none.
inline Detections awkward_detections(Random& random, int64_t images, int64_t classes,
                                     int64_t count) {
  const auto any_of = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[pick(random, 0, std::ssize(choices) - 1)];
  };
  const auto numbers = [&](const Shape& shape, double low, double high) {
    const DType dtype = any_of({DType::Int32, DType::Float32});
    return cast(random_tensor(random, shape, dtype, low, high), DType::Float32);
  };
  Detections made{
      .boxes = numbers({images, count, 4}, -2, 6),
      .scores = numbers({images, classes, count}, -3, any_of({-3.0, 3.0, 500.0})),
      .limit = any_of({int64_t{1}, int64_t{7}, int64_t{40}, int64_t{100}, kNoLimit, kNoLimit}),
      .iou_threshold = any_of({0.0F, 0.25F, 1.0F / 3, 0.5F, 0.5F, 0.7F, 1.0F}),
      .score_threshold = any_of({kAnyScore, kAnyScore, -2.0F, 0.0F}),
      .centred = pick(random, 0, 3) == 0};
  const float scale = any_of({1.0F, 1.0F, 1.0F, 0.1F, 3e-23F, 3e18F});
  const int64_t spread = any_of({0, 4, 12});
  const std::span<float> boxes = made.boxes.values<float>();
  for (size_t i = 0; i < boxes.size(); i += 4) {
    for (size_t axis = i; axis < i + 2; ++axis) {
      const auto shift = static_cast<float>(pick(random, 0, spread));
      boxes[axis] = (boxes[axis] + shift) * scale;
      boxes[axis + 2] = (boxes[axis + 2] + (made.centred ? 0 : shift)) * scale;
    }
  }
  spoil(random, made.boxes, 150);
  spoil(random, made.scores, 30);
  return made;
}

}  // namespace octavo::testing
