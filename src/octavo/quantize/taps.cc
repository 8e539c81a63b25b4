#include "octavo/quantize/taps.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <set>

#include "octavo/base/error.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/builder.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/quantize/natures.h"
#include "octavo/quantize/state_pairs.h"
#include "octavo/quantize/tokens.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

/// Whether the node's output is its first input's elements, all of them, in some order and type.
bool only_rearranges(const Graph& graph, const Node& node) {
  if (node.is<op::Cast>()) {
    return is_float(graph.fact(node.inputs[0]).dtype) == is_float(graph.fact(node.output()).dtype);
  }
  return node.is<op::Reshape, op::Squeeze, op::Unsqueeze, op::Transpose>();
}

/// A tensor to measure, and the rounding that it meets on its way to the output.
struct Part {
  ValueId value = 0;
  std::optional<Quantization> rounding;
};

class PartFinder {
 public:
  PartFinder(const Graph& graph, const Natures& natures) : graph_(graph), natures_(natures) {}

  bool is_smooth(ValueId value) const {
    return natures_[value] <= Nature::Learned && is_float(graph_.fact(value).dtype);
  }

  /// Whether the value is smooth but for which branch, or which iteration, it came from.
  bool is_result_of_either(ValueId value) const {
    const ValueId from = source({value}).value;
    return natures_[value] == Nature::Picked && is_float(graph_.fact(value).dtype) &&
           border_of(graph_.producer(from));
  }

  /// The first value before `part` that is not a mere copy of another.
  Part source(Part part) const {
    while (const Node* node = graph_.producer(part.value)) {
      if (const Node* quantize = rounder_of(*node)) {
        if (!part.rounding) part.rounding = *quantize->as<op::Quantize>();
        part.value = quantize->inputs[0];
      } else if (only_rearranges(graph_, *node) || crosses_border(node)) {
        part.value = node->inputs[0];
      } else {
        break;
      }
    }
    return part;
  }

  std::vector<Part> parts_of(ValueId output) const {
    std::vector<Part> parts;
    std::set<ValueId> seen;
    std::vector<Part> pending = causes_of_choices(output);
    for (pending.push_back({output}); !pending.empty();) {
      const Part part = uncaptured(pending.back());
      pending.pop_back();
      if (natures_[part.value] == Nature::Given || !seen.insert(original(part.value)).second) {
        continue;
      }
      const std::vector<Part> behind = stand_ins(part);
      if (behind.empty()) parts.push_back(part);
      pending.insert(pending.end(), behind.rbegin(), behind.rend());
    }
    if (parts.empty()) parts.push_back({output});
    return parts;
  }

 private:
  /// For a Dequantize: the Quantize with one scale that made its integers. Else null.
  const Node* rounder_of(const Node& node) const {
    if (!node.is<op::Dequantize>()) return nullptr;
    const Node* source = graph_.producer(node.inputs[0]);
    while (crosses_border(source)) source = graph_.producer(source->inputs[0]);
    const auto* quantize = source != nullptr ? source->as<op::Quantize>() : nullptr;
    return quantize != nullptr && quantize->per_tensor() ? source : nullptr;
  }

  /// A tensor is measured once, however many of its readers round it.
  ValueId unrounded(ValueId value) const {
    const Node* node = graph_.producer(value);
    if (node == nullptr || !node->is<op::Dequantize>()) return value;
    const Node* quantize = graph_.produced_by<op::Quantize>(node->inputs[0]);
    return quantize != nullptr && is_smooth(value) ? unrounded(quantize->inputs[0]) : value;
  }

  /// Nor is it measured again in another shape.
  ValueId original(ValueId value) const {
    return unrounded(is_smooth(value) ? source({value}).value : value);
  }

  /// What a body captures is measured outside it, and not in each iteration.
  Part uncaptured(Part part) const {
    bool is_captured = false;
    for (Part step = part; const Node* node = graph_.producer(step.value);) {
      if (node->is<op::Dequantize>() && node->as<op::Dequantize>()->per_tensor()) {
        if (!step.rounding) step.rounding = *node->as<op::Dequantize>();
      } else if (!node->is<op::Quantize>() && !is_capture(node)) {
        break;
      }
      is_captured |= is_capture(node);
      step.value = node->inputs[0];
      const bool is_same_type = graph_.fact(step.value).dtype == graph_.fact(part.value).dtype;
      if (is_captured && is_same_type) part = step;
    }
    return part;
  }

  /// Those of the choices that an output depends on, the first last.
  std::vector<Part> causes_of_choices(ValueId output) const {
    std::vector<Part> parts;
    if (!natures_.is_guided(output)) return parts;
    const std::vector<bool> needed = needed_values(graph_, {&output, 1}, false);
    for (auto value = static_cast<ValueId>(needed.size()); value-- > 0;) {
      if (!needed[value] || !natures_.is_choice(value)) continue;
      const std::vector<ValueId> causes = natures_.causes(value);
      for (const ValueId cause : std::views::reverse(causes)) parts.push_back({cause});
    }
    return parts;
  }

  /// What to measure instead of `part`, if anything.
  std::vector<Part> stand_ins(const Part& part) const {
    const bool smooth = is_smooth(part.value);
    const Part from = smooth ? source(part) : Part{part.value};
    const Node& node = *graph_.producer(from.value);
    if (smooth && node.is<op::Softmax>()) return {{node.inputs[0]}};
    if (smooth && (!node.is<op::Concat>() || node.inputs.size() > kMostParts)) return {};
    std::vector<Part> inputs;
    for (const ValueId input : natures_.causes(from.value))
      inputs.push_back({input, from.rounding});
    return inputs;
  }

  const Graph& graph_;
  const Natures& natures_;
};

/// Whether the value looks like [items, classes], give or take axes of size 1.
bool has_row_of_scores(const Graph& graph, ValueId value) {
  const Dims& dims = graph.fact(value).dims;
  if (dims.empty()) return false;
  if (dims.size() == 1) return dims[0].is_constant() && dims[0].constant() > 1;
  const auto has_as_many_items = [&](const Port& input) {
    const Dims& input_dims = graph.fact(input.value).dims;
    return !input_dims.empty() && same(input_dims[0], dims[0]);
  };
  if (dims[0].is_constant() && !dims[0].is(1) &&
      std::ranges::none_of(graph.inputs(), has_as_many_items)) {
    return false;
  }
  return std::count_if(dims.begin() + 1, dims.end(), [](const Dim& size) { return !size.is(1); }) ==
         1;
}

std::optional<ValueId> class_scores(const Graph& graph, const PartFinder& finder, ValueId value) {
  const Node* arg = graph.produced_by<op::ArgReduce>(finder.source({value}).value);
  if (arg != nullptr && arg->as<op::ArgReduce>()->largest) value = arg->inputs[0];
  const bool are_scores = finder.is_smooth(value) || finder.is_result_of_either(value) ||
                          graph.produced_by<op::Quantize>(value) != nullptr;
  if (!are_scores || !has_row_of_scores(graph, value)) return std::nullopt;
  return value;
}

size_t output_index(Graph& graph, ValueId value) {
  const auto found = std::ranges::find(graph.outputs(), value, &Port::value);
  const auto index = static_cast<size_t>(found - graph.outputs().begin());
  if (found == graph.outputs().end()) graph.add_output(fmt::format("octavo/tap/{}", index), value);
  return index;
}

}  // namespace

Taps add_taps(Graph& graph) {
  const Bodies bodies(graph);
  const Natures natures(graph, bodies);
  const PartFinder finder(graph, natures);
  Tokens tokens(graph);

  const std::vector<Port> outputs = graph.outputs();
  std::vector<std::vector<Part>> parts;
  parts.reserve(outputs.size());
  for (const Port& output : outputs) parts.push_back(finder.parts_of(output.value));
  Taps taps;
  for (ValueId value = 0, count = static_cast<ValueId>(graph.values().size()); value < count;
       ++value) {
    if (natures.is_choice(value)) taps.choices.push_back(output_index(graph, value));
  }
  for (const Port& output : outputs) {
    const std::optional<ValueId> scores = class_scores(graph, finder, output.value);
    if (scores && !is_state(graph, output) && bodies.of(*scores) <= Bodies::kModel &&
        !natures.is_guided(*scores)) {
      taps.class_scores[taps.outputs.size()] = output_index(graph, *scores);
    }
    std::vector<Tap>& list = taps.outputs.emplace_back();
    for (const Part& part : parts[taps.outputs.size() - 1]) {
      const int body = bodies.of(part.value);
      const auto index_of = [&](ValueId value) {
        return output_index(
            graph, body > Bodies::kModel ? add_all_elements(graph, bodies, body, value) : value);
      };
      ValueId value = part.value;
      if (part.rounding && graph.fact(value).dtype == DType::Float32) {
        value = graph.add(op::Quantize{*part.rounding}, {value});
        value = graph.add(op::Dequantize{*part.rounding}, {value});
      }
      list.push_back({.index = index_of(value),
                      .part = part.value == output.value ? "" : graph.value(part.value).name,
                      .is_of_body = body > Bodies::kModel,
                      .is_guided = natures.is_guided(part.value)});
      if (graph.fact(value).dtype == DType::Float32 && tokens.mask_for(part.value)) {
        list.back().unpadded = index_of(tokens.without_padding(part.value, HUGE_VALF));
      }
    }
  }

  return taps;
}

Graph guided(const Graph& graph, const Taps& taps) {
  GraphCopier copier(graph);
  std::map<ValueId, ValueId> given;
  for (const size_t index : taps.choices) {
    const ValueId choice = graph.outputs()[index].value;
    given[choice] = copier.graph().add_input(fmt::format("octavo/choice/{}", index),
                                             graph.fact(choice).dtype, graph.fact(choice).shape());
  }
  for (const Node& node : graph.nodes()) {
    copier.copy(node);
    for (const ValueId output : node.outputs) {
      if (given.contains(output)) copier.map(output, given.at(output));
    }
  }
  std::set<size_t> wanted;
  for (const std::vector<Tap>& list : taps.outputs) {
    for (const Tap& tap : list) {
      if (tap.is_guided) wanted.insert(tap.index);
    }
  }
  for (size_t index = 0; index < graph.outputs().size(); ++index) {
    const Port& port = graph.outputs()[index];
    copier.graph().add_output(
        port.name, wanted.contains(index) ? copier.mapped(port.value) : copier.scalar(0));
  }
  return std::move(copier.graph()).pruned();
}

}  // namespace octavo::quantizer
