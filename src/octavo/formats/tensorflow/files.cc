#include "octavo/formats/tensorflow/files.h"

#include <algorithm>
#include <set>
#include <system_error>

namespace octavo::tensorflow {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelFile = "saved_model.pb";

/// Sorted, so that a message does not depend on the file system.
std::set<fs::path> children(const fs::path& folder) {
  std::set<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator child(folder, error); !error && child != fs::directory_iterator();
       child.increment(error)) {
    paths.insert(child->path());
  }
  if (error) fail("cannot read '{}': {}", folder.string(), error.message());
  return paths;
}

bool has_model_file(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(folder / kModelFile, unreadable));
}

std::string what_to_do(const fs::path& folder) {
  const std::set<fs::path> paths = children(folder);
  const auto ending = [&](std::string_view end) -> const fs::path* {
    const auto found = std::ranges::find_if(
        paths, [&](const fs::path& path) { return path.filename().string().ends_with(end); });
    return found == paths.end() ? nullptr : &*found;
  };
  if (ending("saved_model.pbtxt")) {
    return "it is saved as text, which Octavo does not read; save it again with as_text=False";
  }
  std::string inner;
  for (const fs::path& path : paths) {
    if (has_model_file(path))
      inner += fmt::format("{}'{}'", inner.empty() ? "" : " or ", path.string());
  }
  if (!inner.empty()) return fmt::format("the model is one level down: give {}", inner);
  if (has_model_file(folder / "..")) return "the model is one level up: give that folder";
  if (ending(".weights.h5") || ending("tf_model.h5")) {
    return "it holds a Keras model's weights; load the model in Keras, and save it with "
           "model.export(folder) or as one .keras file";
  }
  for (const std::string_view suffix : {".onnx", ".tflite", ".keras", ".h5", ".pb"}) {
    const fs::path* model = ending(suffix);
    if (model != nullptr && !ending("fingerprint.pb") && !ending("keras_metadata.pb")) {
      return fmt::format("give a model's own file, such as '{}'", model->string());
    }
  }
  if (ending(".index") || ending("checkpoint")) {
    return "it holds a checkpoint, which is only weights; restore them into the model, and save it "
           "with tf.saved_model.save or model.export";
  }
  if (ending("variables")) return "copy the SavedModel's whole folder again";
  return "give a SavedModel's folder, or a model's own file";
}

}  // namespace

fs::path find_saved_model(const fs::path& folder) {
  if (has_model_file(folder)) return folder / kModelFile;
  fail("the folder '{}' has no {}; {}", folder.string(), kModelFile, what_to_do(folder));
}

void explain_unreadable(std::string_view kind, std::string_view bytes, std::string_view fault) {
  if (bytes.starts_with(kGitLfsPointer)) {
    fail("expected a {}, found a Git LFS pointer; fetch the model with 'git lfs pull'", kind);
  }
  fail("the {} is cut off or damaged: {}; download or export it again", kind,
       bytes.empty() ? "it is empty" : fault);
}

}  // namespace octavo::tensorflow
