#include "octavo/formats/tflite/read/model_file.h"

#include <algorithm>

namespace octavo::tflite {

ModelFile::ModelFile(std::string_view bytes) : bytes_(bytes) {
  constexpr size_t kHeaderSize = 8;
  if (bytes.size() < kHeaderSize || !fb::ModelBufferHasIdentifier(bytes.data())) {
    fail("it is not a TFLite model, which has '{}' after its first 4 bytes", fb::ModelIdentifier());
  }
  // Large weights or an archive of labels may follow the FlatBuffer.
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()),
                                 std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  if (!fb::VerifyModelBuffer(verifier)) {
    fail("the file is damaged or cut short; copy or convert it again");
  }
  model_ = fb::GetModel(bytes.data());
  if (model_->version() != kFormatVersion) {
    unsupported("it has version {} of the TFLite format, and Octavo reads version {}",
                model_->version(), kFormatVersion);
  }
}

const fb::Subgraph& ModelFile::subgraph(int64_t index) const {
  return table_at(model_->subgraphs(), index, "subgraph");
}

std::string_view ModelFile::buffer(int64_t index) const {
  if (index == 0 && count_of(model_->buffers()) == 0) return {};
  const fb::Buffer& buffer = table_at(model_->buffers(), index, "buffer");
  if (buffer.offset() <= 1) return bytes_of(buffer.data());
  if (buffer.offset() > size() || buffer.size() > size() - buffer.offset()) {
    fail("it needs {} bytes at offset {}, but the file ends at {}; copy or convert it again",
         buffer.size(), buffer.offset(), size());
  }
  return bytes_.substr(buffer.offset(), buffer.size());
}

}  // namespace octavo::tflite
