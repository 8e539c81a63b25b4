#include "octavo/data/decoders/codecs.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>
#include <string>

namespace octavo::data {

int exif_orientation(std::string_view block) {
  if (block.empty()) return 1;
  std::string bytes(block);
  if (!block.starts_with(kExifPrefix)) bytes.insert(0, kExifPrefix);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()),
      exif_data_unref);
  if (!exif) return 1;
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

void copy_without_alpha(const uint8_t* rgba, Image& image) {
  uint8_t* rgb = image.row(0);
  const int64_t pixels = image.height() * image.width();
  for (int64_t i = 0; i < pixels; ++i) std::copy_n(rgba + (4 * i), 3, rgb + (3 * i));
}

}  // namespace octavo::data
