#include "octavo/runtime/recycler.h"

#include <gtest/gtest.h>

namespace octavo::testing {
namespace {

constexpr int64_t kLarge = 4 << 20;

TEST(Recycler, MemoryIsUsedAgainOnlyOnceItsTensorsAreGone) {
  Recycler recycler;
  Tensor view = recycler.make(DType::UInt8, {kLarge}).reshaped({2, kLarge / 2});
  const std::byte* const first = view.data();
  const Tensor other = recycler.make(DType::UInt8, {kLarge});
  EXPECT_NE(other.data(), first);
  view = {};
  const Tensor again = recycler.make(DType::Float32, {kLarge / 5});
  EXPECT_EQ(again.data(), first);
  EXPECT_EQ(again.shape(), Shape{kLarge / 5});
  EXPECT_EQ(recycler.bytes(), 2 * kLarge);
}

TEST(Recycler, ChangingSizesPileUpNoMemory) {
  Recycler recycler;
  for (const int64_t times : {1, 2, 3, 9, 4, 1}) {
    recycler.make(DType::UInt8, {times * kLarge});
    EXPECT_EQ(recycler.bytes(), times * kLarge);
  }
}

}  // namespace
}  // namespace octavo::testing
