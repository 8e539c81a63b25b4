#include "octavo/ir/dim.h"

#include "octavo/base/integer.h"
#include "octavo/ir/broadcast.h"
#include "support/tensors.h"

namespace octavo {
namespace {

using testing::pick;

TEST(Dim, EqualFormulasAreTheSame) {
  const Dim h = Dim::symbol("h");
  const Dim w = Dim::symbol("w");
  const std::vector<std::pair<Dim, Dim>> cases = {
      {h + 2 - 2, h},
      {h + w, w + h},
      {h + h, h * 2},
      {h * w * 3, 3 * w * h},
      {(h - 1) / 2 + 1, (h + 1) / 2},
      {(h * 2 - 1) / 2 + 1, h},
      {h * w * 384 / (w * h * 12), 32},
      {h * w * 6 / (w * 3), h * 2},
      {broadcast(h, 1), h},
      {broadcast(h, 5), 5},
      {broadcast(broadcast(h, w), h), broadcast(w, h)},
  };
  for (size_t i = 0; i < cases.size(); ++i) EXPECT_TRUE(same(cases[i].first, cases[i].second)) << i;
}

TEST(Dim, ClaimsNothingThatCouldBeFalse) {
  const Dim h = Dim::symbol("h");
  EXPECT_FALSE(same(h / 2 * 2, h));
  EXPECT_FALSE(same(h / 2, (h + 1) / 2));
  EXPECT_FALSE(differ(h / 2, (h + 1) / 2));
  EXPECT_FALSE(same(broadcast(h, Dim::symbol("w")), h));
  EXPECT_FALSE(same(Dim::unknown(), Dim::unknown()));
  EXPECT_FALSE((h.non_negative() - 1).is_non_negative());
  EXPECT_TRUE((Dim(INT64_MAX) + 1).is_unknown());
  EXPECT_TRUE((h * INT64_MAX * 2).is_unknown());
}

TEST(Dim, LongArithmeticStaysSmall) {
  Dim a = Dim::symbol("h");
  Dim b = a;
  for (int i = 0; i < 20000; ++i) {
    a = a * a * (a + 1);
    b = b * b * (b + 1);
  }
  EXPECT_TRUE(same(a, b));
}

/// A Dim, and its value for one choice of the symbols.
struct Sample {
  Dim dim;
  int64_t value = 0;
};

Sample combine(int64_t operation, const Sample& a, const Sample& b) {
  if (operation == 0) return {a.dim + b.dim, a.value + b.value};
  if (operation == 1) return {a.dim - b.dim, a.value - b.value};
  if (operation == 2 || b.value <= 0) return {a.dim * b.dim, a.value * b.value};
  return {a.dim / b.dim, floor_div(a.value, b.value)};
}

TEST(Dim, EveryClaimHoldsForRandomArithmetic) {
  testing::Random random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<Sample> samples = {{Dim::symbol("h").non_negative(), pick(random, 0, 9)},
                                   {Dim::symbol("w").non_negative(), pick(random, 0, 9)}};
    for (const int64_t constant : {-2, 1, 2, 3, 4}) samples.push_back({constant, constant});
    while (samples.size() < 40) {
      const Sample a = samples[pick(random, 0, std::ssize(samples) - 1)];
      const Sample b = samples[pick(random, 0, round % 2 == 0 ? 6 : std::ssize(samples) - 1)];
      const Sample next = combine(pick(random, 0, 3), a, b);
      if (std::abs(next.value) > 1000) continue;
      ASSERT_TRUE(!next.dim.is_non_negative() || next.value >= 0) << round;
      for (const Sample& other : samples) {
        const Dim gap = next.dim - other.dim;
        ASSERT_TRUE(!gap.is_constant() || gap.is(next.value - other.value)) << round;
      }
      samples.push_back(next);
    }
  }
}

TEST(Broadcast, GivesShapesAndStrides) {
  EXPECT_EQ(broadcast_shapes({2, 1, 4}, {3, 1}), (Shape{2, 3, 4}));
  EXPECT_EQ(broadcast_shapes({1}, {0}), Shape{0});
  EXPECT_EQ(broadcast_strides({2, 1, 4}, {5, 2, 3, 4}), (Shape{0, 4, 0, 1}));
  EXPECT_THAT([] { broadcast_shapes({2, 3}, {2}); }, testing::throws_with("[2,3]", "[2]"));
}

}  // namespace
}  // namespace octavo
