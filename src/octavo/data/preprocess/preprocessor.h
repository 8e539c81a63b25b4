#pragma once

#include <cstdint>
#include <optional>

#include "octavo/data/image/image.h"
#include "octavo/data/image/normalize.h"
#include "octavo/data/input.h"
#include "octavo/data/options.h"
#include "octavo/data/preprocess/recipe.h"
#include "octavo/kernels/cpu/isa.h"
#include "octavo/tensor.h"

namespace octavo::data {

/// How a model's input holds images.
struct ImageLayout {
  bool has_batch_axis = true;
  bool has_channel_axis = true;
  std::optional<bool> channels_first;  ///< Empty if the shape does not tell.
  int64_t channels = 3;
  Size size;  ///< 0 where it is open.
};

/// Makes tensors for one input of a model from RGB images. Several threads may use it at once.
class Preprocessor {
 public:
  /// Throws InputError if the input is not for images, or the options do not say how to fill it.
  Preprocessor(const Input& input, const Options& options);

  const Recipe& recipe() const { return recipe_; }
  bool has_batch_axis() const { return layout_.has_batch_axis; }

  /// A tensor of the input's rank, with a batch of one.
  Tensor operator()(const Image& rgb) const;

 private:
  cpu::Isa isa_;
  ImageLayout layout_;
  Recipe recipe_;
  Normalizer normalizer_;
};

}  // namespace octavo::data
