#include "octavo/api/foreign_file.h"

#include <array>

#include "octavo/base/error.h"
#include "octavo/formats/tensorflow/files.h"

namespace octavo {
namespace {

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view kind;
  std::string_view advice;
};

constexpr std::string_view kExport =
    "pass the torch.nn.Module to octavo.load in Python, or export it with torch.onnx.export";
constexpr std::string_view kChoose = "give the path of a model";
constexpr std::string_view kForRanges = "give the path of a model, and this file as its ranges";

/// The first that matches wins, so the short ones come last.
constexpr auto kSignatures = std::to_array<Signature>({
    {0, tensorflow::kGitLfsPointer, "a Git LFS pointer", "fetch the model with 'git lfs pull'"},
    {4, "TFL3", kTfliteModel, "name it .tflite"},
    {4, "ORTM", "an ONNX Runtime .ort file", "use the .onnx model that it was made from"},
    {0, "\x89HDF", "a Keras or other HDF5 file", "if it is a Keras model, name it .h5"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or a Keras model",
     "unpack it, or name it .keras if it is a Keras model"},
    {0, "octavo-statistics ", "a file of statistics", kForRanges},
    {0, "TRT-", "a TensorRT calibration cache", kForRanges},
    {0, "GGUF", "a GGUF file", kChoose},
    {0, "\x93NUMPY", "a NumPy array", kChoose},
    {0, "\x89PNG", "a PNG image", kChoose},
    {0, "\xff\xd8\xff", "a JPEG image", kChoose},
    {0, "GIF8", "a GIF image", kChoose},
    {8, "WEBP", "a WebP image", kChoose},
    {0, "\x08\x01\x12", "a TensorFlow SavedModel",
     "name it saved_model.pb, beside its variables, and give their folder"},
    {0, "\x1f\x8b", "a gzip archive", "unpack it first"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", kExport},
    {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint", kExport},
    {8, "{\"", "a safetensors file of weights", kExport},
    {0, "BM", "a BMP image", kChoose},
    {0, "{", "JSON text", kChoose},
    {0, "node {", "a TensorFlow graph as text", "write it again with as_text=False"},
    {0, "\x08", kOnnxModel, "name it .onnx"},
    {0, "\n", kFrozenGraph, "name it .pb"},
});

bool is_markup(std::string_view file) {
  const size_t start = file.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (start == std::string_view::npos) return false;
  const std::string_view text = file.substr(start);
  return text.starts_with("<!") || text.starts_with("<?xml") || text.starts_with("<html") ||
         text.starts_with("<HTML");
}

}  // namespace

void refuse_foreign_file(std::string_view file, std::string_view expected) {
  if (file.empty()) fail("expected {}, found an empty file; download or export it again", expected);
  if (is_markup(file)) {
    fail("expected {}, found an HTML or XML page; download the raw file, not its page", expected);
  }
  for (const Signature& signature : kSignatures) {
    if (file.size() <= signature.offset) continue;
    if (!file.substr(signature.offset).starts_with(signature.bytes)) continue;
    if (signature.kind == expected) return;
    fail("expected {}, found what looks like {}; {}", expected, signature.kind, signature.advice);
  }
}

}  // namespace octavo
