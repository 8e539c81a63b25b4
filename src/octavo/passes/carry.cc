#include "octavo/passes/carry.h"

#include <algorithm>
#include <ranges>

namespace octavo {
namespace {

std::vector<int> sorted(std::vector<int> axes) {
  std::ranges::sort(axes);
  return axes;
}

/// The order that ranks axes by their keys, and equal keys by position.
Order order_by(const std::vector<int>& keys) {
  Permutation stored = identity_permutation(static_cast<int>(keys.size()));
  std::ranges::stable_sort(stored, {}, [&](int axis) { return keys[axis]; });
  return inverse(stored);
}

/// `axes` ascend.
Order without_axes(Order order, const std::vector<int>& axes) {
  for (const int axis : std::views::reverse(axes)) order.erase(order.begin() + axis);
  return order_by(order);
}

/// Restates one op. Each overload finds the result with the op unchanged and both orders alike.
class Carrier {
 public:
  Carrier(const Graph& graph, const Node& node, const Order& order)
      : graph_(graph), node_(node), order_(order), result_{node.op, order, order} {}

  std::optional<Carried> run() {
    const bool carried = std::visit([this](auto& op) { return restate(op); }, result_.op);
    return carried ? std::optional(result_) : std::nullopt;
  }

 private:
  template <class T>
  bool restate(T& /*op*/) const {
    return node_.is<op::Unary, op::Binary, op::Select, op::Cast>();
  }

  bool restate(op::Quantize& op) const { return op.per_tensor() || move_axis(op.axis); }
  bool restate(op::Dequantize& op) const { return op.per_tensor() || move_axis(op.axis); }
  bool restate(op::Concat& op) const { return move_axis(op.axis); }
  bool restate(op::Softmax& op) const { return move_axis(op.axis); }
  bool restate(op::CumSum& op) const { return move_axis(op.axis); }
  bool restate(op::LayerNorm& /*op*/) const { return order_.back() == rank() - 1; }
  bool restate(op::Pad& /*op*/) { return move_entries(2); }
  bool restate(op::Resize& /*op*/) { return move_entries(1); }
  bool restate(op::Tile& /*op*/) { return move_entries(1); }
  bool restate(op::Expand& /*op*/) { return move_entries(1); }

  bool restate(op::Slice& op) const {
    op.axes = permuted(order_, op.axes);
    return true;
  }

  bool restate(op::Reduce& op) {
    if (!op.keep_dims) result_.output = without_axes(order_, op.axes);
    op.axes = sorted(permuted(order_, op.axes));
    return true;
  }

  bool restate(op::ArgReduce& op) {
    if (!op.keep_dims) result_.output = without_axes(order_, {op.axis});
    return move_axis(op.axis);
  }

  bool restate(op::Gather& op) {
    Order keys = order_;
    keys.erase(keys.begin() + op.axis);
    keys.insert(keys.begin() + op.axis, graph_.fact(node_.inputs[1]).rank(), order_[op.axis]);
    result_.output = order_by(keys);
    return move_axis(op.axis);
  }

  bool restate(op::Squeeze& op) {
    result_.output = without_axes(order_, op.axes);
    op.axes = sorted(permuted(order_, op.axes));
    return true;
  }

  bool restate(op::Unsqueeze& op) {
    Order keys = order_;
    for (const int axis : op.axes)
      keys.insert(keys.begin() + axis, axis == 0 ? -1 : keys[axis - 1]);
    result_.output = order_by(keys);
    op.axes = sorted(permuted(result_.output, op.axes));
    return true;
  }

  /// Each group of axes is stored in one piece, where its innermost axis was.
  bool restate(op::Reshape& op) {
    const Dims& from = graph_.fact(node_.inputs[0]).dims;
    const Dims& to = graph_.fact(node_.output()).dims;
    std::vector<int> from_keys = order_;
    std::vector<int> to_keys(to.size(), -1);
    for (const AxisGroup& group : group_axes(from, to)) {
      if (group.from.empty()) return false;
      const int key = std::ranges::max(permuted(order_, group.from));
      for (const int axis : group.from) from_keys[axis] = key;
      for (const int axis : group.to) to_keys[axis] = key;
    }
    // Axes of size 1 may go anywhere. They go first, though after a batch that is stored first.
    const auto is_before_batch = [&](int key) { return key >= 0 && key < to_keys[0]; };
    if (!to.empty() && std::ranges::none_of(to_keys, is_before_batch)) {
      std::ranges::replace(to_keys, -1, int{to_keys[0]});
    }
    result_.input = order_by(from_keys);
    result_.output = order_by(to_keys);
    const Permutation stored = inverse(result_.output);
    result_.target =
        reshape_target(graph_, permuted(from, inverse(result_.input)), permuted(to, stored));
    if (result_.target) {
      op.allow_zero = false;
      return true;
    }
    // A 0 would copy the size of whichever axis is stored at its new position.
    const std::optional<Dims>& sizes = graph_.fact(node_.inputs[1]).elements;
    result_.entries = stored;
    return op.allow_zero ||
           (sizes && std::ranges::none_of(*sizes, [](const Dim& size) { return size.is(0); }));
  }

  int rank() const { return static_cast<int>(order_.size()); }

  bool move_axis(int& axis) const {
    axis = order_[axis];
    return true;
  }

  /// For an operand 1 that has `lists` entries for each axis.
  bool move_entries(int lists) {
    for (int list = 0; list < lists; ++list) {
      for (const int axis : inverse(order_)) result_.entries.push_back((list * rank()) + axis);
    }
    return graph_.fact(node_.inputs[1]).dims[0].is(std::ssize(result_.entries));
  }

  const Graph& graph_;
  const Node& node_;
  const Order& order_;
  Carried result_;
};

}  // namespace

int ordered_operands(const Node& node) {
  const int count = static_cast<int>(node.inputs.size());
  return node.is<op::Binary, op::Select, op::Concat>() ? count : std::min(count, 1);
}

Carried uncarried(const Graph& graph, const Node& node) {
  int rank = 0;
  for (int i = 0; i < ordered_operands(node); ++i) {
    rank = std::max(rank, graph.fact(node.inputs[i]).rank());
  }
  return {node.op, identity_permutation(rank),
          identity_permutation(node.outputs.empty() ? 0 : graph.fact(node.output()).rank())};
}

std::optional<Carried> carry(const Graph& graph, const Node& node, const Order& order) {
  return Carrier(graph, node, order).run();
}

}  // namespace octavo
