// The ops that hold graphs, or that take or give something other than tensors.
#pragma once

#include <exception>

#include "octavo/formats/onnx/read/importer.h"

namespace octavo::onnx {

/// One such node. All that it reads has been inferred, unless it is an If on a constant.
struct Call {
  const NodeMessage& message;
  NodeReader& node;  ///< Its attributes, and the inputs that are tensors.
  Scope& scope;
  Rest rest;
  /// The outputs of the node's graph, if the node has taken the rest of it in.
  std::optional<Results> graph_outputs;

  Binding input(int index) const;
  Results inputs_from(int first) const;
  /// Throws InputError if the input is of another kind.
  List list(int index) const;
};

using ReadControl = Results (*)(Call&);
/// Null for any other op.
ReadControl find_control(std::string_view name);

Results read_if(Call& call);
Results read_loop(Call& call);
Results read_scan(Call& call);
Results read_sequence_map(Call& call);

/// A body's results rest on these Opaque nodes.
struct UnreadBody : std::exception {
  std::vector<Node> nodes;
};

/// Throws UnreadBody unless all of the scope's results have been inferred.
void require_read(const Results& results, const Scope& scope);

/// `import_graph` and `require_read`, with `inputs` for the graph's own.
Results import_body(const GraphMessage& graph, const Results& inputs, Scope scope);

/// A tensor. If it is float32, its type in the file is that of `origin`.
Binding bind(Term term, const Binding& origin = {});

/// Throws InputError unless the binding is a tensor.
Term term_of(Builder& builder, const Binding& binding);

/// A bool of one element, as a scalar.
Term as_condition(Term x);

}  // namespace octavo::onnx
