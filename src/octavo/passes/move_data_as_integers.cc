#include <algorithm>
#include <array>
#include <limits>
#include <ranges>

#include "octavo/passes/movers.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

Replacement merge_duplicates(Rewriter& rewriter, const Node& node) {
  return node.is<op::Opaque>() ? std::nullopt : rewriter.earlier_twin(node);
}

constexpr auto kRules = std::to_array<Rule>({
    rules::sink_dequantize,
    rules::cancel_requantization,
    rules::shape_of_integers,
    rules::merge_reshapes,
    rules::select_along_last_axis,
    merge_duplicates,
});

/// Whether the node is a Clip whose bounds `quantize` saturates at anyway.
bool is_implied_clip(const Node& node, const op::Quantize& quantize) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto* clip = as_unary(&node, UnaryKind::Clip);
  if (clip == nullptr) return false;
  const auto quantized = [&](float low, float high) {
    return reference::evaluate(quantize, std::array{Tensor::vector<float>({low, high})}).front();
  };
  return quantized(clip->alpha, clip->beta) == quantized(-kInfinity, kInfinity);
}

/// Moves each Quantize up past the nodes whose results nothing needs as floats.
class Hoister {
 public:
  explicit Hoister(const Graph& source)
      : source_(source),
        copier_(source),
        demands_(source.values().size()),
        integers_(source.values().size()) {}

  Graph run() {
    find_demands();
    for (const Node& node : source_.nodes()) {
      copier_.copy(node);
      if (node.is<op::Quantize, op::ShapeOf>()) {
        read_integers(node);
      } else if (const Node* quantize = hoisted_past(node)) {
        add_integer_twin(node, *quantize);
      }
    }
    return copier_.finish();
  }

 private:
  /// How a value's users need it.
  struct Demand {
    bool mixed = false;
    /// Unless `mixed`, they all need it quantized as by this node.
    const Node* quantize = nullptr;

    const Node* agreed() const { return mixed ? nullptr : quantize; }
    /// `wanted` is null for floats.
    void add(const Node* wanted) {
      mixed = mixed || wanted == nullptr || (quantize != nullptr && quantize->op != wanted->op);
      quantize = wanted;
    }
  };

  /// The Quantize node that may move from after `node` to before it.
  const Node* hoisted_past(const Node& node) const {
    const Node* quantize = node.outputs.size() == 1 ? demands_[node.output()].agreed() : nullptr;
    if (quantize == nullptr) return nullptr;
    const op::Quantize& parameters = *quantize->as<op::Quantize>();
    return moves_better_quantized(node, parameters) || is_implied_clip(node, parameters) ? quantize
                                                                                         : nullptr;
  }

  static std::vector<int> data_operands(const Node& node) {
    return node.is<op::Unary, op::Quantize>() ? std::vector{0} : moved_operands(node);
  }

  void find_demands() {
    for (const Port& port : source_.outputs()) demands_[port.value].add(nullptr);
    for (const Node& node : std::views::reverse(source_.nodes())) {
      if (node.is<op::ShapeOf>()) continue;
      const auto* quantize = node.as<op::Quantize>();
      const Node* wanted =
          quantize != nullptr && quantize->per_tensor() ? &node : hoisted_past(node);
      std::vector<const Node*> wants(node.inputs.size());
      for (const int operand : data_operands(node)) wants[operand] = wanted;
      for (size_t i = 0; i < wants.size(); ++i) demands_[node.inputs[i]].add(wants[i]);
    }
  }

  void read_integers(const Node& node) {
    const std::optional<ValueId>& integers = integers_[node.inputs[0]];
    if (!integers) return;
    if (node.is<op::ShapeOf>()) {
      copier_.copy(node, node.op, {*integers});
    } else {
      copier_.map(node.output(), *integers);
    }
  }

  void add_integer_twin(const Node& node, const Node& quantize) {
    // To quantize all of a value that is also needed as floats, only to keep a part, is more work.
    if (node.is<op::Slice, op::Gather, op::Pool, op::Reduce>() &&
        demands_[node.inputs[0]].agreed() == nullptr) {
      return;
    }
    std::vector<ValueId> inputs = copier_.mapped_inputs(node);
    for (const int operand : data_operands(node)) {
      const std::optional<ValueId>& integers = integers_[node.inputs[operand]];
      inputs[operand] =
          integers ? *integers : copier_.add(quantize.op, {inputs[operand]}, quantize.name);
    }
    const ValueId result = node.is<op::Unary>() ? inputs[0] : copier_.add(node.op, inputs);
    copier_.graph().rename(result, source_.value(quantize.output()).name);
    integers_[node.output()] = result;
  }

  const Graph& source_;
  GraphCopier copier_;
  std::vector<Demand> demands_;
  /// For an old value, the new one that holds it quantized as demanded.
  std::vector<std::optional<ValueId>> integers_;
};

}  // namespace

Graph move_data_as_integers(Graph graph) {
  // Sinking comes first, so that a pool between different parameters shrinks what is requantized.
  Graph sunk = rewrite(std::move(graph), kRules);
  if (std::ranges::none_of(sunk.nodes(), &Node::is<op::Quantize>)) return sunk;
  return rewrite(Hoister(sunk).run(), kRules);
}

}  // namespace octavo
