#include "octavo/passes/transposes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "octavo/passes/builder.h"
#include "octavo/passes/carry.h"
#include "octavo/passes/query.h"
#include "octavo/passes/volumes.h"

namespace octavo {
namespace {

/// The transpose that takes a tensor stored in one order to another.
Permutation between(const Order& from, const Order& to) { return permuted(from, inverse(to)); }

/// Whether a value of `dims` has its elements in another sequence in one order than in the other.
bool orders_differ(const Dims& dims, const Order& a, const Order& b) {
  return !keeps_order(permuted(dims, inverse(a)), between(a, b));
}

bool is_plain(const Order& order) { return std::ranges::is_sorted(order); }

/// `order` for the same value with axes of size 1 in front, up to `rank`.
Order raised(const Order& order, int rank) {
  const int added = rank - static_cast<int>(order.size());
  Order result = identity_permutation(added);
  for (const int axis : order) result.push_back(added + axis);
  return result;
}

/// The order in which a spatial node reads and writes once it is in `layout`.
std::optional<Order> spatial_order(const Graph& graph, const Node& node,
                                   std::optional<Layout> layout) {
  const std::optional<Layout> own = layout_of(node.op);
  if (!own || !layout || own == layout) return {};
  return permutation_to(*own, graph.fact(node.inputs[0]).rank());
}

bool reorders_computed(const Graph& graph, const Node& node) {
  const auto* transpose = node.as<op::Transpose>();
  return transpose != nullptr && !is_stored(graph, node.inputs[0]) &&
         !keeps_order(graph.fact(node.inputs[0]).dims, transpose->permutation);
}

/// The order in which a value's users would like it, or nothing if that is not clear.
using Wish = std::optional<Order>;

class TransposeCarrier {
 public:
  /// An `eager` one carries nothing past an op.
  TransposeCarrier(const Graph& source, std::optional<Layout> layout, bool eager)
      : source_(source),
        layout_(layout),
        eager_(eager),
        copier_(source),
        uses_(source.use_counts()),
        volumes_(guess_volumes(source)) {
    for (const Value& value : source.values()) {
      orders_.push_back(identity_permutation(value.fact.rank()));
    }
    wishes_.assign(orders_.begin(), orders_.end());
  }

  /// Nothing if it is seen to transpose more than `most` elements.
  std::optional<Graph> run(double most = HUGE_VAL) {
    for (const Node& node : std::views::reverse(source_.nodes())) pass_wish_back(node);
    for (const Node& node : source_.nodes()) {
      visit(node);
      if (elements_ > most) return {};
    }
    for (const Port& port : source_.outputs()) {
      copier_.map(port.value, plain(port.value));
      orders_[port.value] = identity_permutation(source_.fact(port.value).rank());
    }
    return copier_.finish();
  }

 private:
  std::optional<Carried> try_carry(const Node& node, const Order& order) const {
    if (eager_ || (!layout_ && node.is<op::Quantize, op::Dequantize>())) return {};
    return carry(source_, node, order);
  }

  /// The order in which the node would like its ordered operands.
  Wish wish_of(const Node& node) const {
    if (auto order = spatial_order(source_, node, layout_)) return order;
    const Carried as_is = uncarried(source_, node);
    if (node.outputs.size() != 1) return as_is.input;
    const Wish& later = wishes_[node.output()];
    if (const auto* transpose = node.as<op::Transpose>()) {
      return later ? Wish(between(*later, transpose->permutation)) : later;
    }
    if (node.is<op::LayerNorm>() || !try_carry(node, as_is.input)) return as_is.input;
    if (node.is<op::Reduce, op::ArgReduce>()) return {};
    if (later && is_plain(*later)) return as_is.input;
    return is_reshaping(node) || as_is.input.size() != as_is.output.size() ? Wish() : later;
  }

  /// Among several users, one that needs a reordering beats one that is unclear, which beats one
  /// that needs none.
  void pass_wish_back(const Node& node) {
    const Wish wish = wish_of(node);
    if (wish && is_plain(*wish)) return;
    for (int i = 0; i < ordered_operands(node); ++i) {
      Wish& earlier = wishes_[node.inputs[i]];
      if (wish && wish->size() == orders_[node.inputs[i]].size()) {
        earlier = wish;
      } else if (earlier && is_plain(*earlier)) {
        earlier.reset();
      }
    }
  }

  void visit(const Node& node) {
    if (const auto* transpose = node.as<op::Transpose>()) {
      copier_.map(node.output(), copier_.mapped(node.inputs[0]));
      orders_[node.output()] = permuted(orders_[node.inputs[0]], transpose->permutation);
    } else if (node.is<op::Probe>()) {
      copier_.copy(node);
    } else if (node.is<op::ShapeOf>() && !is_plain(orders_[node.inputs[0]])) {
      const ValueId sizes = copier_.add(node.op, copier_.mapped_inputs(node), node.name);
      copier_.copy(node, op::Gather{}, {sizes, indices(orders_[node.inputs[0]])});
    } else if (const auto order = spatial_order(source_, node, layout_); order && layout_) {
      add(node, {with_layout(node.op, *layout_), *order, *order});
    } else {
      add(node, cheapest(node));
    }
  }

  /// The node as it is, or in the order of one of its operands.
  Carried cheapest(const Node& node) {
    Carried best = uncarried(source_, node);
    const int rank = static_cast<int>(best.input.size());
    std::vector<Order> orders;
    for (int i = 0; i < ordered_operands(node); ++i) {
      const Order order = raised(orders_[node.inputs[i]], rank);
      if (!is_plain(order) && std::ranges::count(orders, order) == 0) orders.push_back(order);
    }
    for (const Order& order : orders) {
      auto carried = try_carry(node, order);
      if (!carried) continue;
      const double now = cost_before(node, *carried);
      const double saving =
          cost_before(node, best) + cost_after(node, best) - now - cost_after(node, *carried);
      // At equal cost a transpose waits, so that a layer stays next to its activation.
      const bool waits = now == 0 && (uses_[node.inputs[0]] == 1 || cost_before(node, best) == 0);
      if (saving > 0 || (saving == 0 && waits)) best = std::move(*carried);
    }
    return best;
  }

  double cost_before(const Node& node, const Carried& carried) {
    const int rank = static_cast<int>(carried.input.size());
    double cost = 0;
    for (int i = 0; i < ordered_operands(node); ++i) {
      const ValueId value = node.inputs[i];
      const Order order = raised(orders_[value], rank);
      if (source_.constant(value) != nullptr ||
          (layout_ && is_quantized_constant(source_, value)) ||
          transposed_.contains({copier_.mapped(value), between(order, carried.input)})) {
        continue;
      }
      Dims dims = source_.fact(value).dims;
      dims.insert(dims.begin(), rank - dims.size(), 1);
      const bool shared = is_plain(carried.input) && wishes_[value] == carried.input;
      if (orders_differ(dims, order, carried.input))
        cost += volumes_[value] / (shared ? uses_[value] : 1);
    }
    return cost;
  }

  double cost_after(const Node& node, const Carried& carried) const {
    const Wish& wish = wishes_[node.output()];
    const bool undone =
        wish && orders_differ(source_.fact(node.output()).dims, carried.output, *wish);
    return undone ? volumes_[node.output()] : 0;
  }

  void add(const Node& node, const Carried& carried) {
    std::vector<ValueId> inputs;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const bool ordered = i < ordered_operands(node) && !is_plain(carried.input);
      inputs.push_back(ordered ? stored_as(node.inputs[i], carried.input) : plain(node.inputs[i]));
    }
    copier_.set_scope(node.name);
    if (carried.target) {
      inputs[1] = copier_.ints(*carried.target);
    } else if (!carried.entries.empty()) {
      inputs[1] = copier_.add(op::Gather{}, {inputs[1], indices(carried.entries)});
    }
    copier_.copy(node, carried.op, inputs);
    if (!node.outputs.empty()) orders_[node.output()] = carried.output;
  }

  ValueId indices(const std::vector<int>& list) { return copier_.ints({list.begin(), list.end()}); }

  ValueId plain(ValueId value) {
    return stored_as(value, identity_permutation(source_.fact(value).rank()));
  }

  /// The new value that holds an old one in `order`, which may have more axes to broadcast along.
  ValueId stored_as(ValueId value, const Order& order) {
    const ValueId stored = copier_.mapped(value);
    const int rank = static_cast<int>(order.size());
    const Permutation permutation = between(raised(orders_[value], rank), order);
    const Value& old = source_.value(value);
    const bool is_one_element = old.fact.shape() == Shape(old.fact.rank(), 1);
    if (is_plain(permutation) || (old.fact.rank() < rank && is_one_element)) return stored;
    if (const auto done = transposed_.find({stored, permutation}); done != transposed_.end()) {
      return done->second;
    }
    const Node* transpose = source_.produced_by<op::Transpose>(value);
    copier_.set_scope(transpose != nullptr ? transpose->name : old.name + "/transpose");
    const ValueId result = add_transpose(stored, permutation);
    copier_.graph().rename(result, old.name);
    if (const Node* added = copier_.graph().producer(result);
        added != nullptr && reorders_computed(copier_.graph(), *added)) {
      elements_ += volumes_[value];
    }
    return transposed_[{stored, permutation}] = result;
  }

  /// Starts from an earlier transpose of `stored` if that differs only in axes of size 1.
  ValueId add_transpose(ValueId stored, const Permutation& permutation) {
    for (auto entry = transposed_.lower_bound({stored, {}});
         entry != transposed_.end() && entry->first.first == stored; ++entry) {
      const Permutation& done = entry->first.second;
      if (done.size() != permutation.size()) continue;
      const Permutation rest = permuted(inverse(done), permutation);
      if (keeps_order(copier_.fact(entry->second).dims, rest)) {
        return copier_.transpose(entry->second, rest);
      }
    }
    const int added = static_cast<int>(permutation.size()) - copier_.fact(stored).rank();
    return copier_.transpose(copier_.unsqueeze(stored, identity_permutation(added)), permutation);
  }

  const Graph& source_;
  std::optional<Layout> layout_;
  bool eager_;
  /// Maps each old value to the new one that stores it.
  GraphCopier copier_;
  std::vector<int> uses_;
  std::vector<double> volumes_;
  std::vector<Order> orders_;
  std::vector<Wish> wishes_;
  std::map<std::pair<ValueId, Permutation>, ValueId> transposed_;
  double elements_ = 0;  ///< That those reorder, by the source's volumes.
};

bool has_any_to_carry(const Graph& graph, std::optional<Layout> layout) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.is<op::Transpose>() || spatial_order(graph, node, layout).has_value();
  });
}

Graph carried_best(const Graph& graph, std::optional<Layout> layout) {
  // Choices are made node by node, so they can add up to a loss.
  Graph carried = TransposeCarrier(graph, layout, false).run().value();
  const double elements = transposed_elements(carried);
  if (elements == 0) return carried;
  // The margin is for guessed sizes, which differ from graph to graph.
  std::optional<Graph> eager = TransposeCarrier(graph, layout, true).run(4 * elements);
  return eager && transposed_elements(*eager) < elements ? std::move(*eager) : std::move(carried);
}

}  // namespace

Graph carry_transposes(const Graph& graph, std::optional<Layout> layout) {
  if (!has_any_to_carry(graph, layout)) return graph;
  return carried_best(graph, layout);
}

Graph carry_transposes(Graph&& graph, std::optional<Layout> layout) {
  return has_any_to_carry(graph, layout) ? carried_best(graph, layout) : std::move(graph);
}

double transposed_elements(const Graph& graph) {
  std::vector<double> volumes;
  double total = 0;
  for (const Node& node : graph.nodes()) {
    if (!reorders_computed(graph, node)) continue;
    if (volumes.empty()) volumes = guess_volumes(graph);
    total += volumes[node.inputs[0]];
  }
  return total;
}

}  // namespace octavo
