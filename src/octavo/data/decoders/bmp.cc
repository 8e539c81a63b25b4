// Written here because stb refuses or misreads a third of the common forms, and takes a cut-off
// file for a black one.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/data/decoders/codecs.h"

namespace octavo::data {
namespace {

constexpr size_t kFileHeaderSize = 14;
constexpr uint32_t kOs2HeaderSize = 12;

enum class Compression : uint8_t { None, Rle8, Rle4, BitFields };

std::string_view part(std::string_view bytes, size_t offset, size_t size) {
  if (offset + size > bytes.size()) fail("the BMP is cut off; replace or remove the file");
  return bytes.substr(offset, size);
}

template <class T>
T field(std::string_view bytes, size_t offset) {
  T value{};
  part(bytes, offset, sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

/// Pixel `x` of a run of pixels of `bits` each.
uint32_t pixel_at(std::string_view pixels, int64_t x, int bits) {
  uint32_t value = 0;
  pixels.copy(reinterpret_cast<char*>(&value), ceil_div(bits, 8), x * bits / 8);
  return bits >= 8 ? value : (value >> (8 - bits - (x * bits % 8))) & ((1U << bits) - 1);
}

struct Header {
  Size size;
  bool top_down = false;
  int bits = 0;
  Compression compression = Compression::None;
  std::array<uint32_t, 3> masks = {0xff0000, 0xff00, 0xff};
  std::vector<uint32_t> palette;  // In the form that the default masks describe.
  size_t start = 0;               // Of the pixels.
};

Header read_header(std::string_view bytes) {
  const auto header_size = field<uint32_t>(bytes, kFileHeaderSize);
  const bool is_os2 = header_size == kOs2HeaderSize;
  const int64_t height = is_os2 ? field<uint16_t>(bytes, 20) : field<int32_t>(bytes, 22);
  const int64_t width = is_os2 ? field<uint16_t>(bytes, 18) : field<int32_t>(bytes, 18);
  const int bits = field<uint16_t>(bytes, is_os2 ? 24 : 28);
  const uint32_t method = is_os2 ? 0 : field<uint32_t>(bytes, 30);
  const bool plain = bits == 24 || (bits <= 32 && std::has_single_bit(static_cast<unsigned>(bits)));
  const std::array<bool, 4> known = {plain, bits == 8, bits == 4, plain && bits >= 16};
  if (method >= known.size() || !known.at(method) || (!is_os2 && header_size < 40)) {
    unsupported("BMP images of {} bits with compression {} are not supported; convert it to PNG",
                bits, method);
  }

  Header header{.size = {std::abs(height), width},
                .top_down = height < 0,
                .bits = bits,
                .compression = static_cast<Compression>(method),
                .start = field<uint32_t>(bytes, 10)};
  if (header.compression == Compression::BitFields) {
    header.masks = field<std::array<uint32_t, 3>>(bytes, 54);
  } else if (bits == 16) {
    header.masks = {0x7c00, 0x3e0, 0x1f};
  } else if (bits <= 8) {
    header.palette.resize(size_t{1} << bits);
    const size_t entry_size = is_os2 ? 3 : 4;
    size_t at = kFileHeaderSize + header_size;
    for (uint32_t& colour : header.palette) {
      if (at + entry_size <= header.start) colour = pixel_at(part(bytes, at, 3), 0, 24);
      at += entry_size;
    }
  }
  if (header.start < kFileHeaderSize + header_size + (bits <= 8 ? 3 : 0)) {
    fail("the BMP is damaged: its pixels overlap its header; replace or remove the file");
  }
  return header;
}

/// `y` counts rows as they are stored.
void put(const Header& header, uint32_t pixel, int64_t y, int64_t x, Image& image) {
  if (y >= image.height() || x >= image.width()) return;  // Runs may cover a row's padding.
  const uint64_t colour = header.palette.empty() ? pixel : header.palette[pixel];
  uint8_t* to = image.row(header.top_down ? y : image.height() - 1 - y) + (3 * x);
  for (const uint32_t mask : header.masks) *to++ = mask == 0 ? 0 : (colour & mask) * 255 / mask;
}

void read_rows(std::string_view bytes, const Header& header, Image& image) {
  const int64_t row_bytes = ceil_div(image.width() * header.bits, 8);
  for (int64_t y = 0; y < image.height(); ++y) {
    const auto row = part(bytes, header.start + (y * round_up(row_bytes, 4)), row_bytes);
    for (int64_t x = 0; x < image.width(); ++x) {
      put(header, pixel_at(row, x, header.bits), y, x, image);
    }
  }
}

void read_runs(std::string_view bytes, const Header& header, Image& image) {
  enum Escape : uint8_t { kEndOfRow, kEndOfImage, kJump };
  for (int64_t i = 0; i < image.height() * image.width(); ++i) {
    put(header, 0, i / image.width(), i % image.width(), image);  // For what is jumped over.
  }
  int64_t x = 0;
  size_t at = header.start;
  for (int64_t y = 0; y < image.height();) {
    const auto [count, code] = field<std::array<uint8_t, 2>>(bytes, at);
    at += 2;
    if (count > 0) {
      const std::string_view pattern = bytes.substr(at - 1, 1);
      for (int i = 0; i < count; ++i) {
        put(header, pixel_at(pattern, i % (8 / header.bits), header.bits), y, x++, image);
      }
    } else if (code == kEndOfRow) {
      x = 0;
      ++y;
    } else if (code == kEndOfImage) {
      return;
    } else if (code == kJump) {
      x += field<uint8_t>(bytes, at++);
      y += field<uint8_t>(bytes, at++);
    } else {
      const auto pixels = part(bytes, at, 2 * ceil_div(int64_t{code} * header.bits, 16));
      for (int i = 0; i < code; ++i) put(header, pixel_at(pixels, i, header.bits), y, x++, image);
      at += pixels.size();
    }
  }
}

}  // namespace

Image decode_bmp(std::string_view bytes) {
  const Header header = read_header(bytes);
  Image image(header.size, 3);
  if (header.compression == Compression::Rle8 || header.compression == Compression::Rle4) {
    read_runs(bytes, header, image);
  } else {
    read_rows(bytes, header, image);
  }
  return image;
}

}  // namespace octavo::data
