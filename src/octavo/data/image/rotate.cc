#include "octavo/data/image/rotate.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace octavo::data {
namespace {

constexpr int kFractionBits = RotationMap::kFractionBits;
constexpr int64_t kOne = int64_t{1} << kFractionBits;

double radians(double degrees) { return std::fmod(degrees, 360) * std::numbers::pi / 180; }
int64_t fixed(double value) { return std::llround(value * kOne); }
float fraction(int64_t place) { return static_cast<float>(place & (kOne - 1)) / kOne; }

template <class T>
T level(float value) {
  if constexpr (std::is_same_v<T, uint8_t>) value = std::clamp(value, 0.0F, 255.0F) + 0.5F;
  return static_cast<T>(value);
}

template <class T>
void rotate_values(const Tensor& pixels, const Rotation& rotation, T* to) {
  const int64_t height = pixels.shape()[0];
  const int64_t width = pixels.shape()[1];
  const int64_t channels = pixels.shape()[2];
  const T* source = pixels.values<T>().data();
  const std::vector<T> outside(channels, level<T>(rotation.fill.value_or(0)));
  const auto pixel = [&](int64_t y, int64_t x) {
    if (y < 0 || y >= height || x < 0 || x >= width) {
      if (rotation.fill) return outside.data();
      y = std::clamp<int64_t>(y, 0, height - 1);
      x = std::clamp<int64_t>(x, 0, width - 1);
    }
    return source + (((y * width) + x) * channels);
  };

  const RotationMap map = map_of(rotation, {height, width});
  for (int64_t row = 0; row < rotation.size.height; ++row) {
    int64_t x = map.x - (row * map.sine);
    int64_t y = map.y + (row * map.cosine);
    for (int64_t column = 0; column < rotation.size.width;
         ++column, x += map.cosine, y += map.sine) {
      if (rotation.nearest) {
        to =
            std::copy_n(pixel((y + (kOne / 2)) >> kFractionBits, (x + (kOne / 2)) >> kFractionBits),
                        channels, to);
        continue;
      }
      const int64_t top = y >> kFractionBits;
      const int64_t left = x >> kFractionBits;
      const T* corners[] = {pixel(top, left), pixel(top, left + 1), pixel(top + 1, left),
                            pixel(top + 1, left + 1)};
      const auto mix = [](float a, float b, float share) { return a + ((b - a) * share); };
      for (int64_t c = 0; c < channels; ++c) {
        *to++ = level<T>(mix(mix(corners[0][c], corners[1][c], fraction(x)),
                             mix(corners[2][c], corners[3][c], fraction(x)), fraction(y)));
      }
    }
  }
}

}  // namespace

RotationMap map_of(const Rotation& rotation, Size source) {
  const double cosine = std::cos(radians(rotation.degrees));
  const double sine = std::sin(radians(rotation.degrees));
  const auto centre = [](int64_t extent) { return static_cast<double>(extent - 1) / 2; };
  const double across = -centre(rotation.size.width);
  const double down = -centre(rotation.size.height);
  return {.y = fixed(centre(source.height) + (across * sine) + (down * cosine)),
          .x = fixed(centre(source.width) + (across * cosine) - (down * sine)),
          .sine = fixed(sine),
          .cosine = fixed(cosine)};
}

Size rotated_size(Size size, double degrees) {
  const double cosine = std::abs(std::cos(radians(degrees)));
  const double sine = std::abs(std::sin(radians(degrees)));
  const auto side = [&](int64_t own, int64_t other) {
    constexpr double kSlack = 0.01;
    const auto least = static_cast<int64_t>(std::ceil(
        (cosine * static_cast<double>(own)) + (sine * static_cast<double>(other)) - kSlack));
    return least + ((least + (cosine > sine + 1e-9 ? own : other)) % 2);
  };
  return {side(size.height, size.width), side(size.width, size.height)};
}

Tensor rotate(const Tensor& pixels, const Rotation& rotation) {
  check_size(rotation.size);
  Tensor result(pixels.dtype(), {rotation.size.height, rotation.size.width, pixels.shape().at(2)});
  pixels.dtype() == DType::UInt8 ? rotate_values(pixels, rotation, result.values<uint8_t>().data())
                                 : rotate_values(pixels, rotation, result.values<float>().data());
  return result;
}

}  // namespace octavo::data
