#include "octavo/formats/tensorrt/cache.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/base/text.h"
#include "octavo/formats/tensorrt/release.h"

namespace octavo::tensorrt {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kLineEnds = "\r\n";
constexpr size_t kScaleDigits = 8;

/// For a message: the start of what may be any bytes.
std::string shown(std::string_view text) {
  constexpr size_t kMostShown = 60;
  std::string result(text.substr(0, kMostShown));
  std::ranges::replace_if(result, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > kMostShown ? result + "..." : result;
}

/// The lines of a text that are not blank.
class Lines {
 public:
  explicit Lines(std::string_view text) : rest_(text) {
    if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
  }

  /// Without the blanks around it. Empty after the last.
  std::string_view next() {
    while (!rest_.empty()) {
      const size_t end = std::min(rest_.find_first_of(kLineEnds), rest_.size());
      const std::string_view line = trimmed(rest_.substr(0, end));
      is_ended_ = end < rest_.size();
      rest_.remove_prefix(end);
      if (is_ended_) rest_.remove_prefix(rest_.starts_with(kLineEnds) ? 2 : 1);
      ++number_;
      if (!line.empty()) return line;
    }
    return {};
  }

  int64_t number() const { return number_; }
  /// Whether a line end follows the line.
  bool is_ended() const { return is_ended_; }

 private:
  std::string_view rest_;
  int64_t number_ = 0;
  bool is_ended_ = false;
};

/// Before release 5 it was the calibrator's number, and the legacy one's two parameters.
bool is_header(std::string_view line) {
  if (line.find(':') != std::string_view::npos) return false;
  if (line.starts_with("TRT-")) return true;
  return line == "1" || line == "2" ||
         (line.starts_with("0 ") &&
          line.find_first_not_of("0123456789abcdefABCDEF ") == std::string_view::npos);
}

float parse_scale(std::string_view digits, bool is_ended) {
  uint32_t bits = 0;
  const auto [rest, error] =
      std::from_chars(digits.data(), digits.data() + digits.size(), bits, 16);
  const bool is_hex = error == std::errc() && rest == digits.data() + digits.size() &&
                      digits.size() <= kScaleDigits;
  // TensorRT drops leading zeros, so only the missing line end shows that digits are missing.
  if (!is_ended && (digits.empty() || (is_hex && digits.size() < kScaleDigits && bits != 0))) {
    fail("the file is cut off inside a scale, after '{}'; copy it again", shown(digits));
  }
  if (!is_hex) {
    fail(
        "expected a scale of up to 8 hex digits after the last colon, such as 3c010a14; found '{}'",
        shown(digits));
  }
  const auto scale = std::bit_cast<float>(bits);
  if (!std::isfinite(scale) || std::signbit(scale)) {
    fail(
        "a scale must be finite and not negative, and {} is {}; calibrate again, or delete the "
        "line",
        digits, std::isnan(scale) ? "NaN" : fmt::format("{}", scale));
  }
  return scale;
}

void add_entry(std::string_view line, bool is_ended, Cache& cache) {
  const size_t colon = line.rfind(':');
  if (colon == std::string_view::npos || colon == 0) {
    fail("expected 'NAME: HEX'; found '{}'{}", shown(line),
         is_ended ? "" : ", so the file may be cut off");
  }
  const float scale = parse_scale(trimmed(line.substr(colon + 1)), is_ended);
  const auto entry = cache.scales.emplace(trimmed(line.substr(0, colon)), scale).first;
  if (entry->second != scale) {
    fail("'{}' has the scale {} here, and {} on an earlier line; delete one of them", entry->first,
         scale, entry->second);
  }
}

}  // namespace

std::string cache_header(Calibrator calibrator, std::string_view release) {
  constexpr Release kDefault = {8, 6, 1};
  const Release reader = release.empty() ? kDefault : parse_release(release);
  if (reader < Release{5, 1} || reader.major > 10) {
    fail(
        "a calibration cache is for TensorRT 5.1 to 10; found {}. For 11 and later, quantize with "
        "--target tensorrt",
        release);
  }
  return fmt::format(
      "TRT-{}-{}", number_of(reader),
      calibrator == Calibrator::MinMax ? "MinMaxCalibration" : "EntropyCalibration2");
}

bool begins_as_cache(std::string_view bytes) {
  constexpr size_t kFirstBytes = 4096;
  return is_header(Lines(bytes.substr(0, kFirstBytes)).next());
}

Cache parse_cache(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail("line 1: expected UTF-8 text; found UTF-16. Save the cache as UTF-8");
  }
  Lines lines(text);
  Cache cache{std::string(lines.next())};
  if (cache.header.empty()) fail("expected a TensorRT calibration cache; found an empty file");
  if (!is_header(cache.header)) {
    fail(
        "line {}: expected the header of a TensorRT calibration cache, such as "
        "TRT-8601-EntropyCalibration2; found '{}'",
        lines.number(), shown(cache.header));
  }
  for (std::string_view line = lines.next(); !line.empty(); line = lines.next()) {
    with_context(fmt::format("line {}", lines.number()),
                 [&] { add_entry(line, lines.is_ended(), cache); });
  }
  if (cache.scales.empty()) {
    fail("line {}: the cache ends after its header, with no scale; calibrate again",
         lines.number());
  }
  return cache;
}

void write_cache(const Cache& cache, const std::filesystem::path& path) {
  std::string text = cache.header + "\n";
  for (const auto& [name, scale] : cache.scales) {
    if (name.empty() || name != trimmed(name) ||
        name.find_first_of(kLineEnds) != std::string::npos) {
      fail(
          "cannot write '{}': a cache's line cannot hold the tensor name '{}'; rename the tensor, "
          "or write a .stats file",
          path.string(), name);
    }
    text += fmt::format("{}: {:x}\n", name, std::bit_cast<uint32_t>(scale));
  }
  OutputFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace octavo::tensorrt
