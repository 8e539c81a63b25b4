// Ops that simulate quantization in training, as the Quantize and Dequantize that they stand for.
//
// The integers are int8, or int16 beyond 8 bits. A constant becomes Dequantize(integers), rounded
// as TensorFlow rounds it. A computed value is clipped first if the op uses less than the whole
// type.
#pragma once

#include <cstdint>
#include <vector>

#include "octavo/formats/common/term.h"

namespace octavo::recipes {

struct TrainedRange {
  /// One entry, or one for each index along `axis`.
  std::vector<float> min;
  std::vector<float> max;
  int64_t axis = -1;
  int64_t bits = 8;
  bool narrow = false;  ///< The lowest integer is not used.
};

/// FakeQuant: the range is shifted until 0 is one of its steps.
Term fake_quant(Term x, const TrainedRange& range);

/// QuantizeAndDequantize: 0 is the middle step if `is_signed`, else the lowest, and the range is
/// widened to suit.
Term quantize_and_dequantize(Term x, const TrainedRange& range, bool is_signed, bool ties_to_even);

}  // namespace octavo::recipes
