// Choosing the reader for a path.
#include <algorithm>
#include <bit>
#include <set>
#include <system_error>

#include "octavo/api/files.h"
#include "octavo/api/foreign_file.h"
#include "octavo/api/in_memory.h"
#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/formats/common/signatures.h"
#include "octavo/formats/onnx/onnx.h"
#include "octavo/formats/tflite/tflite.h"
#include "octavo/ir/metadata.h"
#include "octavo/passes/passes.h"
#include "octavo/quantize/stored/keys.h"
#include "octavo/quantize/stored/source_digest.h"
#include "octavo/quantize/stored/source_names.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;

enum class Format : uint8_t { Onnx, Tflite, SavedModel, FrozenGraph, Keras, PyTorch };

bool is_folder(const fs::path& path) {
  std::error_code unreadable;  // The reader says why.
  return fs::is_directory(path, unreadable);
}

Format format_of(const fs::path& path) {
  if (is_folder(path)) return Format::SavedModel;
  const MappedFile file(path);
  if (path.filename() == "saved_model.pb") return Format::SavedModel;
  // TFLite files also go by .lite, .bin and more, and only they say what they are.
  if (is_tflite_name(path) || file.bytes().substr(0, 8).ends_with("TFL3")) return Format::Tflite;
  if (is_keras_file(path)) return Format::Keras;
  const std::string suffix = suffix_of(path);
  if (suffix == ".pb") return Format::FrozenGraph;
  return suffix == ".pt" || suffix == ".pth" ? Format::PyTorch : Format::Onnx;
}

fs::path saved_model_folder(const fs::path& path) {
  if (is_folder(path)) return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::string quoted(const fs::path& path) { return fmt::format("'{}'", path.string()); }

/// A reader knows only its own format, so its complaint about another would mislead.
template <class Read>
auto read_as(std::string_view kind, const fs::path& path, const Read& read) {
  try {
    return read();
  } catch (const InputError&) {
    const MappedFile file(path);
    with_context(quoted(path), [&] { refuse_foreign_file(file.bytes(), kind); });
    throw;
  }
}

tensorflow::ReadOptions for_tensorflow(const LoadOptions& options) {
  return {options.shapes, options.signature, options.inputs, options.outputs, options.set};
}

/// The index holds a checksum of each variable.
std::vector<fs::path> saved_model_files(const fs::path& folder) {
  std::vector<fs::path> files = {folder / "saved_model.pb", folder / "variables/variables.index"};
  std::error_code missing;
  std::erase_if(files, [&](const fs::path& file) { return !fs::is_regular_file(file, missing); });
  return files;
}

/// The options that change the values of a graph's tensors. Files hold a hash of this text.
std::string settings_of(const Graph& graph, const LoadOptions& options) {
  const auto signature = graph.metadata.find(kSignatureKey);
  std::string text = signature == graph.metadata.end() ? "" : signature->second;
  for (const std::string& input : std::set(options.inputs.begin(), options.inputs.end())) {
    text += "\ninput " + input;
  }
  for (const auto& [name, value] : options.set) {
    text += fmt::format("\nset {} {:x}", name, std::bit_cast<uint64_t>(value));
  }
  return text;
}

/// `files` gets those that hold the model.
Graph read_graph(const fs::path& path, const LoadOptions& options, quantizer::TensorNames& names,
                 std::vector<fs::path>& files) {
  const auto cut_as_asked = [&](Graph graph) {
    return with_context(quoted(path),
                        [&] { return cut(std::move(graph), options.inputs, options.outputs); });
  };
  const auto refuse_signature = [&] {
    if (options.signature.empty()) return;
    with_context(quoted(path), [&] { choose_signature({}, options.signature); });
  };
  const Format format = format_of(path);
  if (!options.set.empty() && format == Format::Tflite) {
    fail("{}: a .tflite file's inputs cannot become constants; set '{}' with the data instead",
         quoted(path), options.set.begin()->first);
  }
  files = format == Format::SavedModel ? saved_model_files(saved_model_folder(path))
                                       : std::vector{path};
  switch (format) {
    case Format::Onnx:
      refuse_signature();
      return cut_as_asked(read_as(kOnnxModel, path, [&] {
        return onnx::read(path, {options.shapes, options.set, &names, &files});
      }));
    case Format::Tflite:
      return cut_as_asked(read_as(kTfliteModel, path, [&] {
        return tflite::read(path, {options.shapes, options.signature});
      }));
    case Format::FrozenGraph:
      refuse_signature();
      return read_as(kFrozenGraph, path,
                     [&] { return tensorflow::read_frozen_graph(path, for_tensorflow(options)); });
    case Format::SavedModel:
      return tensorflow::read_saved_model(saved_model_folder(path), for_tensorflow(options));
    case Format::Keras:
      unsupported(
          "{} is a Keras model, which only Keras can load; use the octavo command of the Python "
          "package, or export a SavedModel with model.export",
          quoted(path));
    case Format::PyTorch: break;
  }
  unsupported(
      "{} is a PyTorch file, and loading it could run any code; load it yourself and pass the "
      "module to octavo.load in Python, or export it with torch.onnx.export",
      quoted(path));
}

}  // namespace

Model load(const fs::path& path, const LoadOptions& options) {
  quantizer::TensorNames names;
  std::vector<fs::path> files;
  Graph graph = read_graph(path, options, names, files);
  quantizer::record_source(graph, settings_of(graph, options), files);
  quantizer::record_source_names(graph, std::move(names));
  return with_context(quoted(path), [&] { return Model(simplify(std::move(graph))); });
}

Model load_function(const tensorflow::Function& function, const LoadOptions& options) {
  Graph graph = tensorflow::read_function(function, for_tensorflow(options));
  // It has no file, and its trace differs among releases of TensorFlow.
  const auto [structure, weights] = quantizer::fingerprint_of(graph);
  quantizer::record_source(graph, fmt::format("{:x} {:x}", structure, weights), {});
  quantizer::record_source_names(graph);
  return Model(simplify(std::move(graph)));
}

bool can_set_inputs(const fs::path& path) {
  const Format format = format_of(path);
  return format == Format::Onnx || format == Format::SavedModel || format == Format::FrozenGraph;
}

std::vector<std::string> signatures(const fs::path& path) {
  const Format format = format_of(path);
  if (format == Format::SavedModel) return tensorflow::signatures(saved_model_folder(path));
  if (format != Format::Tflite) return {};
  return read_as(kTfliteModel, path, [&] { return tflite::signatures(path); });
}

std::vector<std::string> distinct_signatures(const fs::path& path) {
  std::vector<std::string> keys = signatures(path);
  if (keys.size() == 2 && std::ranges::count(keys, kDefaultSignature) > 0)
    std::erase(keys, "serve");
  return keys;
}

}  // namespace octavo
