// The border of a model that is read: its inputs, outputs and metadata.
#include <set>

#include "octavo/base/file.h"
#include "octavo/formats/common/fixed_input.h"
#include "octavo/formats/onnx/onnx.h"
#include "octavo/formats/onnx/read/control/appends.h"
#include "octavo/formats/onnx/read/importer.h"
#include "octavo/formats/onnx/read/tensors.h"
#include "octavo/ir/verify.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

DType port_type(const Declaration& port) {
  if (!port.is_tensor) unsupported("sequences, maps and optional values are not supported");
  return dtype_of_code(port.type_code);
}

/// Only the names of sizes that are still open.
std::vector<std::string> dim_names(const Declaration& port, const Shape& shape) {
  if (port.dim_names.size() != shape.size()) return {};
  std::vector<std::string> names = port.dim_names;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != kOpen) names[axis].clear();
  }
  return names;
}

Binding add_input(const Declaration& input, const ReadOptions& options, Builder& builder) {
  const DType dtype = port_type(input);
  const Shape shape = input_shape(input.name, input.shape, options.shapes);
  if (const auto value = options.set.find(std::string(input.name)); value != options.set.end()) {
    return {fixed_input(builder, {value->first, widened(dtype), shape}, value->second), dtype};
  }
  const ValueId value =
      builder.graph().add_input(std::string(input.name), dtype, shape, dim_names(input, shape));
  builder.set_scope(fmt::format("{}/widened", input.name));
  return {builder.cast(value, widened(dtype)), dtype};
}

Bindings add_inputs(const GraphMessage& graph, const ReadOptions& options, Builder& builder) {
  Bindings inputs;
  std::vector<std::string> names;
  for (const Declaration& input : graph.inputs) {
    if (graph.initializers.contains(input.name)) continue;
    names.emplace_back(input.name);
    inputs.try_emplace(input.name);
  }
  require_known_inputs(options.shapes, names);
  require_settable(options.set, names);
  for (const Declaration& input : graph.inputs) {
    if (!inputs.contains(input.name)) continue;
    inputs[input.name] = with_context(fmt::format("input '{}'", input.name),
                                      [&] { return add_input(input, options, builder); });
  }
  return inputs;
}

void add_output(const Declaration& output, const Binding& binding, Builder& builder) {
  const std::string name(output.name);
  if (!binding.is_tensor()) {
    // It is refused only if it is still there once the model has been cut.
    const op::Opaque refusal{
        binding.list ? "Sequence" : "Optional", "a model's outputs must be tensors", {{}}};
    builder.graph().add_output(name, builder.graph().add(refusal, parts_of({binding}), name));
    return;
  }
  DType dtype = binding.file_type;
  const bool is_declared = output.type_code != 0 || !output.is_tensor;
  if (is_declared && binding.trust == Binding::Trust::Inferred) {
    dtype = port_type(output);
    if (widened(dtype) != widened(binding.file_type)) {
      fail("it is declared as {}, but the model makes {}", to_string(dtype),
           to_string(binding.file_type));
    }
  }
  builder.set_scope(name + "/narrowed");
  const ValueId value = builder.cast(binding.value, dtype);
  builder.graph().add_output(name, value, dim_names(output, builder.fact(value).shape()));
}

Graph import_model(const ModelMessage& model, const std::filesystem::path& path,
                   const ReadOptions& options) {
  Builder builder;
  builder.graph().metadata = model.metadata;
  Bindings inputs = add_inputs(model.graph, options, builder);
  Source source{model, path, options.tensor_names};
  const Frame frame{source, checked_opset(model.opset.value_or(kNewestOpset))};
  Scope scope{frame, builder, std::move(inputs)};
  const Results outputs = import_graph(model.graph, scope);
  std::set<std::string_view> names;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Declaration& output = model.graph.outputs[i];
    if (!names.insert(output.name).second) continue;
    with_context(fmt::format("output '{}'", output.name),
                 [&] { add_output(output, outputs[i], builder); });
  }
  Graph graph = rows_from_appends(std::move(builder.graph()).pruned());
  verify(graph);
  if (options.data_files != nullptr) add_data_files(model, path, *options.data_files);
  return graph;
}

}  // namespace

Graph read(const std::filesystem::path& path, const ReadOptions& options) {
  const MappedFile file(path);
  return with_context(fmt::format("'{}'", path.string()),
                      [&] { return import_model(parse_model(file.bytes()), path, options); });
}

Graph read_bytes(std::string_view bytes, const ReadOptions& options) {
  return import_model(parse_model(bytes), {}, options);
}

}  // namespace octavo::onnx
