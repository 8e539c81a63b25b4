#pragma once

#include <optional>

#include "octavo/ir/graph.h"

namespace octavo {

/// x * scale + shift, where both are finite float32 constants that broadcast.
struct ScaleShift {
  ValueId x = 0;
  std::optional<Tensor> scale;
  std::optional<Tensor> shift;

  /// `node` in this form, if it adds, subtracts, multiplies or divides by a constant. May be null.
  static std::optional<ScaleShift> of(const Graph& graph, const Node* node);

  /// This, and then `next` on its result. Nothing if that would lose range or precision.
  std::optional<ScaleShift> then(const ScaleShift& next) const;
};

}  // namespace octavo
