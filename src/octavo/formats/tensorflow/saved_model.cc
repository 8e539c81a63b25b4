#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/formats/common/signatures.h"
#include "octavo/formats/tensorflow/border.h"
#include "octavo/formats/tensorflow/files.h"
#include "octavo/ir/metadata.h"

namespace octavo::tensorflow {
namespace {

/// The one that is tagged for serving; of several, the one that asks for no special hardware.
MetaGraph choose_meta_graph(const std::vector<MetaGraph>& graphs) {
  if (graphs.size() == 1) return graphs.front();
  const MetaGraph* chosen = nullptr;
  for (const MetaGraph& graph : graphs) {
    if (std::ranges::count(graph.tags, "serve") == 0) continue;
    if (chosen == nullptr || graph.tags.size() < chosen->tags.size()) chosen = &graph;
  }
  if (chosen == nullptr) {
    unsupported("none of its {} graphs has the tag 'serve'; export it for serving", graphs.size());
  }
  return *chosen;
}

MetaGraph parse_served(std::string_view file) {
  return choose_meta_graph(parse_file("SavedModel", file, parse_saved_model));
}

std::vector<std::string> keys_of(const MetaGraph& model) {
  std::vector<std::string> keys;
  keys.reserve(model.signatures.size());
  for (const auto& [key, signature] : model.signatures) keys.emplace_back(key);
  return keys;
}

std::vector<std::string> describe_served(const std::filesystem::path& folder,
                                         std::vector<std::string> (*describe)(const MetaGraph&)) {
  const std::filesystem::path path = find_saved_model(folder);
  const MappedFile file(path);
  return with_context(fmt::format("'{}'", path.string()),
                      [&] { return describe(parse_served(file.bytes())); });
}

/// The key with each number padded, so that "output_2" sorts before "output_10".
std::string sort_key(std::string_view key) {
  constexpr std::string_view kDigits = "0123456789";
  std::string padded;
  while (!key.empty()) {
    const size_t digits = std::min(key.find_first_not_of(kDigits), key.size());
    padded += digits > 0 ? fmt::format("{:0>20}", key.substr(0, digits)) : std::string(1, key[0]);
    key.remove_prefix(std::max<size_t>(digits, 1));
  }
  return padded;
}

/// A signature is a map, and has no order of its own.
NamedTensors reach_in_order(std::vector<SignatureDef::Port> ports, FlatGraph& graph) {
  std::ranges::sort(ports, {}, [](const SignatureDef::Port& port) {
    return std::pair(sort_key(port.key), port.key);
  });
  NamedTensors tensors;
  for (const SignatureDef::Port& port : ports) {
    if (port.tensor.empty()) {
      unsupported("'{}' is a sparse or ragged tensor; export the model with dense ones", port.key);
    }
    tensors.push_back(
        {std::string(port.key), graph.reach(graph.find(port.tensor)), port.type_code, port.shape});
  }
  return tensors;
}

Graph import_saved_model(std::string_view file, const std::filesystem::path& folder,
                         const ReadOptions& options) {
  const MetaGraph model = parse_served(file);
  const GraphDef definition = parse_file("SavedModel", model.graph_def, parse_graph);
  FlatGraph graph(definition);
  Variables variables(definition, model, folder);
  const Weights weights{.is_mapped = true, .variables = &variables};
  const std::vector<std::string> keys = keys_of(model);
  if (keys.empty() && options.signature.empty()) {
    if (options.outputs.empty()) {
      fail(
          "it has no signature; save it again with tf.saved_model.save(model, folder, "
          "signatures=...), or if it is a TF1 graph, name its outputs with --outputs");
    }
    return import_model(graph, {}, weights, options);
  }
  const std::string& key = keys[choose_signature(keys, options.signature)];
  const SignatureDef& signature = model.signatures.at(key);
  const Border border{reach_in_order(signature.inputs, graph),
                      reach_in_order(signature.outputs, graph)};
  Graph result = import_model(graph, border, weights, options);
  if (key != kDefaultSignature) result.metadata[kSignatureKey] = key;
  return result;
}

}  // namespace

std::vector<std::string> signatures(const std::filesystem::path& folder) {
  return describe_served(folder, keys_of);
}

std::vector<std::string> served_tags(const std::filesystem::path& folder) {
  return describe_served(folder, [](const MetaGraph& model) {
    return std::vector<std::string>(model.tags.begin(), model.tags.end());
  });
}

Graph read_saved_model(const std::filesystem::path& folder, const ReadOptions& options) {
  const std::filesystem::path path = find_saved_model(folder);
  const MappedFile file(path);
  return with_context(fmt::format("'{}'", path.string()),
                      [&] { return import_saved_model(file.bytes(), folder, options); });
}

}  // namespace octavo::tensorflow
