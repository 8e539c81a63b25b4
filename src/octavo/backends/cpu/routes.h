// Reading an operand where it lies, through the nodes that only pick or reorder its elements.
#pragma once

#include <optional>
#include <vector>

#include "octavo/backends/cpu/lowering.h"
#include "octavo/backends/cpu/windows.h"
#include "octavo/kernels/cpu/strided_copy.h"

namespace octavo::cpu {

/// A node that a step does not run, with the places of its other operands among the step's inputs.
struct Move {
  Op op;
  size_t first_operand = 0;
  size_t operand_count = 0;

  /// Adds those operands to `inputs`.
  static Move of(const Node& node, std::vector<ValueId>& inputs);
  std::span<const Fact> operands_in(const Operands& step) const;
  /// Of its result, if its first input has `shape`.
  Shape result_shape(const Shape& shape, const Operands& step) const;
};

/// The way from one of a step's inputs to an operand.
struct Route {
  int input = 0;
  std::vector<Move> moves;
  std::optional<Affine> quantization;  ///< If the input is uint8 that is dequantized on the way.
  float factor = 1;                    ///< Of the scalings on the way, that one's among them.
};

/// Follows `value` back as far as it can, and adds what the route reads to `inputs`. Unless
/// `rescales`, the route has no quantization or factor.
Route find_route(const Lowering& lowering, ValueId value, bool rescales,
                 std::vector<ValueId>& inputs);

/// The operands of a step in one call. One that no strides describe is first copied to scratch.
class RoutedOperands {
 public:
  RoutedOperands(Isa isa, const Operands& operands) : isa_(isa), operands_(&operands) {}

  /// Adds the next operand, and gives where its elements lie. It has at least two axes, and the
  /// last has stride 1, or with `may_repeat`, 0. Only while the step is being prepared.
  Window add(const Route& route, bool may_repeat);

  size_t scratch_bytes() const { return scratch_bytes_; }
  /// Makes the copies, and sets the address of each operand.
  void gather(const Call& call, std::span<const std::byte*> addresses) const;

 private:
  /// One of the step's inputs, or a place in scratch.
  struct Place {
    std::optional<int> input;
    size_t offset = 0;
  };
  struct Copy {
    StridedCopy loops;
    Place from;
    size_t to;
  };

  /// Makes the last operand's window dense.
  void copy(Window& window, size_t element_size);

  Isa isa_;
  const Operands* operands_;
  std::vector<Place> places_;
  std::vector<Copy> copies_;
  size_t scratch_bytes_ = 0;
};

}  // namespace octavo::cpu
