#include <stb_image.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <memory>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/data/decoders/codecs.h"

namespace octavo::data {
namespace {

constexpr uint32_t kOs2HeaderSize = 12;

[[noreturn]] void cut_off() { fail("the BMP is cut off; replace or remove the file"); }

[[noreturn]] void refuse(std::string_view form) {
  unsupported("{} BMP images are not supported; convert it to PNG", form);
}

template <class T>
T field(std::string_view bytes, size_t offset) {
  if (offset + sizeof(T) > bytes.size()) cut_off();
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T), offset);
  return value;
}

}  // namespace

// stb takes missing bytes for black and misreads OS/2 palettes, so the header is checked here.
Image decode_bmp(std::string_view bytes) {
  if (field<uint32_t>(bytes, 14) == kOs2HeaderSize) refuse("OS/2");
  const auto compression = field<uint32_t>(bytes, 30);
  if (compression == 1 || compression == 2) refuse("run-length encoded (RLE)");
  if (compression > 3) refuse("compressed");
  Image image({std::abs(int64_t{field<int32_t>(bytes, 22)}), field<int32_t>(bytes, 18)}, 3);
  const int64_t row_bytes = ceil_div(image.width() * field<uint16_t>(bytes, 28), 8);
  const int64_t last_row = round_up(row_bytes, 4) * (image.height() - 1);
  if (field<uint32_t>(bytes, 10) + last_row + row_bytes > std::ssize(bytes)) cut_off();

  int width = 0;
  int height = 0;
  int channels = 0;
  const std::unique_ptr<uint8_t, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(reinterpret_cast<const uint8_t*>(bytes.data()),
                            static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX)), &width,
                            &height, &channels, 3),
      stbi_image_free);
  if (!pixels || image.size() != Size{height, width}) {
    fail("the BMP is damaged, or of a rare form; convert it to PNG");
  }
  std::copy_n(pixels.get(), image.height() * image.row_bytes(), image.row(0));
  return image;
}

}  // namespace octavo::data
