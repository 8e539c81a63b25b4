#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "support/errors.h"

namespace octavo {
namespace {

using testing::throws_with;

TEST(WithContext, PrefixesTheMessageAndKeepsTheClass) {
  const auto nested = [](void (*work)()) {
    return [=] { with_context("file", [&] { with_context("node", work); }); };
  };
  EXPECT_THAT(nested([] { fail("bad {}", 1); }), throws_with("file: node: bad 1"));
  EXPECT_THAT(nested([] { unsupported("no {}", "Loop"); }),
              throws_with<UnsupportedError>("file: node: no Loop"));
  EXPECT_THAT(nested([] { internal_error("oops"); }),
              throws_with<Error>("file: node: internal error: oops"));
  EXPECT_THROW(nested([] { throw std::bad_alloc(); })(), std::bad_alloc);
}

TEST(WithContext, ReturnsTheResult) {
  EXPECT_EQ(with_context("file", [] { return 7; }), 7);
}

TEST(Integer, DivisionRoundsAsRealNumbersDo) {
  for (int value = -20; value <= 20; ++value) {
    for (int divisor = 1; divisor <= 7; ++divisor) {
      const double quotient = static_cast<double>(value) / divisor;
      EXPECT_EQ(floor_div(value, divisor), std::floor(quotient));
      EXPECT_EQ(ceil_div(value, divisor), std::ceil(quotient));
      EXPECT_EQ(round_up(value, divisor), std::ceil(quotient) * divisor);
    }
  }
  EXPECT_EQ(ceil_div(INT64_MAX, 2), int64_t{1} << 62);
  EXPECT_EQ(floor_div(INT64_MIN + 1, 2), -(int64_t{1} << 62));
}

}  // namespace
}  // namespace octavo
