// Decoders and image ops on hand-worked cases. tests/python/test_data.py compares them with Pillow.
#include <webp/encode.h>

#include "data/pictures.h"
#include "octavo/data/decoders/decode.h"
#include "octavo/data/image/colour.h"
#include "octavo/data/image/normalize.h"
#include "octavo/data/image/resize.h"
#include "octavo/data/preprocess/geometry.h"
#include "support/tensors.h"

namespace octavo::data {
namespace {

using namespace std::string_literals;
using testing::pick;
using testing::throws_with;
using Bytes = std::vector<uint8_t>;

Image noise(testing::Random& random, Size size, int channels) {
  const Shape shape = {size.height * size.width * channels};
  return image_of(size, channels,
                  to_vector<uint8_t>(testing::random_tensor(random, shape, DType::UInt8, 0, 255)));
}

std::string webp_of(const Image& rgb) {
  const auto width = static_cast<int>(rgb.width());
  uint8_t* data = nullptr;
  const size_t size =
      WebPEncodeLosslessRGB(rgb.row(0), width, static_cast<int>(rgb.height()), 3 * width, &data);
  std::string bytes(data, data + size);
  WebPFree(data);
  return bytes;
}

/// `table` is the palette or the masks.
std::string bmp_of(int32_t width, int32_t height, int32_t bits, int32_t compression,
                   const std::vector<int32_t>& table, const std::string& pixels) {
  const auto start = static_cast<int32_t>(54 + (4 * table.size()));
  std::vector<int32_t> words = {0, 0, start, 40, width, height, 1 + (bits << 16), compression};
  words.resize(13);
  words.insert(words.end(), table.begin(), table.end());
  return "BM" + std::string(reinterpret_cast<const char*>(words.data()), 4 * words.size()) + pixels;
}

std::vector<std::string> small_bmps() {
  const std::vector<int32_t> palette = {0xff0000, 0x00ff00, 0x0000ff};
  return {
      bmp_of(3, 2, 8, 0, palette, "\2\2\2\0\0\1\0"s),
      bmp_of(3, -2, 4, 0, palette, "\x01\0\0\0\x22\x20"s),
      bmp_of(3, 2, 8, 1, palette, "\3\2\0\0\0\3\0\1\0\0\0\1"s),
      bmp_of(3, 2, 8, 1, palette, "\3\2\0\0\0\2\1\0\1\1\0\1"s),
      bmp_of(3, 2, 4, 2, palette, "\0\3\x22\x20\0\0\3\x01\0\1"s),
      bmp_of(3, -2, 16, 3, {0xf800, 0x7e0, 0x1f}, "\0\xf8\xe0\7\0\xf8\0\0\x1f\0\x1f\0\x1f\0"s),
  };
}

TEST(Decode, ReadsEachFormOfBmp) {
  const Bytes expected = {255, 0, 0, 0, 255, 0, 255, 0, 0, 0, 0, 255, 0, 0, 255, 0, 0, 255};
  for (const std::string& bytes : small_bmps()) EXPECT_EQ(pixels_of(decode_image(bytes)), expected);
}

TEST(Decode, LosslessFormatsKeepEveryPixel) {
  testing::Random random(1);
  const Image image = noise(random, {5, 7}, 3);
  EXPECT_EQ(pixels_of(decode_image(png_of(image))), pixels_of(image));
  EXPECT_EQ(pixels_of(decode_image(webp_of(image))), pixels_of(image));
}

std::vector<std::string> files_of_each_format() {
  testing::Random random(2);
  const Image image = noise(random, {17, 9}, 3);
  std::vector<std::string> files = small_bmps();
  files.insert(files.end(),
               {jpeg_of(image, false), jpeg_of(image, true), png_of(image), webp_of(image)});
  return files;
}

TEST(Decode, RefusesAFileThatIsCutOffAnywhere) {
  for (const std::string& whole : files_of_each_format()) {
    EXPECT_NO_THROW(decode_image(whole));
    for (size_t size = 0; size + 2 < whole.size(); ++size) {
      EXPECT_THROW(decode_image(whole.substr(0, size)), InputError) << size;
    }
  }
}

TEST(Decode, AChangedByteGivesAnImageOrAnError) {
  testing::Random random(3);
  int refused = 0;
  for (const std::string& whole : files_of_each_format()) {
    for (int trial = 0; trial < 100; ++trial) {
      std::string bytes = whole;
      auto& byte = bytes[pick(random, 0, std::ssize(bytes) - 1)];
      byte = static_cast<char>(byte ^ (1 << pick(random, 0, 7)));
      try {
        decode_image(bytes);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), ::testing::Not(::testing::HasSubstr("internal")));
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Decode, RefusesAnAbsurdSizeBeforeAllocating) {
  EXPECT_THAT([] { decode_image(bmp_of(60000, 60000, 24, 0, {}, "")); }, throws_with("60000 wide"));
}

TEST(Decode, NamesAFormatThatItLacks) {
  for (const auto& [head, name] :
       {std::pair("GIF89a"s, "GIF"), std::pair("\0\0\0 ftypheic"s, "HEIC"),
        std::pair("\0\0\0 ftypavif"s, "AVIF")}) {
    const std::string bytes = head;
    EXPECT_TRUE(is_image(bytes));
    EXPECT_THAT([&] { decode_image(bytes); }, throws_with<UnsupportedError>(name));
  }
  EXPECT_FALSE(is_image("BMW owners sent these photos"));
}

TEST(Upright, UndoesEachOrientation) {
  const std::vector<Bytes> expected = {{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                       {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                       {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const Image image = upright(image_of({2, 3}, 1, expected[0]), orientation);
    EXPECT_EQ(pixels_of(image), expected[orientation - 1]);
    EXPECT_EQ(image.width(), orientation < 5 ? 3 : 2);
  }
}

TEST(Resize, ShrinkingIsAntialiased) {
  // The triangle is twice as wide, 1 3 3 1, and loses a tap at each edge.
  const Image image = image_of({1, 6}, 1, {70, 0, 0, 80, 0, 140});
  const Image half = resize(cpu::default_isa(), image, {1, 3}, {0, 0, {1, 3}}, Filter::Bilinear);
  EXPECT_EQ(pixels_of(half), (Bytes{30, 30, 71}));
}

TEST(Resize, ARegionIsPartOfTheWholeOnEveryInstructionSet) {
  testing::Random random(4);
  for (int trial = 0; trial < 100; ++trial) {
    const int channels = trial % 2 == 0 ? 3 : 1;
    const Image image = noise(random, {pick(random, 1, 40), pick(random, 1, 40)}, channels);
    const Size size = {pick(random, 1, 40), pick(random, 1, 40)};
    const auto filter = static_cast<Filter>(pick(random, 0, 5));
    Region region = {pick(random, 0, size.height - 1), pick(random, 0, size.width - 1)};
    region.size = {pick(random, 1, size.height - region.top),
                   pick(random, 1, size.width - region.left)};

    const Image whole = resize(cpu::Isa::Scalar, image, size, {0, 0, size}, filter);
    Bytes expected;
    for (int64_t y = 0; y < region.size.height; ++y) {
      const uint8_t* row = whole.row(region.top + y) + (region.left * channels);
      expected.insert(expected.end(), row, row + (region.size.width * channels));
    }
    for (const cpu::Isa isa : cpu::supported_isas()) {
      EXPECT_EQ(pixels_of(resize(isa, image, size, region, filter)), expected) << to_string(isa);
    }
  }
}

/// One output of `taps`, from levels that lie `step` apart and start under the first tap.
uint8_t blend_plainly(const uint8_t* levels, int64_t step, const Taps& taps, int64_t index) {
  int sum = 1 << (Taps::kFractionBits - 1);
  for (int64_t t = 0; t < taps.count; ++t) {
    sum += taps.weights_of(index)[t] * levels[(taps.first[index] - taps.first[0] + t) * step];
  }
  return std::clamp(sum >> Taps::kFractionBits, 0, 255);
}

/// With the channels reversed, and each level doubled and raised by its channel's number.
std::vector<float> resample_plainly(const Image& image, const Taps& across, const Taps& down,
                                    bool planar, bool flipped) {
  const int64_t channels = image.channels();
  const int64_t width = across.size();
  const int64_t height = down.size();
  std::vector<float> expected(height * width * channels);
  for (int64_t line = 0; line < width * channels; ++line) {
    const auto [x, channel] = std::div(line, channels);
    Bytes column;
    for (int64_t y = 0; y < image.height(); ++y) {
      column.push_back(blend_plainly(image.row(y) + channels - 1 - channel, channels, across, x));
    }
    for (int64_t y = 0; y < height; ++y) {
      const int64_t pixel = flipped ? (height * width) - 1 - (y * width) - x : (y * width) + x;
      expected[planar ? (channel * height * width) + pixel : (pixel * channels) + channel] =
          static_cast<float>((blend_plainly(column.data(), 1, down, y) * 2) + channel);
    }
  }
  return expected;
}

TEST(Resample, FlipsReordersAndScalesAsPlainLoopsDoOnEveryInstructionSet) {
  testing::Random random(5);
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t channels = pick(random, 1, 4);
    const auto taps = [&](int64_t longest) {
      const int64_t length = pick(random, 1, longest);
      const int64_t size = pick(random, 1, longest / 2);
      const auto filter = static_cast<Filter>(pick(random, 0, 5));
      return make_taps({filter, trial % 3 != 0, 0, static_cast<double>(length), size}, length, 0,
                       size);
    };
    const Taps across = taps(60);
    const Taps down = taps(200);
    const Image image = noise(random, {down.reach(), across.reach()}, static_cast<int>(channels));
    const int64_t width = across.size();
    const int64_t height = down.size();
    const bool planar = trial % 2 == 0;
    const bool flipped = trial % 4 < 2;

    const std::vector<float> expected = resample_plainly(image, across, down, planar, flipped);
    for (const cpu::Isa isa : cpu::supported_isas()) {
      std::vector<float> actual(expected.size());
      const int64_t row = planar ? width : width * channels;
      Canvas canvas{reinterpret_cast<std::byte*>(&actual[flipped ? (height - 1) * row : 0]),
                    DType::Float32, flipped ? -row : row, planar ? height * width : 0, flipped};
      for (int64_t c = 0; c < channels; ++c) {
        canvas.channels.push_back({channels - 1 - c, 2, static_cast<float>(c)});
      }
      resample(isa, {image.row(0), image.row_bytes(), channels}, across, down, canvas);
      EXPECT_EQ(actual, expected) << to_string(isa) << ", trial " << trial;
    }
  }
}

TEST(Colours, AreMappedAndSaturatedOnEveryInstructionSet) {
  const Size size = {3, 7};
  const ColourMap map = {{{{0, 0, 1}, {0, 2, 0}, {-1, 0, 0}}}, 0.75};
  for (const cpu::Isa isa : cpu::supported_isas()) {
    EXPECT_EQ(map_colours(isa, image_of(size, 3, {10, 200, 30}).tensor(), map),
              image_of(size, 3, {31, 255, 0}).tensor());
  }
}

TEST(Normalizer, ReordersScalesAndPads) {
  Normalizer::Settings settings{
      .bgr = true, .mean = {1, 2, 3}, .std = {1, 2, 4}, .fill = {1, 2, 7}};
  const Image pixel = image_of({1, 1}, 3, {11, 22, 31});
  EXPECT_EQ(Normalizer(settings)(pixel, {1, 2}, 0, 1),
            Tensor::of<float>({3, 1, 2}, {0, 30, 0, 10, 1, 2}));
  settings.channels_first = false;
  settings.dtype = DType::Float16;
  EXPECT_EQ(Normalizer(settings)(pixel, {2, 1}, 0, 0),
            cast(Tensor::of<float>({2, 1, 3}, {30, 10, 2, 0, 0, 1}), DType::Float16));
  settings.dtype = DType::UInt8;
  EXPECT_THAT([&] { Normalizer{settings}; }, throws_with("uint8 cannot hold", "raw"));
}

TEST(Geometry, TorchvisionTruncatesTheLongSideAndRoundsTheMarginToEven) {
  const Recipe recipe = choose_recipe({.preprocess = "torchvision"}, {});
  const Geometry wide = geometry_of(recipe, {375, 500});
  EXPECT_EQ(wide.resized, (Size{256, 341}));
  EXPECT_EQ(wide.kept.top, 16);
  EXPECT_EQ(wide.kept.left, 58);
  EXPECT_EQ(geometry_of(recipe, {343, 256}).kept.top, 60);
  EXPECT_EQ(wide.result, (Size{224, 224}));
}

TEST(Geometry, LetterboxCentresTheWholeImage) {
  const Geometry geometry = geometry_of(choose_recipe({.preprocess = "yolo"}, {}), {427, 640});
  EXPECT_EQ(geometry.kept.size, (Size{427, 640}));
  EXPECT_EQ(geometry.result, (Size{640, 640}));
  EXPECT_EQ(geometry.top, 106);
}

TEST(Geometry, OneOpenSideKeepsTheProportions) {
  const Recipe recipe = choose_recipe({.preprocess = "unit", .fit = "stretch"}, {48, 0});
  EXPECT_EQ(geometry_of(recipe, {24, 100}).result, (Size{48, 200}));
}

TEST(Recipe, SurvivesBeingStoredAndFlagsOverrideIt) {
  for (const char* preset : {"torchvision", "keras-tf", "keras-caffe", "yolo", "unit", "raw"}) {
    const Recipe recipe = choose_recipe({.preprocess = preset}, {32, 48});
    EXPECT_EQ(choose_recipe({.stored_preprocessing = to_json(recipe)}, {}), recipe) << preset;
  }
  const std::string stored = to_json(choose_recipe({.preprocess = "keras-caffe"}, {}));
  const Recipe rgb = choose_recipe({.std = {2}, .bgr = false, .stored_preprocessing = stored}, {});
  EXPECT_THAT(rgb.mean, ::testing::ElementsAre(123.68, 116.779, 103.939));
  EXPECT_THAT(rgb.std, ::testing::ElementsAre(2));
  EXPECT_EQ(choose_recipe({.preprocess = "raw", .stored_preprocessing = stored}, {}), Recipe());
}

TEST(Recipe, RefusesWhatItCannotHonour) {
  const std::vector<std::pair<Options, std::string>> cases = {
      {{}, "torchvision, keras-tf"},
      {{.preprocess = "imagenet"}, "neither a preset nor a file"},
      {{.preprocess = "unit", .fit = "pad"}, "crop, stretch or letterbox"},
      {{.preprocess = "unit", .mean = {1, 2}}, "1 or 3 values"},
      {{.preprocess = "unit", .std = {0}}, "std cannot be 0"},
      {{.preprocess = "unit", .mean = {0.485F}, .std = {0.229F}}, "pixel units"},
      {{.stored_preprocessing = R"({"version":2})"}, "update Octavo"},
      {{.stored_preprocessing = "{"}, "stored in the model"},
      {{.stored_preprocessing = std::string(100, '[') + std::string(100, ']')}, "nested"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { choose_recipe(row.first, {}); }, throws_with<Error>(row.second));
  }
}

}  // namespace
}  // namespace octavo::data
