// The rule of non-maximum suppression, which the kernels of both devices follow.
//
// Boxes whose score is above a threshold are candidates. They are taken best first, the lower index
// first among equals, and each is kept unless a box that was kept before suppresses it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace octavo {

/// Finite, and with its corners in order. All zeros is the box that overlaps nothing.
struct alignas(16) Box {
  float left, top, right, bottom;
  /// Two boxes pass the IoU threshold only if their overlap is above the sum of their stakes, which
  /// settles most pairs without a division.
  float stake;

  constexpr float area() const { return (right - left) * (bottom - top); }
};

/// Sorts candidates best first, and holds the index in its low half. The score is not NaN.
constexpr uint64_t candidate_key(float score, int32_t index) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);  // The sum makes -0 equal to 0.
  const uint32_t descending = (bits >> 31) != 0 ? bits : bits ^ 0x7FFFFFFF;
  return (uint64_t{descending} << 32) | static_cast<uint32_t>(index);
}

class NmsRule {
 public:
  /// A smaller one counts as 0: a product that is nearly subnormal may round up by too much.
  static constexpr float kLeastStake = 1e-30F;
  /// Stakes are low by this share, which is far more than any rounding.
  static constexpr float kStakeSlack = 1e-4F;

  /// `centred` boxes are (x, y, width, height), and others are two opposite corners.
  constexpr NmsRule(int64_t limit, float iou_threshold, float score_threshold, bool centred = false)
      // Every pair passes a negative threshold, so the best box suppresses all others.
      : limit_(std::max<int64_t>(iou_threshold < 0 ? std::min<int64_t>(limit, 1) : limit, 0)),
        iou_threshold_(iou_threshold),
        score_threshold_(score_threshold),
        // overlap / (areas - overlap) > t where overlap > areas * t / (1 + t), but for rounding.
        stake_per_area_(iou_threshold / (1 + iou_threshold) * (1 - kStakeSlack)),
        centred_(centred) {}

  /// The most boxes that are kept of one class in one image.
  constexpr int64_t limit() const { return limit_; }
  constexpr float iou_threshold() const { return iou_threshold_; }
  constexpr float score_threshold() const { return score_threshold_; }
  constexpr bool centred() const { return centred_; }
  constexpr float stake_per_area() const { return stake_per_area_; }

  /// From four numbers. A box whose area is not a positive, finite number has IoU 0 with any other.
  constexpr Box box(const float* numbers) const {
    const float a = numbers[0];
    const float b = numbers[1];
    const float c = numbers[2];
    const float d = numbers[3];
    Box box = centred_ ? Box{a - (c / 2), b - (d / 2), a + (c / 2), b + (d / 2)}
                       : Box{std::min(a, c), std::min(b, d), std::max(a, c), std::max(b, d)};
    const float area = box.area();
    if (box.right > box.left && area > 0 && area <= std::numeric_limits<float>::max()) {
      const float stake = area * stake_per_area_;
      box.stake = stake < kLeastStake ? 0 : stake;
      return box;
    }
    return {};
  }

  /// True wherever `suppresses` is, and seldom elsewhere.
  static constexpr bool may_suppress(const Box& a, const Box& b) {
    return overlap(a, b) > a.stake + b.stake;
  }

  /// The order of the operations is ONNX Runtime's and TensorFlow's, so the rounding is theirs too.
  constexpr bool suppresses(const Box& a, const Box& b) const {
    const float shared = overlap(a, b);
    return shared > 0 && shared / (a.area() + b.area() - shared) > iou_threshold_;
  }

 private:
  // No operand is NaN, so each device may use its own instruction.
  static constexpr float lesser(float a, float b) {
#ifdef __CUDA_ARCH__
    return fminf(a, b);
#else
    return std::min(a, b);
#endif
  }
  static constexpr float greater(float a, float b) {
#ifdef __CUDA_ARCH__
    return fmaxf(a, b);
#else
    return std::max(a, b);
#endif
  }

  /// The area that the boxes share, if it is positive.
  static constexpr float overlap(const Box& a, const Box& b) {
    const float width = lesser(a.right, b.right) - greater(a.left, b.left);
    const float height = lesser(a.bottom, b.bottom) - greater(a.top, b.top);
    return greater(width, 0) * height;
  }

  int64_t limit_;
  float iou_threshold_;
  float score_threshold_;
  float stake_per_area_;
  bool centred_;
};

/// One call. Each class of each image is a *list* of scores, and lists do not affect each other.
struct NmsProblem {
  /// Kernels count boxes in 32 bits, with room to step past the end.
  static constexpr int64_t kMostBoxes = int64_t{1} << 30;

  NmsRule rule;
  const float* boxes;   ///< [images, count, 4]
  const float* scores;  ///< [images, classes, count]
  int64_t lists;
  int64_t classes;
  int32_t count;
  /// The result has a row for each kept box, with this many of (image, class, box), from the end.
  int columns;

  /// The most boxes that a list keeps.
  constexpr int32_t capacity() const {
    return static_cast<int32_t>(std::min<int64_t>(rule.limit(), count));
  }
  constexpr const float* boxes_of(int64_t list) const {
    return boxes + (list / classes * count * 4);
  }

  constexpr void write_row(int64_t list, int32_t box, int64_t* row) const {
    if (columns > 2) *row++ = list / classes;
    if (columns > 1) *row++ = list % classes;
    *row = box;
  }
};

}  // namespace octavo
