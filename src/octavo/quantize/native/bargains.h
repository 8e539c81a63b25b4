// What each layer could give up in accuracy for a faster kernel of this machine.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "octavo/quantize/draft.h"

namespace octavo::quantizer {

/// For an attention's scores, which have no weights, only `saving` counts.
struct Bargain {
  cpu::Budget budget;
  /// Of the layer's input: so wide that the kernel takes nearly all its values at full speed.
  Range range;
  double widening = 1;  ///< Over the range that the input has.
  double saving = 0;    ///< A share of the whole model's time.
};

/// A calibrated draft's, the slowest first for each layer or attention that has any. Open sizes are
/// those that `inputs` lead to, or 1 if it is empty.
std::map<NodeId, std::vector<Bargain>> find_bargains(const Draft& draft,
                                                     std::span<const Tensor> inputs);

/// Sets the draft's budgets and ranges. Weights that were fitted without them are dropped.
void strike(const std::map<NodeId, Bargain>& bargains, Draft& draft);

/// The origin of a layer's input.
ValueId origin_read_by(const Draft& draft, NodeId layer);

}  // namespace octavo::quantizer
