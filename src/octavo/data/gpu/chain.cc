#include "octavo/data/gpu/chain.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/gpu/jpeg_scan.h"
#include "octavo/data/image/resize.h"
#include "octavo/data/pipeline/render.h"

namespace octavo::data {
namespace {

static_assert(cuda::Render::kFractionBits == Taps::kFractionBits);
static_assert(cuda::Warp::kFractionBits == RotationMap::kFractionBits);

int32_t narrow(int64_t number) { return static_cast<int32_t>(number); }

cuda::PixelTask pixel_task(DType from, DType into, Size size, size_t channels) {
  if (from == DType::BFloat16 || into == DType::BFloat16) {
    unsupported("an image on the GPU cannot be bfloat16; use float16 or float32");
  }
  check_size(size);
  return {.from_type = from,
          .into_type = into,
          .height = narrow(size.height),
          .width = narrow(size.width),
          .channels = static_cast<int32_t>(channels)};
}

/// The part of a source that the GPU is given. Its first taps lie at `top` and `left`.
struct Source {
  const std::byte* staged = nullptr;  // Null for the result of the task before.
  int64_t width = 0;
  int64_t channels = 0;
  int64_t top = 0;
  int64_t left = 0;
};

class ChainMaker {
 public:
  ChainMaker(bool decode_on_host, Staging& staging)
      : decode_on_host_(decode_on_host), staging_(staging) {}

  Chain make(const ImagePlan& plan) && {
    add(plan);
    return std::move(chain_);
  }

 private:
  void add(const ImagePlan& plan) {
    cuda::Render task{
        pixel_task(plan.source_dtype(), plan.dtype, plan.size(), plan.channels.size())};
    Reading reading = reading_of(plan.rows, plan.columns);
    const Source source = add_source(plan, reading);
    task.from = source.staged;
    task.source_width = narrow(source.width);
    task.source_channels = narrow(source.channels);
    task.rows = stage_axis(plan.rows, reading.down, source.top);
    task.columns = stage_axis(plan.columns, reading.across, source.left);
    std::vector<cuda::Render::Channel> channels;
    channels.reserve(plan.channels.size());
    for (const ChannelPlan& channel : plan.channels) {
      channels.push_back({narrow(channel.source), static_cast<float>(channel.scale),
                          static_cast<float>(channel.offset), channel.fill});
    }
    task.channel_list = staging_.put(channels);
    task.planar = plan.layout == Layout::Chw;
    task.in_levels = task.from_type == DType::UInt8 && can_resample_to(plan.dtype);
    chain_.tasks.emplace_back(task);
  }

  /// Replaces `reading` if the host decodes, which it may do at a smaller size.
  Source add_source(const ImagePlan& plan, Reading& reading) {
    if (const auto* pointer = std::get_if<std::shared_ptr<const Deferred>>(&plan.source)) {
      const Deferred& deferred = **pointer;
      add(deferred.input);
      std::visit([&](const auto& change) { add_change(deferred, change); }, deferred.change);
      return {nullptr, deferred.size().width, std::ssize(deferred.input.channels), reading.top,
              reading.left};
    }
    const auto* jpeg = std::get_if<JpegSource>(&plan.source);
    if (jpeg && !decode_on_host_ && add_decoding(*jpeg, reading.region())) {
      return {nullptr, reading.across.reach(), jpeg->grey ? 1 : 3};
    }
    reading = read_source(plan);
    return stage_pixels(reading.pixels, reading.region());
  }

  Source stage_pixels(const Tensor& pixels, Region region) {
    const size_t pixel_bytes = pixels.shape()[2] * size_of(pixels.dtype());
    const size_t row_bytes = region.size.width * pixel_bytes;
    const Staging::Room room = staging_.take(region.size.height * row_bytes);
    for (int64_t y = 0; y < region.size.height; ++y) {
      const int64_t first = ((region.top + y) * pixels.shape()[1]) + region.left;
      std::copy_n(pixels.data() + (first * pixel_bytes), row_bytes, room.host + (y * row_bytes));
    }
    return {room.device, region.size.width, pixels.shape()[2]};
  }

  bool add_decoding(const JpegSource& jpeg, Region region) {
    const std::optional<JpegScan> scan = find_scan(bytes_of(jpeg.bytes));
    if (!scan) return false;
    const Staging::Room codes = staging_.take(scan->data.size() + cuda::DecodeJpeg::kSlack);
    const std::vector<int32_t> ends = copy_codes(*scan, codes.host);
    if (ends.empty()) return false;

    cuda::DecodeJpeg task = task_for(*scan, jpeg.header.orientation, region);
    task.from = codes.device;
    task.tables = staging_.put(std::span(&scan->tables, 1));
    task.interval_ends = staging_.put(ends);
    task.intervals = narrow(std::ssize(ends));
    task.channels = jpeg.grey ? 1 : 3;
    task.irregular = new (staging_.take(sizeof(int32_t)).host) int32_t{0};
    chain_.irregular = task.irregular;
    chain_.tasks.emplace_back(task);
    return true;
  }

  cuda::Render::Axis stage_axis(const AxisPlan& axis, const Taps& taps, int64_t start) {
    std::vector<int32_t> first(taps.first.size());
    std::ranges::transform(taps.first, first.begin(),
                           [&](int64_t tap) { return narrow(tap - taps.first.front() + start); });
    return {.first = staging_.put(first),
            .weights = staging_.put(taps.weights),
            .taps = narrow(taps.count),
            .stride = narrow(taps.weights_of(1) - taps.weights_of(0)),
            .count = narrow(axis.count),
            .before = narrow(axis.before),
            .flipped = axis.flipped};
  }

  static cuda::PixelTask task_of(const Deferred& deferred) {
    return pixel_task(deferred.input.dtype, deferred.dtype, deferred.size(),
                      deferred.input.channels.size());
  }

  static void add_change(const Deferred& /*deferred*/, std::monostate /*none*/) {}

  void add_change(const Deferred& deferred, const ColourMap& map) {
    chain_.tasks.emplace_back(cuda::Recolour{task_of(deferred), map.matrix, map.offset});
  }

  void add_change(const Deferred& deferred, const Rotation& rotation) {
    const Size size = deferred.input.size();
    const RotationMap map = map_of(rotation, size);
    float fill = rotation.fill.value_or(0);
    if (deferred.input.dtype == DType::UInt8 && deferred.dtype == DType::UInt8) {
      fill = std::round(std::clamp(fill, 0.0F, 255.0F));
    }
    chain_.tasks.emplace_back(cuda::Warp{task_of(deferred), narrow(size.height), narrow(size.width),
                                         /*origin=*/{map.y, map.x},
                                         /*down=*/{map.cosine, -map.sine},
                                         /*across=*/{map.sine, map.cosine}, rotation.nearest,
                                         rotation.fill.has_value(), fill});
  }

  bool decode_on_host_;
  Staging& staging_;
  Chain chain_;
};

}  // namespace

Chain make_chain(const Value& value, bool decode_on_host, Staging& staging) {
  if (const auto* plan = std::get_if<ImagePlan>(&value)) {
    return ChainMaker(decode_on_host, staging).make(*plan);
  }
  const Tensor& tensor = std::get<Array>(value).tensor;
  const std::span<const std::byte> bytes(tensor.data(), tensor.byte_size());
  return {{cuda::CopyArray{.from = staging.put(bytes), .bytes = std::ssize(bytes)}}};
}

}  // namespace octavo::data
