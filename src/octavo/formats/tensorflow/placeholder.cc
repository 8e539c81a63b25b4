#include "octavo/base/error.h"
#include "octavo/formats/tensorflow/tensorflow.h"

namespace octavo::tensorflow {

std::vector<std::string> signatures(const std::filesystem::path&) { unsupported("not yet"); }
Graph read_saved_model(const std::filesystem::path&, const ReadOptions&) { unsupported("not yet"); }
Graph read_frozen_graph(const std::filesystem::path&, const ReadOptions&) {
  unsupported("not yet");
}
Graph read_function(const Function&, const ReadOptions&) { unsupported("not yet"); }

}  // namespace octavo::tensorflow
