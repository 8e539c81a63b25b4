// Choosing the reader or the writer for a path.
#include "octavo/api/files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>
#include <system_error>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/formats/onnx/onnx.h"
#include "octavo/ir/verify.h"
#include "octavo/model.h"
#include "octavo/passes/passes.h"

namespace octavo {
namespace {

struct ForeignFormat {
  std::string_view suffix;
  std::string_view name;
  std::string_view converter;
};

constexpr ForeignFormat kSavedModel = {"", "a TensorFlow SavedModel", "tf2onnx"};
constexpr std::array<ForeignFormat, 6> kForeignFormats = {{
    {".tflite", "a TensorFlow Lite model", "tf2onnx"},
    {".pb", "a TensorFlow graph", "tf2onnx"},
    {".keras", "a Keras model", "tf2onnx"},
    {".h5", "a Keras model", "tf2onnx"},
    {".pt", "a PyTorch file", "torch.onnx.export"},
    {".pth", "a PyTorch file", "torch.onnx.export"},
}};

const ForeignFormat* foreign_format(const std::filesystem::path& path) {
  std::error_code unreadable;  // The reader says why.
  if (std::filesystem::exists(path / "saved_model.pb", unreadable)) return &kSavedModel;
  if (!std::filesystem::is_regular_file(path, unreadable)) return nullptr;
  const auto* format = std::ranges::find(kForeignFormats, suffix_of(path), &ForeignFormat::suffix);
  return format == kForeignFormats.end() ? nullptr : format;
}

void require_model_suffix(const std::filesystem::path& path) {
  const std::string suffix = suffix_of(path);
  if (suffix == ".tflite") {
    unsupported("cannot write '{}': TensorFlow Lite output is not supported; use a .onnx name",
                path.string());
  }
  if (suffix != ".onnx") {
    fail("cannot write '{}': a model's name must end in .onnx", path.string());
  }
}

}  // namespace

std::string suffix_of(const std::filesystem::path& path) {
  std::string suffix = path.extension().string();
  for (char& letter : suffix) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return suffix;
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  if (const ForeignFormat* format = foreign_format(path)) {
    unsupported("'{}' is {}, and Octavo reads only ONNX; convert it with {}", path.string(),
                format->name, format->converter);
  }
  Graph graph = onnx::read(path, {options.shapes});
  return with_context(fmt::format("'{}'", path.string()), [&] {
    graph = cut(graph, options.inputs, options.outputs);
    return Model(simplify(graph));
  });
}

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  require_model_suffix(path);
  require_supported(*graph_);
  onnx::write(*graph_, path, {options.opset});
}

void require_savable(const std::filesystem::path& path) {
  require_model_suffix(path);
  const OutputFile never_committed(path);
}

}  // namespace octavo
