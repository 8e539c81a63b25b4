// Jobs that fold each line, or each part of one, to a result in [outer, parts, inner].
#pragma once

#include "octavo/kernels/cuda/aggregate/lines.h"

namespace octavo::cuda {

enum class Fold : uint8_t { Sum, Max, Min, Product };

struct FoldReals {
  static constexpr auto kName = "FoldReals";
  Lines lines;
  RealInput x;
  RealOutput y;
  Fold fold = Fold::Sum;
  float divisor = 1;  ///< Of each result.
};

/// Adds up uint8 elements as integers, less their zero point, and leaves their scale to `factor`.
struct SumBytes {
  static constexpr auto kName = "SumBytes";
  static constexpr int kWidest = 8;
  static constexpr int64_t kLongest = 1 << 23;
  Lines lines;
  RealInput x;
  RealOutput y;
  float factor = 1;
};

/// One element at a time. Sums and products wrap.
struct FoldIntegers {
  static constexpr auto kName = "FoldIntegers";
  Lines lines;
  IntegerInput x;
  IntegerOutput y;
  Fold fold = Fold::Sum;
  int64_t identity = 0;
};

/// The position of each line's extreme. NaN is both the largest and the smallest.
struct FindExtremes {
  static constexpr auto kName = "FindExtremes";
  Lines lines;
  RealInput reals;
  IntegerInput integers;  ///< In place of `reals` if it has a size, one element at a time.
  int64_t* y = nullptr;
  bool largest = true;
  bool last_of_ties = false;
};

}  // namespace octavo::cuda
