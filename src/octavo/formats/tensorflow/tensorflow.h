// Readers of TensorFlow's models. Their graphs are not yet simplified. A node that cannot be read
// becomes op::Opaque; a damaged file is an InputError that names it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/formats/common/ports.h"
#include "octavo/ir/graph.h"

namespace octavo::tensorflow {

struct ReadOptions {
  PinnedShapes shapes;
  std::string signature;  ///< See `choose_signature`.
  /// The tensors at which to cut, which the reader does itself: what lies beyond them may be
  /// unreadable, and a frozen graph does not say what its outputs are.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, double> set;  ///< Inputs to read as constants.
};

/// The keys of the signatures that can be served.
std::vector<std::string> signatures(const std::filesystem::path& folder);
/// Of the one among its graphs that is read.
std::vector<std::string> served_tags(const std::filesystem::path& folder);
Graph read_saved_model(const std::filesystem::path& folder, const ReadOptions& options = {});
Graph read_frozen_graph(const std::filesystem::path& path, const ReadOptions& options = {});

/// A traced function in memory.
struct Function {
  struct Port {
    std::string name;    ///< For users.
    std::string tensor;  ///< "node:0"
  };
  std::string_view graph_def;  ///< Serialized, with its function library.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// By node name: the value of each placeholder that stands for a variable or a captured tensor.
  /// The graph shares them.
  std::map<std::string, Tensor> captures;
};

Graph read_function(const Function& function, const ReadOptions& options = {});

}  // namespace octavo::tensorflow
