#include "octavo/data/pipeline/render.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "octavo/data/image/resize.h"
#include "octavo/data/pipeline/value.h"
#include "octavo/tensor/elements.h"

namespace octavo::data {
namespace {

/// The distances in elements between neighbours in the result.
struct Steps {
  explicit Steps(const ImagePlan& plan)
      : column(plan.layout == Layout::Chw ? 1 : std::ssize(plan.channels)),
        row(column * plan.columns.size()),
        channel(plan.layout == Layout::Chw ? row * plan.rows.size() : 1) {}

  int64_t column;
  int64_t row;
  int64_t channel;
};

/// Where the kept pixel `index` lies in the result.
int64_t place(const AxisPlan& axis, int64_t index) {
  return axis.before + (axis.flipped ? axis.count - 1 - index : index);
}

/// Writes the padding's value everywhere.
void fill(const ImagePlan& plan, DType dtype, std::byte* into) {
  std::vector<double> values;
  values.reserve(plan.channels.size());
  for (const ChannelPlan& channel : plan.channels) values.push_back(channel.fill);
  const Tensor pixel = round_to(Tensor::vector(values), dtype);
  const size_t runs = plan.layout == Layout::Chw ? values.size() : 1;
  const size_t unit = pixel.byte_size() / runs;
  const size_t bytes = unit * plan.rows.size() * plan.columns.size();
  for (size_t run = 0; run < runs; ++run) {
    fill_with(pixel.data() + (run * unit), unit, into + (run * bytes), bytes);
  }
}

void render_levels(const ImagePlan& plan, const Reading& reading, std::byte* into) {
  if (plan.is_padded()) fill(plan, plan.dtype, into);
  const Steps steps(plan);
  const int64_t corner = (place(plan.rows, 0) * steps.row) + (plan.columns.before * steps.column);
  Canvas canvas{.corner = into + (corner * size_of(plan.dtype)),
                .dtype = plan.dtype,
                .row_step = plan.rows.flipped ? -steps.row : steps.row,
                .plane_step = plan.layout == Layout::Chw ? steps.channel : 0,
                .mirrored = plan.columns.flipped};
  for (const ChannelPlan& channel : plan.channels) {
    canvas.channels.push_back(
        {channel.source, static_cast<float>(channel.scale), static_cast<float>(channel.offset)});
  }
  const int64_t channels = reading.pixels.shape()[2];
  const int64_t row_bytes = reading.pixels.shape()[1] * channels;
  const uint8_t* first = reading.pixels.values<uint8_t>().data() + (reading.top * row_bytes) +
                         (reading.left * channels);
  static const cpu::Isa isa = cpu::default_isa();
  resample(isa, {first, row_bytes, channels}, reading.across, reading.down, canvas);
}

/// Blends `length` numbers from each of the lines under the taps of output `index`.
void blend(const double* from, int64_t stride, const Taps& taps, int64_t index, int64_t length,
           double* to) {
  from += (taps.first[index] - taps.first[0]) * stride;
  std::fill_n(to, length, 0.0);
  for (int64_t t = 0; t < taps.count; ++t, from += stride) {
    const double weight = taps.weights_of(index)[t] / double{1 << Taps::kFractionBits};
    if (weight == 0) continue;  // Or a NaN would spread further than the filter.
    for (int64_t i = 0; i < length; ++i) to[i] += weight * from[i];
  }
}

/// For the types that the SIMD kernel lacks.
void render_numbers(const ImagePlan& plan, const Reading& reading, std::byte* into) {
  const Tensor pixels = cast(reading.pixels, DType::Float64);
  const int64_t channels = pixels.shape()[2];
  const int64_t stride = pixels.shape()[1] * channels;
  const double* corner =
      pixels.values<double>().data() + (reading.top * stride) + (reading.left * channels);
  Tensor exact(DType::Float64, plan.shape());
  if (plan.is_padded()) fill(plan, DType::Float64, exact.data());

  const Steps steps(plan);
  std::vector<double> line(reading.across.reach() * channels);
  std::vector<double> pixel(channels);
  for (int64_t y = 0; y < plan.rows.count; ++y) {
    blend(corner, stride, reading.down, y, std::ssize(line), line.data());
    double* row = exact.values<double>().data() + (place(plan.rows, y) * steps.row);
    for (int64_t x = 0; x < plan.columns.count; ++x) {
      blend(line.data(), channels, reading.across, x, channels, pixel.data());
      double* to = row + (place(plan.columns, x) * steps.column);
      for (const ChannelPlan& channel : plan.channels) {
        *to = (pixel[channel.source] * channel.scale) + channel.offset;
        to += steps.channel;
      }
    }
  }
  const Tensor result = round_to(exact, plan.dtype);
  std::memcpy(into, result.data(), result.byte_size());
}

}  // namespace

Reading reading_of(const AxisPlan& rows, const AxisPlan& columns) {
  Reading reading{
      .down = make_taps(rows.scaling, rows.length, rows.first, rows.count),
      .across = make_taps(columns.scaling, columns.length, columns.first, columns.count)};
  reading.top = rows.begin + reading.down.first[0];
  reading.left = columns.begin + reading.across.first[0];
  return reading;
}

Reading read_source(const ImagePlan& plan) {
  Reading reading = reading_of(plan.rows, plan.columns);
  if (const auto* pixels = std::get_if<Tensor>(&plan.source)) {
    reading.pixels = *pixels;
    return reading;
  }
  const auto& jpeg = std::get<JpegSource>(plan.source);
  const ImagePart part = decode_jpeg_part(bytes_of(jpeg.bytes), jpeg.header, reading.region());
  reading.pixels = (jpeg.grey ? to_grey(part.image) : part.image).tensor();
  reading.top = part.top;
  reading.left = part.left;
  return reading;
}

void render(const ImagePlan& plan, std::byte* into) {
  check_size(plan.size());
  const bool fast = plan.source_dtype() == DType::UInt8 && can_resample_to(plan.dtype);
  (fast ? render_levels : render_numbers)(plan, read_source(plan), into);
}

Tensor render(const ImagePlan& plan) {
  Tensor result(plan.dtype, plan.shape());
  render(plan, result.data());
  return result;
}

Tensor round_to(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype || !is_integer(dtype)) return cast(tensor, dtype);
  Tensor whole = cast(tensor, DType::Float64).clone();
  for (double& value : whole.values<double>()) value = std::rint(value);
  return cast(whole, dtype);
}

}  // namespace octavo::data
