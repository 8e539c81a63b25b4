#include "octavo/backends/cpu/routes.h"

#include <algorithm>

#include "octavo/backends/cpu/copies.h"
#include "octavo/backends/cpu/row_ending.h"
#include "octavo/base/integer.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"
#include "octavo/tensor/memory.h"

namespace octavo::cpu {
namespace {

bool only_moves(const Graph& graph, const Node& node) {
  if (!node.is<op::Gather>())
    return is_reshaping(node) || node.is<op::Transpose, op::Slice, op::Expand>();
  const Tensor* index = graph.constant(node.inputs[1]);
  return index != nullptr && index->rank() == 0;
}

/// The strides that give the window's elements, in their order, another shape.
std::optional<Shape> reshaped_strides(const Window& window, const Shape& shape) {
  Shape strides(shape.size(), 1);
  if (element_count(shape) == 0) return strides;
  // Axes are cut from the end of a run of evenly spaced elements, which grows while it can.
  int64_t run = 1;
  int64_t stride = 1;
  size_t next = window.box.size();
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (run % shape[axis] != 0) {
      const int64_t size = window.box[--next];
      if (run == 1) stride = window.view.strides[next];
      if (size != 1 && window.view.strides[next] != stride * run) return std::nullopt;
      run *= size;
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return strides;
}

/// False, with nothing changed, if no strides describe the result.
bool follow(Window& window, const Move& move, const Operands& step) {
  const std::span<const Fact> operands = move.operands_in(step);
  auto& [box, view] = window;
  if (const auto* transpose = std::get_if<op::Transpose>(&move.op)) {
    window = permuted(window, transpose->permutation);
  } else if (const auto* slice = std::get_if<op::Slice>(&move.op)) {
    window = sliced(window, *slice, operands);
  } else if (const auto* gather = std::get_if<op::Gather>(&move.op)) {
    const int64_t index = op::resolve_index(sizes_in(operands[0])[0], box[gather->axis]);
    view.offset += index * view.strides[gather->axis];
    box.erase(box.begin() + gather->axis);
    view.strides.erase(view.strides.begin() + gather->axis);
  } else if (std::holds_alternative<op::Expand>(move.op)) {
    for (size_t axis = 0; axis < box.size(); ++axis) view.strides[axis] *= box[axis] == 1 ? 0 : 1;
    box = move.result_shape(box, step);
    view.strides.insert(view.strides.begin(), box.size() - view.strides.size(), 0);
  } else {
    Shape shape = move.result_shape(box, step);
    std::optional<Shape> strides = reshaped_strides(window, shape);
    if (!strides) return false;
    box = std::move(shape);
    view.strides = std::move(*strides);
  }
  return true;
}

}  // namespace

Move Move::of(const Node& node, std::vector<ValueId>& inputs) {
  const size_t first = inputs.size();
  inputs.insert(inputs.end(), node.inputs.begin() + 1, node.inputs.end());
  return {node.op, first, inputs.size() - first};
}

std::span<const Fact> Move::operands_in(const Operands& step) const {
  return std::span(step.inputs).subspan(first_operand, operand_count);
}

Shape Move::result_shape(const Shape& shape, const Operands& step) const {
  const Fact first{DType::Float32, to_dims(shape)};
  std::vector<const Fact*> facts = {&first};
  for (const Fact& operand : operands_in(step)) facts.push_back(&operand);
  return infer(op, facts).front().shape();
}

Route find_route(const Lowering& lowering, ValueId value, bool rescales,
                 std::vector<ValueId>& inputs) {
  const Graph& graph = lowering.graph();
  Route route;
  std::vector<const Node*> nodes;
  while (const Node* node = graph.producer(value)) {
    if (only_moves(graph, *node)) {
      nodes.push_back(node);
      value = node->inputs[0];
    } else if (const Source source = lowering.source(value); rescales && source.quantization) {
      route.quantization = source.quantization;
      route.factor *= source.quantization->scale;
      value = source.value;
    } else if (const auto scaled = rescales ? match_scaling(graph, *node) : std::nullopt) {
      route.factor *= scaled->factor;
      value = scaled->value;
    } else {
      break;
    }
  }
  // The runtime gives a dense tensor another shape for nothing.
  for (; !nodes.empty() && is_reshaping(*nodes.back()) && nodes.back()->inputs[0] == value;
       nodes.pop_back()) {
    value = nodes.back()->output();
  }
  route.input = static_cast<int>(inputs.size());
  inputs.push_back(value);
  for (; !nodes.empty(); nodes.pop_back()) route.moves.push_back(Move::of(*nodes.back(), inputs));
  return route;
}

Window RoutedOperands::add(const Route& route, bool may_repeat) {
  const Fact& input = operands_->inputs[route.input];
  places_.push_back({route.input});
  Window window = whole(input.shape());
  for (const Move& move : route.moves) {
    while (!follow(window, move, *operands_)) copy(window, size_of(input.dtype));
  }
  while (window.box.size() < 2) {
    window.box.insert(window.box.begin(), 1);
    window.view.strides.insert(window.view.strides.begin(), 0);
  }
  int64_t& stride = window.view.strides.back();
  if (window.box.back() <= 1) stride = may_repeat ? 0 : 1;
  if (stride != 1 && (stride != 0 || !may_repeat)) copy(window, size_of(input.dtype));
  return window;
}

void RoutedOperands::copy(Window& window, size_t element_size) {
  const Window dense = whole(window.box);
  const int64_t bytes = element_count(window.box) * static_cast<int64_t>(element_size);
  if (bytes > 0) {
    const std::vector<Walk> walks = walks_between(window.box, window.view, dense.view);
    Place from = places_.back();
    from.offset += window.view.offset * element_size;
    copies_.push_back({StridedCopy(isa_, element_size, walks), from, scratch_bytes_});
  }
  places_.back() = {std::nullopt, scratch_bytes_};
  scratch_bytes_ += round_up(bytes, kAlignment);
  window = dense;
}

void RoutedOperands::gather(const Call& call, std::span<const std::byte*> addresses) const {
  const auto address = [&](const Place& place) {
    return (place.input ? call.inputs[*place.input] : call.scratch) + place.offset;
  };
  for (const Copy& copy : copies_)
    copy.loops.run(address(copy.from), call.scratch + copy.to, call.pool);
  std::ranges::transform(places_, addresses.begin(), address);
}

}  // namespace octavo::cpu
