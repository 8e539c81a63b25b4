#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <memory>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/data/decoders/codecs.h"

namespace octavo::data {
namespace {

constexpr tmsize_t kMaxAllocation = tmsize_t{1} << 30;

using Message = std::array<char, 1024>;  // The size that TIFFRGBAImageOK expects.
using Tiff = std::unique_ptr<TIFF, decltype(&TIFFClose)>;

/// The file that libtiff sees.
struct Stream {
  std::string_view bytes;
  uint64_t position = 0;
  Message error{};

  static Stream& of(void* handle) { return *static_cast<Stream*>(handle); }

  static tmsize_t read(void* handle, void* into, tmsize_t size) {
    Stream& stream = of(handle);
    if (stream.position >= stream.bytes.size()) return 0;
    const size_t count = stream.bytes.copy(static_cast<char*>(into), size, stream.position);
    stream.position += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(void* handle, toff_t offset, int origin) {
    Stream& stream = of(handle);
    if (origin == SEEK_CUR) offset += stream.position;
    if (origin == SEEK_END) offset += stream.bytes.size();
    return stream.position = offset;
  }

  /// Keeps libtiff from printing.
  static int note(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
                  va_list arguments) {
    if (handle != nullptr) {
      std::ignore = std::vsnprintf(of(handle).error.data(), sizeof(Message), format, arguments);
    }
    return 1;
  }

  [[noreturn]] void damaged() const {
    fail("the TIFF is cut off or damaged ({}); replace or remove the file", error.data());
  }
};

Tiff open_tiff(Stream& stream) {
  const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
      TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMaxAllocation);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), Stream::note, &stream);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), Stream::note, nullptr);
  Tiff tiff(
      TIFFClientOpenExt(
          "image", "rm", &stream, Stream::read, Stream::read, Stream::seek, [](void*) { return 0; },
          [](void* handle) -> toff_t { return Stream::of(handle).bytes.size(); }, nullptr, nullptr,
          options.get()),
      TIFFClose);
  if (!tiff) stream.damaged();
  return tiff;
}

template <class T>
T field(TIFF* tiff, uint32_t tag) {
  T value = 0;
  TIFFGetFieldDefaulted(tiff, tag, &value);
  return value;
}

/// libtiff multiplies colours by alpha unless it is told that this has been done. Returns whether
/// it really has.
bool mark_premultiplied(TIFF* tiff) {
  uint16_t count = 0;
  uint16_t* stored = nullptr;
  if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &stored) == 0 || count == 0) return false;
  std::vector<uint16_t> kinds(stored, stored + count);
  if (kinds[0] != EXTRASAMPLE_UNASSALPHA) return kinds[0] == EXTRASAMPLE_ASSOCALPHA;
  kinds[0] = EXTRASAMPLE_ASSOCALPHA;
  TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, count, kinds.data());
  return false;
}

void divide_by_alpha(uint8_t* rgba, size_t pixels) {
  for (; pixels > 0; --pixels, rgba += 4) {
    if (rgba[3] == 0) continue;
    for (int i = 0; i < 3; ++i) rgba[i] = std::min(rgba[i] * 255 / rgba[3], 255);
  }
}

}  // namespace

Image decode_tiff(std::string_view bytes) {
  Stream stream{bytes};
  const Tiff file = open_tiff(stream);
  TIFF* tiff = file.get();
  if (field<uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT) {
    unsupported("TIFF images of floats or signed integers are not supported; save them as arrays");
  }
  if (field<uint16_t>(tiff, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_CIELAB) {
    unsupported("TIFF images in Lab colour are not supported; convert it to RGB");
  }
  if (Message reason{}; TIFFRGBAImageOK(tiff, reason.data()) == 0) {
    unsupported("this form of TIFF is not supported ({}); convert it to PNG", reason.data());
  }
  const auto width = field<uint32_t>(tiff, TIFFTAG_IMAGEWIDTH);
  const auto height = field<uint32_t>(tiff, TIFFTAG_IMAGELENGTH);
  Image image({height, width}, 3);

  // libtiff can flip but not turn, so it is asked for the stored orientation, and does neither.
  const int orientation = field<uint16_t>(tiff, TIFFTAG_ORIENTATION);
  const bool premultiplied = mark_premultiplied(tiff);
  std::vector<uint32_t> pixels(size_t{width} * height);
  if (TIFFReadRGBAImageOriented(tiff, width, height, pixels.data(), orientation, 1) == 0) {
    stream.damaged();
  }
  auto* rgba = reinterpret_cast<uint8_t*>(pixels.data());
  if (premultiplied) divide_by_alpha(rgba, pixels.size());
  copy_without_alpha(rgba, image);
  return upright(image, orientation);
}

}  // namespace octavo::data
