// The border of a model that is read: its signature, inputs, outputs and metadata.
#include <algorithm>
#include <set>

#include "octavo/base/file.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/formats/common/signatures.h"
#include "octavo/formats/tflite/read/importer.h"
#include "octavo/formats/tflite/read/tensors.h"
#include "octavo/formats/tflite/tflite.h"
#include "octavo/ir/metadata.h"
#include "octavo/ir/verify.h"

namespace octavo::tflite {
namespace {

struct NamedTensor {
  std::string name;
  int64_t index = 0;
};

/// A subgraph, with the names that users know it and its ends by.
struct Entry {
  const fb::Subgraph& subgraph;
  std::string key;
  std::vector<NamedTensor> inputs;
  std::vector<NamedTensor> outputs;

  const fb::TensorDef& tensor(const NamedTensor& port) const {
    return table_at(subgraph.tensors(), port.index, "tensor");
  }
};

/// In the subgraph's order. A signature may give a tensor several names, or none.
std::vector<NamedTensor> name_ports(const fb::Subgraph& subgraph, const List<int32_t>* tensors,
                                    std::vector<const fb::SignaturePort*> unplaced) {
  std::vector<NamedTensor> ports;
  std::set<std::string> names;
  std::set<int64_t> placed;
  const auto add = [&](std::string name, int64_t index) {
    while (!names.insert(name).second) name += fmt::format("_{}", index);
    ports.push_back({std::move(name), index});
    placed.insert(index);
  };
  for (const int64_t index : integers_of(tensors)) {
    const auto port = std::ranges::find(unplaced, index, &fb::SignaturePort::tensor);
    if (port != unplaced.end()) {
      add(text_of((*port)->name()), index);
      unplaced.erase(port);
    } else if (!placed.contains(index)) {
      add(tensor_name(subgraph, index), index);
    }
  }
  for (const fb::SignaturePort* port : unplaced) add(text_of(port->name()), port->tensor());
  return ports;
}

std::vector<std::string> signature_keys(const ModelFile& file) {
  std::vector<std::string> keys;
  for (const fb::SignatureDef* signature : tables_of(file.model().signatures())) {
    keys.push_back(text_of(signature->key()));
  }
  return keys;
}

Entry find_entry(const ModelFile& file, std::string_view wanted) {
  const std::vector<std::string> keys = signature_keys(file);
  if (keys.empty() && wanted.empty()) {
    const fb::Subgraph& first = file.subgraph(0);
    return {first, "", name_ports(first, first.inputs(), {}),
            name_ports(first, first.outputs(), {})};
  }
  const size_t chosen = choose_signature(keys, wanted);
  const fb::SignatureDef& signature = *file.model().signatures()->Get(chosen);
  const fb::Subgraph& subgraph = file.subgraph(signature.subgraph());
  return {subgraph, keys[chosen],
          name_ports(subgraph, subgraph.inputs(), tables_of(signature.inputs())),
          name_ports(subgraph, subgraph.outputs(), tables_of(signature.outputs()))};
}

std::map<std::string, std::string> read_metadata(const ModelFile& file, const Entry& entry) {
  std::map<std::string, std::string> metadata;
  for (const fb::MetadataEntry* item : tables_of(file.model().metadata())) {
    const std::string name = text_of(item->name());
    if (!name.starts_with(kOwnEntryPrefix)) continue;
    metadata[name.substr(name.starts_with(kUserEntryPrefix) ? kUserEntryPrefix.size() : 0)] =
        with_context(fmt::format("metadata '{}'", name),
                     [&] { return file.buffer(item->buffer()); });
  }
  metadata.erase(kSignatureKey);
  if (!entry.key.empty() && entry.key != kDefaultSignature) metadata[kSignatureKey] = entry.key;
  return metadata;
}

/// Nothing if its rank is unknown. Older files do not tell that from a scalar, which is assumed
/// unless a shape is pinned.
std::optional<Shape> known_shape(const Entry& entry, const NamedTensor& input, bool is_pinned) {
  const fb::TensorDef& tensor = entry.tensor(input);
  Shape shape = declared_shape(tensor);
  if (!shape.empty() || tensor.has_rank()) return shape;
  const bool tells_ranks =
      std::ranges::any_of(tables_of(entry.subgraph.tensors()), &fb::TensorDef::has_rank);
  return is_pinned || tells_ranks ? std::nullopt : std::optional(shape);
}

std::map<int64_t, Binding> add_inputs(const Entry& entry, const PinnedShapes& pinned,
                                      Builder& builder) {
  std::vector<std::string> names(entry.inputs.size());
  std::ranges::transform(entry.inputs, names.begin(), &NamedTensor::name);
  require_known_inputs(pinned, names);
  std::map<int64_t, Binding> bindings;
  for (const NamedTensor& input : entry.inputs) {
    with_context(fmt::format("input '{}'", input.name), [&] {
      if (bindings.contains(input.index)) fail("it is the same tensor as another input");
      const DType dtype = dtype_of(entry.tensor(input));
      const auto declared = known_shape(entry, input, pinned.contains(input.name));
      const ValueId value =
          builder.graph().add_input(input.name, dtype, input_shape(input.name, declared, pinned));
      builder.set_scope(input.name + "/widened");
      bindings[input.index] = {builder.cast(value, widened(dtype))};
    });
  }
  return bindings;
}

/// The value in the tensor's own type, made by a Quantize with its scale if it has one.
Term as_output(Term value, const fb::TensorDef& tensor) {
  const DType dtype = dtype_of(tensor);
  if (value.dtype() != widened(dtype)) {
    fail("it is declared as {}, but the model makes {}", to_string(dtype),
         to_string(value.dtype()));
  }
  const auto quantization = size_of(dtype) > 2 ? std::nullopt : quantization_of(tensor);
  if (!quantization) return value.cast(dtype);
  const op::Quantize quantize{*quantization};
  const auto* last = recipes::made_by<op::Quantize>(value);
  if (last != nullptr && *last == quantize) return value;
  return dequantize(value, *quantization).apply(quantize);
}

Graph import_entry(const ModelFile& file, const Entry& entry, const PinnedShapes& pinned) {
  Builder builder;
  builder.graph().metadata = read_metadata(file, entry);
  std::vector<int64_t> indices(entry.outputs.size());
  std::ranges::transform(entry.outputs, indices.begin(), &NamedTensor::index);
  const std::vector<Binding> results =
      import_operators(file, entry.subgraph, add_inputs(entry, pinned, builder), indices, builder);
  for (size_t i = 0; i < results.size(); ++i) {
    const NamedTensor& output = entry.outputs[i];
    Term value(builder, results[i].value);
    builder.set_scope(output.name + "/stored");
    if (!results[i].is_guessed) {
      value = with_context(fmt::format("output '{}'", output.name),
                           [&] { return as_output(value, entry.tensor(output)); });
    }
    builder.graph().add_output(output.name, value.id());
  }
  return std::move(builder.graph()).pruned();
}

/// Converters leave a batch open even where a reshape to fixed sizes allows only one value for it.
/// Pins each such size, so that nobody is told that it may be chosen.
bool pin_forced_sizes(const Graph& graph, PinnedShapes& pinned) {
  bool found = false;
  for (const Node& node : graph.nodes()) {
    if (!node.is<op::Reshape>() || !all_constant(graph.fact(node.output()).dims)) continue;
    const Fact& from = graph.fact(node.inputs[0]);
    Shape fixed = from.shape();
    if (std::erase(fixed, kOpen) != 1) continue;
    const Dim& open = *std::ranges::find_if_not(from.dims, &Dim::is_constant);
    const int64_t total = element_count(graph.fact(node.output()).shape());
    const int64_t each = element_count(fixed);
    if (each == 0 || total % each != 0) continue;
    for (const Port& input : graph.inputs()) {
      const Fact& fact = graph.fact(input.value);
      for (int axis = 0; axis < fact.rank(); ++axis) {
        if (!same(fact.dims[axis], open)) continue;
        pinned.try_emplace(input.name, fact.shape()).first->second[axis] = total / each;
        found = true;
      }
    }
  }
  return found;
}

template <class Use>
auto with_file(const std::filesystem::path& path, const Use& use) {
  const MappedFile mapped(path);
  return with_context(fmt::format("'{}'", path.string()),
                      [&] { return use(ModelFile(mapped.bytes())); });
}

}  // namespace

std::vector<std::string> signatures(const std::filesystem::path& path) {
  return with_file(path, signature_keys);
}

Graph read(const std::filesystem::path& path, const ReadOptions& options) {
  return with_file(path, [&](const ModelFile& file) {
    const Entry entry = find_entry(file, options.signature);
    PinnedShapes pinned = options.shapes;
    Graph graph = import_entry(file, entry, pinned);
    if (pin_forced_sizes(graph, pinned)) graph = import_entry(file, entry, pinned);
    verify(graph);
    return graph;
  });
}

}  // namespace octavo::tflite
