#include "octavo/base/error.h"
#include "octavo/formats/tflite/tflite.h"

namespace octavo::tflite {

void write(std::span<const Signature>, const std::filesystem::path&, const WriteOptions&) {
  unsupported("not yet");
}
std::vector<Operator> operators(const Graph&) { unsupported("not yet"); }

}  // namespace octavo::tflite
