#include "octavo/formats/onnx/read/control/control.h"

#include <algorithm>

#include "octavo/base/error.h"

namespace octavo::onnx {

Binding Call::input(int index) const {
  if (index >= node.input_count() || scope.is_omitted(message.inputs[index])) {
    fail("input {} is missing", index + 1);
  }
  node.optional_input(index);
  return scope.look_up(message.inputs[index]);
}

Results Call::inputs_from(int first) const {
  Results inputs;
  for (int index = first; index < node.input_count(); ++index) inputs.push_back(input(index));
  return inputs;
}

List Call::list(int index) const {
  const Binding given = input(index);
  if (!given.list) fail("input {} must be a sequence, found {}", index + 1, given.kind());
  return *given.list;
}

void require_read(const Results& results, const Scope& scope) {
  if (all_inferred(results)) return;
  const Graph& graph = scope.builder.graph();
  const std::vector<bool> needed = needed_values(graph, parts_of(results), false);
  UnreadBody unread;
  std::ranges::copy_if(graph.nodes(), std::back_inserter(unread.nodes), [&](const Node& node) {
    return node.is<op::Opaque>() &&
           std::ranges::any_of(node.outputs, [&](ValueId id) { return needed[id]; });
  });
  throw std::move(unread);
}

Results import_body(const GraphMessage& graph, const Results& inputs, Scope scope) {
  if (graph.inputs.size() != inputs.size()) {
    fail("its graph must take {} inputs, found {}", inputs.size(), graph.inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) scope.bindings[graph.inputs[i].name] = inputs[i];
  const std::string name = scope.builder.scope();
  Results results = import_graph(graph, scope);
  scope.builder.set_scope(name);
  require_read(results, scope);
  return results;
}

Binding bind(Term term, const Binding& origin) {
  const bool keeps_type = widened(origin.file_type) == term.dtype();
  return {term.id(), keeps_type ? origin.file_type : term.dtype()};
}

Term term_of(Builder& builder, const Binding& binding) {
  if (!binding.is_tensor()) fail("expected a tensor, found {}", binding.kind());
  return {builder, binding.value};
}

Term as_condition(Term x) {
  if (x.dtype() != DType::Bool) fail("a condition must be a bool, found {}", to_string(x.fact()));
  return x.scalar();
}

}  // namespace octavo::onnx
