#include <png.h>

#include <new>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/decoders/codecs.h"

namespace octavo::data {
namespace {

[[noreturn]] void throw_error(png_structp /*png*/, const char* message) {
  fail("the PNG is damaged ({}); replace or remove the file", message);
}

void ignore_warning(png_structp /*png*/, const char* /*message*/) {}

void take_bytes(png_structp png, png_bytep into, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) fail("the PNG is cut off; replace or remove the file");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(into), count));
}

struct Decoder {
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_error, ignore_warning);
  png_infop info = png_create_info_struct(png);
};

}  // namespace

Image decode_png(std::string_view bytes) {
  const Decoder decoder;
  const auto [png, info] = std::pair(decoder.png, decoder.info);
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, take_bytes);
  png_read_info(png, info);
  Image image({png_get_image_height(png, info), png_get_image_width(png, info)}, 3);

  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  if (std::cmp_not_equal(png_get_rowbytes(png, info), image.row_bytes())) {
    internal_error("libpng did not convert to RGB");
  }
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < image.height(); ++y) png_read_row(png, image.row(y), nullptr);
  }
  png_read_end(png, info);

  png_bytep exif = nullptr;
  png_uint_32 exif_size = 0;
  png_get_eXIf_1(png, info, &exif_size, &exif);
  return upright(image, exif_orientation({reinterpret_cast<const char*>(exif), exif_size}));
}

}  // namespace octavo::data
