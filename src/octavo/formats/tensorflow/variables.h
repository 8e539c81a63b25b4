#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>

#include "octavo/formats/tensorflow/checkpoint.h"
#include "octavo/formats/tensorflow/messages.h"

namespace octavo::tensorflow {

/// The values that a SavedModel's variables have once it is loaded.
///
/// A checkpoint's keys need not be the variables' names, and those may repeat. So each variable is
/// tied to the key that the model's own restore op would assign to it.
class Variables {
 public:
  /// `graph` and `model` must outlive this. Nothing is looked at until a variable is read.
  Variables(const GraphDef& graph, const MetaGraph& model, const std::filesystem::path& folder)
      : graph_(graph), model_(model), prefix_(folder / "variables" / "variables") {}

  /// Throws UnsupportedError for a variable that is not simply restored.
  Tensor read(const NodeDef& variable);

 private:
  struct Source {
    std::string_view key;
    std::string_view part;
  };

  using Sources = std::map<const NodeDef*, Source>;

  Sources find_sources() const;

  const GraphDef& graph_;
  const MetaGraph& model_;
  std::filesystem::path prefix_;
  std::optional<Sources> sources_;
  std::optional<Checkpoint> checkpoint_;
};

}  // namespace octavo::tensorflow
