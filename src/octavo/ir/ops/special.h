// Ops that compute nothing.
#pragma once

#include <string>
#include <vector>

#include "octavo/tensor.h"

namespace octavo::op {

/// (float32 x) -> nothing. Shows x to the observer of the call, with its elements in any order.
struct Probe {
  static constexpr auto kName = "Probe";
  int slot = 0;
  bool operator==(const Probe&) const = default;
};

/// Stands for a foreign node that could not be read, so that loading finishes and every such node
/// is reported at once. A graph that has one can be inspected, but not run or written.
struct Opaque {
  static constexpr auto kName = "Opaque";
  struct Output {
    DType dtype = DType::Float32;
    Shape shape;
    bool operator==(const Output&) const = default;
  };
  std::string foreign_op;
  /// Why it could not be read. Empty if it only depends on a node that could not.
  std::string reason;
  std::vector<Output> outputs;  ///< As far as the file declares them.
  bool operator==(const Opaque&) const = default;
};

}  // namespace octavo::op
