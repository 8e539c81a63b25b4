// Graphs that come without a checkpoint: frozen ones, and traced functions.
#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/formats/common/signatures.h"
#include "octavo/formats/tensorflow/border.h"
#include "octavo/formats/tensorflow/files.h"

namespace octavo::tensorflow {
namespace {

NamedTensors reach_all(const std::vector<Function::Port>& ports, FlatGraph& graph) {
  NamedTensors tensors;
  for (const Function::Port& port : ports) {
    tensors.push_back({port.name, graph.reach(graph.find(port.tensor))});
  }
  return tensors;
}

void refuse_signature(const ReadOptions& options) {
  if (!options.signature.empty()) choose_signature({}, options.signature);
}

}  // namespace

Graph read_frozen_graph(const std::filesystem::path& path, const ReadOptions& options) {
  const MappedFile file(path);
  return with_context(fmt::format("'{}'", path.string()), [&] {
    refuse_signature(options);
    const GraphDef definition = parse_file("frozen graph", file.bytes(), parse_graph);
    FlatGraph graph(definition);
    const Border border = find_border(graph, options.inputs);
    if (border.outputs.empty() && options.outputs.empty()) {
      fail("no result in it depends on a placeholder; name its ends with --inputs and --outputs");
    }
    return import_model(graph, border, {.is_mapped = true}, options);
  });
}

Graph read_function(const Function& function, const ReadOptions& options) {
  refuse_signature(options);
  const GraphDef definition = parse_graph(function.graph_def);
  FlatGraph graph(definition);
  const Border border{reach_all(function.inputs, graph), reach_all(function.outputs, graph)};
  return import_model(graph, border, {.captures = function.captures}, options);
}

}  // namespace octavo::tensorflow
