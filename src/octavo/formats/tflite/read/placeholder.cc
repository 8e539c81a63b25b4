#include "octavo/base/error.h"
#include "octavo/formats/tflite/tflite.h"

namespace octavo::tflite {

std::vector<std::string> signatures(const std::filesystem::path&) { unsupported("not yet"); }
Graph read(const std::filesystem::path&, const ReadOptions&) { unsupported("not yet"); }

}  // namespace octavo::tflite
