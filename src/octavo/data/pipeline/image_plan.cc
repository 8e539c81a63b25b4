#include "octavo/data/pipeline/image_plan.h"

#include <algorithm>
#include <utility>

namespace octavo::data {
namespace {

std::vector<ChannelPlan> unchanged_channels(int64_t count) {
  std::vector<ChannelPlan> channels(count);
  for (int64_t channel = 0; channel < count; ++channel) channels[channel].source = channel;
  return channels;
}

}  // namespace

AxisPlan AxisPlan::window(int64_t begin, int64_t length) {
  return {.begin = begin,
          .length = length,
          .scaling = {.to = static_cast<double>(length), .size = length},
          .count = length};
}

bool AxisPlan::is_scaled() const {
  return scaling.size != length || scaling.from != 0 || scaling.to != static_cast<double>(length);
}

void AxisPlan::crop(int64_t start, int64_t extent) {
  const int64_t low = std::max<int64_t>(start, 0);
  const int64_t high = std::min(start + extent, count);
  first += flipped ? count - high : low;
  count = high - low;
  if (!is_scaled()) {
    const bool was_flipped = flipped;
    *this = window(begin + first, count);
    flipped = was_flipped;
  }
  before = low - start;
  after = start + extent - high;
}

void AxisPlan::scale(const Scaling& to) {
  scaling = to;
  count = to.size;
}

void AxisPlan::flip() {
  flipped = !flipped;
  std::swap(before, after);
}

std::string to_string(Layout layout) {
  return layout == Layout::Hwc ? "HWC" : layout == Layout::Chw ? "CHW" : "HW";
}

ImagePlan::ImagePlan(JpegSource jpeg)
    : rows(AxisPlan::window(0, jpeg.header.size.height)),
      columns(AxisPlan::window(0, jpeg.header.size.width)),
      channels(unchanged_channels(jpeg.grey ? 1 : 3)) {
  source = std::move(jpeg);
}

ImagePlan::ImagePlan(Tensor pixels)
    : rows(AxisPlan::window(0, pixels.shape().at(0))),
      columns(AxisPlan::window(0, pixels.shape().at(1))),
      channels(unchanged_channels(pixels.shape().at(2))),
      dtype(pixels.dtype()) {
  source = std::move(pixels);
}

ImagePlan::ImagePlan(Deferred pixels)
    : rows(AxisPlan::window(0, pixels.size().height)),
      columns(AxisPlan::window(0, pixels.size().width)),
      channels(unchanged_channels(std::ssize(pixels.input.channels))),
      layout(std::exchange(pixels.input.layout, Layout::Hwc)),
      dtype(pixels.dtype),
      on_gpu(true) {
  source = std::make_shared<const Deferred>(std::move(pixels));
}

Size Deferred::size() const {
  const auto* rotation = std::get_if<Rotation>(&change);
  return rotation ? rotation->size : input.size();
}

Shape ImagePlan::shape() const {
  const auto [height, width] = size();
  if (layout == Layout::Hw) return {height, width};
  return layout == Layout::Hwc ? Shape{height, width, std::ssize(channels)}
                               : Shape{std::ssize(channels), height, width};
}

DType ImagePlan::source_dtype() const {
  if (const auto* deferred = std::get_if<std::shared_ptr<const Deferred>>(&source)) {
    return (*deferred)->dtype;
  }
  const auto* pixels = std::get_if<Tensor>(&source);
  return pixels ? pixels->dtype() : DType::UInt8;
}

bool ImagePlan::is_normalized() const {
  return dtype != source_dtype() || std::ranges::any_of(channels, [](const ChannelPlan& channel) {
           return channel.scale != 1 || channel.offset != 0;
         });
}

}  // namespace octavo::data
