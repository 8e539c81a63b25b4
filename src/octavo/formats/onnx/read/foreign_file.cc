#include "octavo/formats/onnx/read/foreign_file.h"

#include <array>

#include "octavo/base/error.h"

namespace octavo::onnx {
namespace {

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view kind;
  std::string_view advice;
};

constexpr std::string_view kConvert = "convert it to ONNX first, for example with tf2onnx";
constexpr std::string_view kExport = "export the model with torch.onnx.export";
constexpr std::string_view kChoose = "give the path of a .onnx model";

/// The first that matches wins, so the short ones come last.
constexpr auto kSignatures = std::to_array<Signature>({
    {0, "version https://git-lfs", "a Git LFS pointer", "fetch the model with 'git lfs pull'"},
    {4, "TFL3", "a TFLite model", kConvert},
    {4, "ORTM", "an ONNX Runtime .ort file", "use the .onnx model that it was made from"},
    {0, "\x89HDF", "a Keras or other HDF5 file", kConvert},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or a Keras model",
     "unpack it, or export the model to ONNX"},
    {0, "GGUF", "a GGUF file", kChoose},
    {0, "\x93NUMPY", "a NumPy array", kChoose},
    {0, "\x89PNG", "a PNG image", kChoose},
    {0, "\xff\xd8\xff", "a JPEG image", kChoose},
    {0, "GIF8", "a GIF image", kChoose},
    {8, "WEBP", "a WebP image", kChoose},
    {0, "\x08\x01\x12", "a TensorFlow SavedModel", kConvert},
    {0, "\x1f\x8b", "a gzip archive", "unpack it first"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", kExport},
    {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint", kExport},
    {8, "{\"", "a safetensors file of weights", kExport},
    {0, "BM", "a BMP image", kChoose},
    {0, "{", "JSON text", kChoose},
    {0, "\n", "a TensorFlow graph (.pb)", kConvert},
});

/// The first byte of every ONNX file that a usual tool wrote: the tag of its IR version.
constexpr char kOnnxStart = '\x08';

bool is_markup(std::string_view file) {
  const size_t start = file.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (start == std::string_view::npos) return false;
  const std::string_view text = file.substr(start);
  return text.starts_with("<!") || text.starts_with("<?xml") || text.starts_with("<html") ||
         text.starts_with("<HTML");
}

}  // namespace

void explain_unreadable(std::string_view file, std::string_view fault) {
  if (file.empty())
    fail("expected an ONNX model, found an empty file; download or export it again");
  if (is_markup(file)) {
    fail("expected an ONNX model, found an HTML or XML page; download the raw file, not its page");
  }
  for (const Signature& signature : kSignatures) {
    if (file.size() > signature.offset &&
        file.substr(signature.offset).starts_with(signature.bytes)) {
      fail("expected an ONNX model, found what looks like {}; {}", signature.kind,
           signature.advice);
    }
  }
  if (file.front() != kOnnxStart) {
    fail("expected an ONNX model, found {} bytes of something else ({}); {}", file.size(), fault,
         kChoose);
  }
  fail(
      "the ONNX model is cut off or damaged: {} (the file has {} bytes); download or export it "
      "again",
      fault, file.size());
}

}  // namespace octavo::onnx
