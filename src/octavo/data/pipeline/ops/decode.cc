#include "octavo/data/decoders/decode.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/pipeline/ops/ops.h"

namespace octavo::data::ops {
namespace {

constexpr int64_t kMegabyte = 1 << 20;
constexpr int64_t kMaxMegabytes = int64_t{1} << 30;

/// Keeps the first images that fit and evicts none: where every image comes once an epoch, no other
/// choice has more hits. An image is known by its file's bytes, so it can never be stale.
class Cache {
 public:
  Cache(int64_t capacity, int64_t threshold) : room_(capacity), threshold_(threshold) {}

  std::optional<Tensor> find(std::string_view file) const {
    const size_t hash = std::hash<std::string_view>()(file);
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(hash);
    if (found == entries_.end() || found->second.file != file) return std::nullopt;
    return found->second.pixels;
  }

  bool would_keep(std::string_view file, int64_t pixel_bytes) const {
    const std::scoped_lock lock(mutex_);
    return fits(file, pixel_bytes);
  }

  void offer(std::string_view file, const Tensor& pixels) {
    const size_t hash = std::hash<std::string_view>()(file);
    const std::scoped_lock lock(mutex_);
    if (fits(file, pixels.size()) &&
        entries_.emplace(hash, Entry{std::string(file), pixels}).second) {
      room_ -= cost(file, pixels.size());
    }
  }

 private:
  struct Entry {
    std::string file;
    Tensor pixels;
  };

  static int64_t cost(std::string_view file, int64_t pixel_bytes) {
    constexpr int64_t kOverhead = 256;
    return std::ssize(file) + pixel_bytes + kOverhead;
  }
  bool fits(std::string_view file, int64_t pixel_bytes) const {
    return pixel_bytes >= threshold_ && cost(file, pixel_bytes) <= room_;
  }

  mutable std::mutex mutex_;
  int64_t room_;
  int64_t threshold_;
  std::unordered_map<size_t, Entry> entries_;
};

/// A JPEG stays encoded, so that only what later ops keep of it is decoded.
class Decoder {
 public:
  explicit Decoder(Arguments& arguments)
      : input_(arguments.input()),
        colours_(arguments.choice("output_type", {"rgb", "bgr", "gray"})) {
    arguments.accept_hints(
        {"affine", "cache_batch_copy", "device_memory_padding", "device_memory_padding_jpeg2k",
         "host_memory_padding", "host_memory_padding_jpeg2k", "hw_decoder_load",
         "hybrid_huffman_threshold", "preallocate_height_hint", "preallocate_width_hint"});
    for (const char* name : {"adjust_orientation", "jpeg_fancy_upsampling"}) {
      if (!arguments.flag(name, true)) unsupported("{}=False is not supported", name);
    }
    if (arguments.flag("use_fast_idct", false)) unsupported("use_fast_idct=True is not supported");
    arguments.choice("cache_type", {"", "threshold"});
    const int64_t threshold = arguments.integer("cache_threshold", 0, 0, kMaxMegabytes * kMegabyte);
    if (const int64_t megabytes = arguments.integer("cache_size", 0, 0, kMaxMegabytes)) {
      cache_ = std::make_shared<Cache>(megabytes * kMegabyte, threshold);
    }
  }

  ImagePlan operator()(const Call& call) const {
    const Value& value = call.values[input_];
    if (dtype_of(value) != DType::UInt8 || shape_of(value).size() != 1) {
      fail("expected the bytes of a file, a uint8 vector; found {} {}", to_string(dtype_of(value)),
           to_string(shape_of(value)));
    }
    ImagePlan plan = plan_of(tensor_of(value));
    if (colours_ == "bgr") std::ranges::reverse(plan.channels);
    return plan;
  }

 private:
  ImagePlan plan_of(const Tensor& bytes) const {
    const std::string_view file = bytes_of(bytes);
    const bool grey = colours_ == "gray";
    if (auto pixels = cache_ ? cache_->find(file) : std::nullopt) return ImagePlan(*pixels);
    if (is_jpeg(file)) {
      const JpegHeader header = read_jpeg_header(file);
      const int64_t pixel_bytes = header.size.height * header.size.width * (grey ? 1 : 3);
      if (!cache_ || !cache_->would_keep(file, pixel_bytes)) {
        return ImagePlan(JpegSource{bytes, header, grey});
      }
    }
    const Image image = decode_image(file);
    const Tensor pixels = (grey ? to_grey(image) : image).tensor();
    if (cache_) cache_->offer(file, pixels);
    return ImagePlan(pixels);
  }

  Slot input_;
  std::string colours_;
  std::shared_ptr<Cache> cache_;
};

}  // namespace

Operator decode(Arguments& arguments) { return {Decoder(arguments)}; }

Operator decode_random_crop(Arguments& arguments) {
  return {[decoder = Decoder(arguments), crop = random_crop(arguments)](const Call& call) {
    ImagePlan plan = decoder(call);
    crop(call, plan);
    return plan;
  }};
}

}  // namespace octavo::data::ops
