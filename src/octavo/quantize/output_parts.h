#pragma once

#include <set>
#include <vector>

#include "octavo/quantize/statistics.h"

namespace octavo::quantizer {

/// The outputs that concatenate parts of such different sizes that one scale would crush some, as
/// it would scores beside boxes in pixels. Reshapes and transposes may follow each concatenation.
class OutputParts {
 public:
  /// The values that the statistics must cover.
  static std::set<ValueId> values(const Graph& graph);

  /// All three must outlive this.
  OutputParts(const Graph& graph, const Statistics& statistics, const Target& target);

  /// The Concat nodes whose parts clash, and the nodes from there to the outputs.
  const NodeSet& clashing_nodes() const { return clashing_; }

  /// The graph with outputs `y_0`, `y_1` and so on in place of each such output `y`.
  Graph split() const;

  /// Throws an InputError that names the parts of one of them.
  [[noreturn]] void refuse() const;

 private:
  /// The largest pieces of the value whose own parts can share a scale.
  std::vector<ValueId> pieces(ValueId value);
  bool clashes(ValueId value) const;
  Range range_of(ValueId value) const;

  const Graph& graph_;
  const Statistics& statistics_;
  const Target& target_;
  NodeSet clashing_;
  std::vector<std::vector<ValueId>> pieces_;  // For each output.
};

}  // namespace octavo::quantizer
