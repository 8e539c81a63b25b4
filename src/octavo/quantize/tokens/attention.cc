#include "octavo/quantize/tokens/attention.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <string>

#include "octavo/base/text.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

using B = BinaryKind;

/// What a value's elements are made from.
struct Descent {
  uint64_t inputs = 0;   ///< A bit for each input of the graph. The last bit stands for the rest.
  bool learned = false;  ///< Weights have acted on those inputs.
  size_t formula = 0;    ///< A hash of the ops and constants. All sizes count as equal.

  bool may_be_mask() const { return inputs != 0 && !learned; }
};

uint64_t input_bit(size_t index) { return uint64_t{1} << std::min<size_t>(index, 63); }

size_t hash_of(const std::string& text) { return std::hash<std::string>()(text); }

std::vector<Descent> descents_of(const Graph& graph) {
  std::vector<Descent> descents(graph.values().size());
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    descents[graph.inputs()[i].value] = {input_bit(i), false, i + 1};
  }
  for (ValueId value = 0; value < std::ssize(descents); ++value) {
    const Tensor* constant = graph.constant(value);
    if (constant == nullptr) continue;
    descents[value].formula =
        constant->size() == 1 ? std::hash<double>()(to_vector<double>(*constant)[0]) : value;
  }
  for (const Node& node : graph.nodes()) {
    if (node.is<op::ShapeOf>()) continue;
    Descent descent;
    std::string formula = op_name(node.op) + op_attributes(node.op);
    for (const ValueId input : node.inputs) {
      descent.inputs |= descents[input].inputs;
      descent.learned |= descents[input].learned;
      formula += ' ' + std::to_string(descents[input].formula);
    }
    const bool weighs =
        node.is<op::MatMul, op::Conv, op::ConvTranspose>() || is_lookup(graph, node);
    descent.learned |= weighs && descent.inputs != 0;
    descent.formula = hash_of(formula);
    for (const ValueId output : node.outputs) descents[output] = descent;
  }
  return descents;
}

/// Whether a value that replaces scores is far below them: a constant, or their least less some.
bool is_floor(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (node == nullptr) return scalar_of(graph, value).value_or(0) <= -kHidingDepth;
  if (is_quantized_constant(graph, value) && graph.constant(node->inputs[0])->size() == 1) {
    const Affine& affine = node->as<op::Dequantize>()->channel(0);
    const float steps = to_vector<float>(*graph.constant(node->inputs[0]))[0];
    return affine.scale * (steps - static_cast<float>(affine.zero_point)) <= -kHidingDepth;
  }
  if (node->is<op::Quantize, op::Dequantize, op::Cast, op::Expand>()) {
    return is_floor(graph, node->inputs[0]);
  }
  if (!is_binary(*node, B::Sub)) return false;
  const Node* least = graph.produced_by<op::Reduce>(before_conversions(graph, node->inputs[0]));
  return least != nullptr && least->as<op::Reduce>()->kind == op::Reduce::Kind::Min;
}

class HidingFinder {
 public:
  HidingFinder(const Graph& graph, const std::vector<Descent>& descents)
      : graph_(graph), descents_(descents) {}

  /// The last node before a Softmax that hides scores from it.
  std::optional<Hiding> before(const Node& softmax) const {
    ValueId value = softmax.inputs[0];
    const int from_end = graph_.fact(value).rank() - softmax.as<op::Softmax>()->axis;
    while (descents_[value].learned) {
      const Node& node = *graph_.producer(value);
      if (std::optional<Hiding> hiding = as_hiding(node); hiding && spans(*hiding, from_end)) {
        hiding->node = graph_.value(value).producer;
        hiding->keys = graph_.fact(hiding->scores).rank() - from_end;
        return hiding;
      }
      if (!keeps_hidden(node, from_end)) break;
      value = *std::ranges::find_if(node.inputs, [&](ValueId v) { return descents_[v].learned; });
    }
    return std::nullopt;
  }

 private:
  std::optional<Hiding> as_hiding(const Node& node) const {
    using Form = Hiding::Form;
    const auto of = [&](int scores, int mask, Form form) -> std::optional<Hiding> {
      const Descent& descent = descents_[node.inputs[mask]];
      if (!descents_[node.inputs[scores]].learned || !descent.may_be_mask()) return std::nullopt;
      return Hiding{.scores = node.inputs[scores],
                    .mask = node.inputs[mask],
                    .form = form,
                    .formula = descent.formula + static_cast<size_t>(form),
                    .named_for_padding = names_padding(descent.inputs)};
    };
    if (is_binary(node, B::Sub)) return of(0, 1, Form::Subtracts);
    if (is_binary(node, B::Add)) {
      return descents_[node.inputs[0]].learned ? of(0, 1, Form::Adds) : of(1, 0, Form::Adds);
    }
    if (!node.is<op::Select>()) return std::nullopt;
    if (is_floor(graph_, node.inputs[1])) return of(2, 0, Form::HidesIf);
    return is_floor(graph_, node.inputs[2]) ? of(1, 0, Form::ShowsIf) : std::nullopt;
  }

  /// Whether both the mask and the scores can vary from key to key.
  bool spans(const Hiding& hiding, int from_end) const {
    const Dims& mask = graph_.fact(hiding.mask).dims;
    const Dims& scores = graph_.fact(hiding.scores).dims;
    return std::ssize(mask) >= from_end && scores.size() >= mask.size() &&
           !mask.end()[-from_end].is(1) && !scores.end()[-from_end].is(1);
  }

  /// Whether a hidden score stays hidden, and in its place among the keys, through the node.
  bool keeps_hidden(const Node& node, int from_end) const {
    if (is_reshaping(node)) {
      const Dims& from = graph_.fact(node.inputs[0]).dims;
      const Dims& to = graph_.fact(node.output()).dims;
      return from_end == 1 && !from.empty() && !to.empty() && !differ(from.back(), to.back());
    }
    if (is_binary(node, B::Mul) || is_binary(node, B::Div)) {
      return scalar_of(graph_, node.inputs[1]).value_or(0) > 0;
    }
    if (const op::Unary* clip = as_unary(&node, UnaryKind::Clip)) {
      return clip->alpha <= -kHidingDepth;
    }
    return node.is<op::Quantize, op::Dequantize, op::Cast>() || is_binary(node, B::Add) ||
           (is_binary(node, B::Sub) && descents_[node.inputs[0]].learned) ||
           (node.is<op::Select>() && !descents_[node.inputs[0]].learned);
  }

  bool names_padding(uint64_t inputs) const {
    constexpr std::array kHints = {"attention", "attn", "pad", "input_mask", "length"};
    for (size_t i = 0; i < graph_.inputs().size(); ++i) {
      const std::string name = lower_case(graph_.inputs()[i].name);
      const auto is_in_name = [&](const char* hint) {
        return name.find(hint) != std::string::npos;
      };
      if ((inputs & input_bit(i)) != 0 && std::ranges::any_of(kHints, is_in_name)) return true;
    }
    return false;
  }

  const Graph& graph_;
  const std::vector<Descent>& descents_;
};

Gate gate_after(const Node& node, const Attention& attention) {
  const bool keeps_zeros =
      is_reshaping(node) || is_binary(node, B::Mul) || is_binary(node, B::Div) ||
      node.is<op::Transpose, op::Expand, op::Cast, op::Quantize, op::Dequantize, op::Select>();
  const bool adds = is_binary(node, B::Add) || is_binary(node, B::Sub);
  Gate gate = Gate::None;
  for (const ValueId input : node.inputs) {
    if (keeps_zeros || (adds && !attention.is_data[input])) {
      gate = std::max(gate, attention.gates[input]);
    }
  }
  return gate;
}

}  // namespace

Attention find_attention(const Graph& graph) {
  Attention attention;
  if (std::ranges::none_of(graph.nodes(), &Node::is<op::Softmax>)) return attention;
  const std::vector<Descent> descents = descents_of(graph);
  const HidingFinder finder(graph, descents);
  attention.gates.resize(descents.size());
  uint64_t mask_inputs = 0;
  for (const Node& node : graph.nodes()) {
    const std::optional<Hiding> hiding =
        node.is<op::Softmax>() ? finder.before(node) : std::nullopt;
    if (!hiding) continue;
    attention.hidings.push_back(*hiding);
    if (!node.as<op::Softmax>()->log) attention.gates[node.output()] = Gate::Softmax;
    mask_inputs |= descents[hiding->mask].inputs;
  }
  for (size_t value = 0; value < descents.size(); ++value) {
    const Descent& descent = descents[value];
    const bool is_mask = descent.may_be_mask() && (descent.inputs & ~mask_inputs) == 0;
    attention.is_data.push_back(descent.inputs != 0 && !is_mask);
    if (is_mask) attention.gates[value] = Gate::Mask;
  }
  for (const Node& node : graph.nodes()) {
    if (node.outputs.empty()) continue;
    Gate& gate = attention.gates[node.output()];
    gate = std::max(gate, gate_after(node, attention));
  }
  return attention;
}

bool is_lookup(const Graph& graph, const Node& node) {
  return node.is<op::Gather>() && node.as<op::Gather>()->axis == 0 &&
         graph.fact(node.inputs[0]).rank() == 2 && is_stored(graph, node.inputs[0]);
}

ValueId before_conversions(const Graph& graph, ValueId value) {
  while (const Node* node = graph.producer(value)) {
    if (!node->is<op::Quantize, op::Dequantize, op::Cast>()) break;
    value = node->inputs[0];
  }
  return value;
}

}  // namespace octavo::quantizer
