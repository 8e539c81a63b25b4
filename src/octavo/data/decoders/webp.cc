#include <webp/demux.h>

#include <memory>

#include "octavo/base/error.h"
#include "octavo/data/decoders/codecs.h"

namespace octavo::data {
namespace {

void check(bool succeeded) {
  if (!succeeded) fail("the WebP is cut off or damaged; replace or remove the file");
}

int orientation_of(const WebPDemuxer* chunks) {
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif) == 0) return 1;
  const std::string_view block(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
  WebPDemuxReleaseChunkIterator(&exif);
  return exif_orientation(block);
}

}  // namespace

// The animation decoder also reads still images, as one frame.
Image decode_webp(std::string_view bytes) {
  const WebPData data = {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  int width = 0;
  int height = 0;
  check(WebPGetInfo(data.bytes, data.size, &width, &height) != 0);
  Image image({height, width}, 3);

  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  check(WebPAnimDecoderGetInfo(decoder.get(), &info) != 0);
  check(image.size() == Size{info.canvas_height, info.canvas_width});
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  check(WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) != 0);
  copy_without_alpha(rgba, image);
  return upright(image, orientation_of(WebPAnimDecoderGetDemuxer(decoder.get())));
}

}  // namespace octavo::data
