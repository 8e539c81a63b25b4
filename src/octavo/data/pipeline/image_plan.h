// An image that has been described and not yet made.
//
// Image ops do not touch pixels. Each folds itself into the description of its input, whose steps
// are always, in this order:
//
//     source -> window -> scale -> keep a part -> flip -> pick channels -> normalize -> pad ->
//     layout
//
// Only an op that does not fit into that order has its input rendered first, as the source of a new
// plan. A plan is plain data, with every random choice made, so any executor gives the same crops.
// render.h executes it on the CPU, and gpu/chain.h on the GPU.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "octavo/data/decoders/jpeg.h"
#include "octavo/data/image/colour.h"
#include "octavo/data/image/filter.h"
#include "octavo/data/image/rotate.h"
#include "octavo/tensor.h"

namespace octavo::data {

using octavo::to_string;  // Or the overloads here would hide it.

/// What happens to the rows, or to the columns, of the upright source.
struct AxisPlan {
  /// The window. Filters see nothing outside it.
  int64_t begin = 0;
  int64_t length = 0;
  /// Measured from `begin`. Where nothing is scaled, it maps the window onto itself.
  Scaling scaling;
  /// The part of the scaled pixels that is kept.
  int64_t first = 0;
  int64_t count = 0;
  bool flipped = false;
  /// Padding, as it lies in the result.
  int64_t before = 0;
  int64_t after = 0;

  /// All of the pixels from `begin` on, as they are.
  static AxisPlan window(int64_t begin, int64_t length);

  int64_t size() const { return before + count + after; }
  bool is_scaled() const;
  bool is_padded() const { return before != 0 || after != 0; }

  /// Keeps `extent` pixels from `start` on, and pads where they lie outside. Needs no padding yet,
  /// and at least one pixel inside.
  void crop(int64_t start, int64_t extent);
  /// Needs an axis that is not scaled, flipped or padded yet.
  void scale(const Scaling& to);
  void flip();
};

/// A channel of the result: `level * scale + offset` of the channel `source`, or `fill` in padding.
struct ChannelPlan {
  int64_t source = 0;
  double scale = 1;
  double offset = 0;
  double fill = 0;
};

/// A file that has not been decoded. It stands for its upright RGB pixels, or for their luma.
struct JpegSource {
  Tensor bytes;
  JpegHeader header;
  bool grey = false;
};

enum class Layout : uint8_t { Hwc, Chw, Hw };
/// "HWC", "CHW" or "HW".
std::string to_string(Layout layout);

struct Deferred;

struct ImagePlan {
  /// All of a JPEG, as it is.
  explicit ImagePlan(JpegSource jpeg);
  /// All of an [H,W,C] tensor of any type, as it is.
  explicit ImagePlan(Tensor pixels);
  /// All of those pixels, as they will be, in the layout of their input.
  explicit ImagePlan(Deferred pixels);

  std::variant<JpegSource, Tensor, std::shared_ptr<const Deferred>> source;
  AxisPlan rows;
  AxisPlan columns;
  std::vector<ChannelPlan> channels;
  Layout layout = Layout::Hwc;
  DType dtype = DType::UInt8;  ///< Integers are rounded to even, and saturate.
  bool on_gpu = false;         ///< Whether it is the GPU that will execute it.

  Size size() const { return {rows.size(), columns.size()}; }
  Shape shape() const;
  DType source_dtype() const;
  bool is_padded() const { return rows.is_padded() || columns.is_padded(); }
  /// Whether the numbers or their type are no longer the source's.
  bool is_normalized() const;
};

/// The GPU works on whole batches, so it renders nothing while a sample is planned. This stands for
/// the [H,W,C] pixels that it will make of `input`.
struct Deferred {
  ImagePlan input;
  DType dtype;  ///< The input's, unless there is a change.
  std::variant<std::monostate, ColourMap, Rotation> change;

  Size size() const;
};

}  // namespace octavo::data
