#include "octavo/backends/cuda/half.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>

#include "octavo/backends/cpu/chain.h"
#include "octavo/backends/cuda/float_weights.h"
#include "octavo/backends/cuda/lowering.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rewriter.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

/// In the metadata, which later passes keep.
constexpr auto kMark = "octavo.stored_in_half";

/// What a value may hold, from the mildest on.
enum class Range : uint8_t {
  Ordinary,
  /// It may be far larger or smaller than what it is made from, until it is scaled back.
  Unbounded,
  /// Whole numbers or huge ones, which float16 would ruin.
  Delicate,
};

/// Infinity if one is NaN.
float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::isnan(value) ? INFINITY : std::abs(value));
  }
  return largest;
}

bool is_elementwise(const Node& node) {
  return node.is<op::Unary, op::Binary, op::Select, op::Cast, op::Dequantize>();
}

/// Whether the op's results are small whatever it is given.
bool is_bounded(const Node& node) {
  using enum UnaryKind;
  if (const auto* softmax = node.as<op::Softmax>()) return !softmax->log;
  const auto* unary = node.as<op::Unary>();
  if (unary == nullptr) return node.is<op::LayerNorm, op::GroupNorm>();
  return std::ranges::count(std::array{Sigmoid, HardSigmoid, Tanh, Erf, Sin, Cos}, unary->kind) > 0;
}

bool is_unbounded(const Graph& graph, const Node& node) {
  if (const auto* unary = node.as<op::Unary>()) {
    using enum UnaryKind;
    return std::ranges::count(std::array{Reciprocal, Exp, Log, Tan, Sinh, Cosh}, unary->kind) > 0;
  }
  if (const auto* reduce = node.as<op::Reduce>()) {
    return reduce->kind == op::Reduce::Kind::Sum || reduce->kind == op::Reduce::Kind::Product;
  }
  return node.is<op::CumSum>() || is_binary(node, BinaryKind::Pow) ||
         (is_binary(node, BinaryKind::Mul) && node.inputs[0] == node.inputs[1]) ||
         (is_binary(node, BinaryKind::Div) && graph.constant(node.inputs[1]) == nullptr);
}

/// Whether the node takes that operand as a position or an angle.
bool reads_position(const Graph& graph, const Node& node, size_t operand) {
  if (node.is<op::GridSample, op::Resize, op::CropAndResize, op::RoiAlign>()) return operand > 0;
  return node.is<op::NonMaxSuppression, op::SoftNms, op::Range>() ||
         as_unary(&node, UnaryKind::Sin) != nullptr || as_unary(&node, UnaryKind::Cos) != nullptr ||
         (node.is<op::Cast>() && is_integer(graph.fact(node.output()).dtype));
}

class Halver {
 public:
  explicit Halver(const Graph& source)
      : source_(source),
        lowering_(source),
        consumers_(source.consumers()),
        copier_(source),
        notes_(source.values().size()) {}

  Graph run() {
    for (const Port& port : source_.outputs()) notes_[port.value].precise = true;
    for (const Node& node : source_.nodes()) look_forwards(node);
    for (const Node& node : std::views::reverse(source_.nodes())) look_backwards(node);
    for (const Node& node : source_.nodes()) rewrite(node);
    return copier_.finish();
  }

 private:
  struct Notes {
    Range range = Range::Ordinary;
    bool from_half_layer = false;  ///< Its producer multiplies halves.
    bool feeds_layer = false;      ///< Such a layer depends on it.
    bool position = false;         ///< It becomes one before it passes a layer.
    bool precise = false;          ///< It is an output of the model.
    bool read_as_float = false;    ///< By something other than such a layer or a move of halves.
    bool inside_step = false;      ///< Between a layer and the end of its group.
    bool stored = false;           ///< The decision: all read it as a half.
    std::optional<ValueId> half;   ///< In the new graph.
  };

  bool is_float32(ValueId value) const { return source_.fact(value).dtype == DType::Float32; }

  Range range_of(ValueId value) const {
    // From here on, float16 skips whole numbers.
    constexpr float kHuge = 2048;
    const Tensor* constant = source_.constant(value);
    if (constant == nullptr) return notes_[value].range;
    return is_float32(value) && largest_magnitude(constant->values<float>()) > kHuge
               ? Range::Delicate
               : Range::Ordinary;
  }

  /// How many of a layer's first operands are not weights.
  size_t computed_operands(const Node& layer) const {
    return cpu::has_weights(source_, layer) ? 1 : 2;
  }

  /// Rounds a layer's weights and bias, unless that would lose more than the last bits.
  bool round_constants(const Node& layer) {
    std::vector<std::pair<ValueId, Tensor>> rounded;
    for (size_t i = computed_operands(layer); i < layer.inputs.size(); ++i) {
      const Tensor floats = stored_constant(source_, layer.inputs[i]);
      const float largest = largest_magnitude(floats.values<float>());
      const bool may_vanish = largest == 0 || (i > 1 && largest < 1);  // A bias may.
      if (!may_vanish && !is_normal_half(largest)) return false;
      rounded.emplace_back(layer.inputs[i], rounded_to_half(floats));
    }
    for (const auto& [value, tensor] : rounded) {
      if (rounded_.contains(value)) continue;
      rounded_[value] = copier_.constant(tensor, source_.value(value).name);
    }
    return true;
  }

  /// Whether the node is a float layer whose computed operands may be halves.
  bool has_ordinary_operands(const Node& node) const {
    if (!is_dense_layer(source_, node) || !lowering_.match_layer(node)) return false;
    const auto is_quantized = [&](ValueId value) {
      return source_.produced_by<op::Dequantize>(value) != nullptr;
    };
    const auto is_unfit = [&](ValueId value) {
      return range_of(value) == Range::Delicate || is_stored(source_, value);
    };
    return !(is_quantized(node.inputs[0]) && is_quantized(node.inputs[1])) &&
           std::ranges::none_of(std::span(node.inputs).first(computed_operands(node)), is_unfit);
  }

  Range range_after(const Node& node) const {
    // A layer's weights scale its values back.
    if (is_bounded(node) || node.is<op::Conv, op::ConvTranspose, op::MatMul>()) {
      return Range::Ordinary;
    }
    const DType from = source_.fact(node.inputs[0]).dtype;
    if (node.is<op::Range>() || (node.is<op::Cast>() && is_integer(from) && size_of(from) > 1)) {
      return Range::Delicate;
    }
    Range range = is_unbounded(source_, node) ? Range::Unbounded : Range::Ordinary;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_float(source_.fact(node.inputs[i]).dtype) && !reads_position(source_, node, i)) {
        range = std::max(range, range_of(node.inputs[i]));
      }
    }
    return range;
  }

  void look_forwards(const Node& node) {
    if (node.outputs.empty()) return;
    Notes& notes = notes_[node.output()];
    notes.range = range_after(node);
    if (!has_ordinary_operands(node)) return;
    notes.from_half_layer = round_constants(node);
    if (!notes.from_half_layer) notes.range = Range::Delicate;
  }

  /// The operands that hold halves if the node moves halves, or none if it cannot.
  static std::vector<int> half_operands(const Node& node) {
    if (node.is<op::Pool, op::Reduce>()) return {};
    return moved_operands(node);
  }

  /// Whether one kernel would compute the value and its only reader.
  bool is_inside_chain(const Node& node) const {
    const std::vector<NodeId>& readers = consumers_[node.output()];
    return is_elementwise(node) && !lowering_.match_layer(node) && readers.size() == 1 &&
           is_elementwise(source_.nodes()[readers[0]]) &&
           !lowering_.match_layer(source_.nodes()[readers[0]]);
  }

  bool should_store(const Node& node) const {
    const Notes& notes = notes_[node.output()];
    if (!is_float32(node.output()) || node.outputs.size() > 1) return false;
    if (!notes.feeds_layer || notes.precise || notes.inside_step) return false;
    if (!notes.read_as_float) return true;
    return notes.range == Range::Ordinary && !notes.position && !node.is<op::Dequantize>() &&
           !is_inside_chain(node);
  }

  void mark_inside_of_group(const Node& root) {
    const std::optional<LayerGroup> group = lowering_.match_layer(root);
    for (const Node* node = group ? group->shared.layer : &root; node != &root;) {
      notes_[node->output()].inside_step = true;
      const auto reads = [&](NodeId id) { return !source_.nodes()[id].is<op::ShapeOf>(); };
      node = &source_.nodes()[*std::ranges::find_if(consumers_[node->output()], reads)];
    }
  }

  void look_backwards(const Node& node) {
    if (node.is<op::ShapeOf>()) return;
    Notes result;
    if (!node.outputs.empty()) {
      if (!notes_[node.output()].inside_step) mark_inside_of_group(node);
      notes_[node.output()].stored = should_store(node);
      result = notes_[node.output()];
    }
    const bool passes_on = !node.outputs.empty() && is_float32(node.output());
    const std::vector<int> moved = result.stored ? half_operands(node) : std::vector<int>();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Notes& notes = notes_[node.inputs[i]];
      const bool position = reads_position(source_, node, i);
      notes.feeds_layer |= result.from_half_layer || (result.feeds_layer && passes_on && !position);
      notes.position |= position || (result.position && !is_dense_layer(source_, node));
      notes.read_as_float |= !result.from_half_layer && std::ranges::count(moved, i) == 0;
    }
  }

  /// The new value that holds an old one as float16.
  ValueId half_of(ValueId value) {
    std::optional<ValueId>& half = notes_[value].half;
    if (!half) half = half_behind(copier_.graph(), copier_.mapped(value));
    if (!half) {
      const std::string& name = source_.value(value).name;
      half = copier_.add(op::Cast{DType::Float16}, {copier_.mapped(value)}, name + "/half");
    }
    return *half;
  }

  ValueId widen(ValueId half, const std::string& name) {
    return copier_.add(op::Cast{DType::Float32}, {half}, name + "/float");
  }

  /// To convert all of a tensor, only to keep a part, is more work.
  bool moves_halves(const Node& node) {
    if (!notes_[node.output()].stored || half_operands(node).empty()) return false;
    return !node.is<op::Slice, op::Gather>() || source_.constant(node.inputs[0]) != nullptr ||
           half_behind(copier_.graph(), copier_.mapped(node.inputs[0]));
  }

  void rewrite(const Node& node) {
    std::vector<ValueId> inputs = copier_.mapped_inputs(node);
    if (node.outputs.empty()) return copier_.copy(node);
    Notes& notes = notes_[node.output()];
    if (notes.from_half_layer) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        inputs[i] = i < computed_operands(node) ? widen(half_of(node.inputs[i]), node.name)
                                                : rounded_.at(node.inputs[i]);
      }
    }
    const bool moves = moves_halves(node);
    if (moves) {
      for (const int operand : half_operands(node)) inputs[operand] = half_of(node.inputs[operand]);
    }
    copier_.copy(node, node.op, inputs);
    if (moves) notes.half = copier_.mapped(node.output());
    if (notes.stored) copier_.map(node.output(), widen(half_of(node.output()), node.name));
  }

  const Graph& source_;
  Lowering lowering_;
  std::vector<std::vector<NodeId>> consumers_;
  GraphCopier copier_;
  std::vector<Notes> notes_;
  std::map<ValueId, ValueId> rounded_;
};

/// Transpose(Cast(half)) -> Cast(Transpose(half))
Replacement transpose_before_widening(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Transpose>() && !is_reshaping(node)) return {};
  const std::optional<ValueId> half = half_behind(rewriter.graph(), node.inputs[0]);
  if (!half) return {};
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = *half;
  return rewriter.cast(rewriter.add(node.op, inputs), DType::Float32);
}

}  // namespace

Graph store_in_half(const Graph& graph) {
  const Graph prepared = cpu::prepare(graph);
  Graph half = Halver(prepared).run();
  half.metadata[kMark] = "";
  return half;
}

bool is_stored_in_half(const Graph& graph) { return graph.metadata.contains(kMark); }

bool has_halves(const Graph& graph) {
  return std::ranges::any_of(graph.values(),
                             [](const Value& value) { return value.fact.dtype == DType::Float16; });
}

Graph transpose_halves(Graph graph) {
  if (!has_halves(graph)) return graph;
  return rewrite(std::move(graph), std::array<Rule, 1>{transpose_before_widening});
}

}  // namespace octavo::cuda
