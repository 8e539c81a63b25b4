#include "octavo/formats/common/recipes/spatial.h"

#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/movement.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/tensor/elements.h"

namespace octavo::recipes {
namespace {

/// Keeps products of a window's numbers far from overflow.
constexpr int64_t kMaxWindowValue = int64_t{1} << 24;

Shape window_list(const Shape& list, int rank, int64_t least, std::string_view what) {
  if (list.empty()) return Shape(rank, least);  // NOLINT(modernize-return-braced-init-list)
  const auto is_absurd = [&](int64_t value) { return value < least || value > kMaxWindowValue; };
  if (std::ssize(list) != rank || std::ranges::any_of(list, is_absurd)) {
    fail("expected {} {} from {} to {}, found {}", rank, what, least, kMaxWindowValue,
         to_string(list));
  }
  return list;
}

/// SAME padding is made explicit where the sizes of `x` cannot change it, so that a Pad before the
/// window can be absorbed and a 1x1 window is seen to have none.
Window window_over(Term x, const Shape& size, const Sliding& sliding) {
  const int rank = spatial_rank(x);
  Window window{window_list(size, rank, 1, "window sizes"),
                window_list(sliding.strides, rank, 1, "strides"),
                window_list(sliding.dilations, rank, 1, "dilations"),
                window_list(sliding.pads_before, rank, 0, "pads"),
                window_list(sliding.pads_after, rank, 0, "pads"),
                sliding.same ? Padding::SameUpper : Padding::Explicit};
  Shape sizes(rank, 1);
  for (int axis = 0; axis < rank; ++axis) {
    if (window.strides[axis] == 1 || window.extent(axis) == 1) continue;
    const Dim along = x.dim(first_spatial_axis(sliding.layout) + axis);
    if (!along.is_constant()) return window;
    sizes[axis] = along.constant();
  }
  return resolve_padding(window, sizes);
}

Shape filter_size(Term x, Term filter) {
  if (filter.rank() != spatial_rank(x) + 2) {
    fail("the filter {} does not suit the input {}", to_string(filter.fact()), to_string(x.fact()));
  }
  Shape size;
  for (int axis = 2; axis < filter.rank(); ++axis) size.push_back(fixed_size(filter, axis));
  return size;
}

Terms filter_and_bias(Term filter, const std::optional<Term>& bias) {
  return bias ? Terms{filter, *bias} : Terms{filter};
}

/// By how much the full result of a transposed convolution exceeds `wanted`. Exporters write the
/// wanted size in several ways, of which one may cancel.
Term surplus(Term size, Term wanted, int64_t stride, int64_t extent) {
  const auto step = static_cast<double>(stride);
  const Term after_last = (((size - 1) * step) - wanted) + static_cast<double>(extent);
  if (known_int(after_last)) return after_last;
  return ((size * step) - wanted) + static_cast<double>(extent - stride);
}

/// Fixes the pads of one axis. A convolution leaves less than a stride of its input unread.
void cut_surplus(Window& window, int axis, int64_t surplus, bool same) {
  const int64_t stride = window.strides[axis];
  const int64_t unread = same ? surplus - (window.extent(axis) - stride)
                              : window.pads_before[axis] + window.pads_after[axis] - surplus;
  if (unread < 0 || unread >= stride) {
    fail("along spatial axis {}, the output size does not suit the input size, stride and padding",
         axis);
  }
  if (same) window.pads_before[axis] = std::max<int64_t>(surplus, 0) / 2;
  window.pads_after[axis] = surplus - window.pads_before[axis];
}

op::Resize canonical_resize(const Resizing& resizing) {
  using enum op::Resize::Coordinates;
  if (resizing.align_corners && resizing.half_pixel_centers) {
    fail("align_corners and half_pixel_centers cannot both be set");
  }
  op::Resize resize{resizing.interpolation, Asymmetric};
  if (resizing.align_corners) resize.coordinates = AlignCorners;
  if (resizing.half_pixel_centers) resize.coordinates = HalfPixel;
  if (resize.interpolation == op::Interpolation::Nearest) {
    resize.rounding = resize.coordinates == Asymmetric ? op::Resize::Rounding::Floor
                                                       : op::Resize::Rounding::HalfUp;
  }
  if (resize.interpolation == op::Interpolation::Cubic && resizing.half_pixel_centers) {
    resize.cubic_coefficient = -0.5F;
    resize.exclude_outside = true;
  }
  resize.antialias = resizing.antialias;
  resize.exclude_outside = resize.exclude_outside || resizing.antialias;
  return resize;
}

/// The scale that takes an axis to exactly `wanted` in every call, if there is one.
std::optional<float> exact_scale(Term size, Term wanted) {
  const std::optional<int64_t> from = known_int(size);
  const std::optional<int64_t> to = known_int(wanted);
  if (from && to) {
    const float scale = static_cast<float>(*to) / static_cast<float>(*from);
    const bool sane = scale > 0 && scale <= 1 << 16;
    if (sane && static_cast<int64_t>(static_cast<float>(*from) * scale) == *to) return scale;
    return {};
  }
  const std::optional<int64_t> factor = known_int(wanted / size);
  if (from || !factor || *factor <= 0) return {};
  return static_cast<float>(*factor);
}

/// The index that each output takes, in TensorFlow's own float32 arithmetic, whose rounding decides
/// where a position falls exactly between two inputs.
Term nearest_indices(Term size, Term wanted, const Resizing& resizing) {
  const Term outputs = range(wanted.like(0), wanted, wanted.like(1));
  const double ends = resizing.align_corners ? 1 : 0;
  // At least 1, and computed if the size is: dividing by a constant may become a product.
  const Term gaps =
      (wanted - ends).binary(BinaryKind::Max, size.binary(BinaryKind::Min, size.like(1)));
  const Term scale = (size - ends).cast(DType::Float32) / gaps.cast(DType::Float32);
  const Term position =
      (outputs.cast(DType::Float32) + (resizing.half_pixel_centers ? 0.5 : 0)) * scale;
  const Term index = resizing.align_corners ? ((position * 2).cast(DType::Int64) + 1) / 2
                                            : position.cast(DType::Int64);
  return index.binary(BinaryKind::Min, size - 1);
}

/// Whether `resize` takes the same neighbours along `axis` as TensorFlow does.
bool takes_same_neighbours(Term x, int axis, Term wanted, const Resizing& resizing) {
  const std::optional<int64_t> to = known_int(wanted);
  if (!to || !x.dim(axis).is_constant()) {
    return !resizing.align_corners && exact_scale(x.size(axis), wanted);
  }
  const Tensor* indices = nearest_indices(x.size(axis), wanted, resizing).constant();
  return indices == nullptr || x.dim(axis).is(0) ||
         to_vector<int64_t>(*indices) == op::resize_taps(canonical_resize(resizing),
                                                         Tensor::vector(Shape{*to}), 0,
                                                         fixed_size(x, axis), *to)
                                             .indices;
}

/// Constant scales where they are exact and sizes would have to be computed.
Term resize_target(Term x, Term height, Term width) {
  const Term sizes = concat({x.size(0), height, width, x.size(3)});
  const std::optional<float> down = exact_scale(x.size(1), height);
  const std::optional<float> across = exact_scale(x.size(2), width);
  if (sizes.constant() != nullptr || !down || !across) return sizes;
  return x.tensor(Tensor::vector<float>({1, *down, *across, 1}));
}

}  // namespace

Term convolution(Term x, Term filter, std::optional<Term> bias, const Sliding& sliding,
                 std::optional<int64_t> groups) {
  const Window window = window_over(x, filter_size(x, filter), sliding);
  if (!groups) {
    const Dim ratio =
        x.dim(sliding.layout == Layout::ChannelsFirst ? 1 : x.rank() - 1) / filter.dim(1);
    groups = ratio.is_constant() ? std::max<int64_t>(ratio.constant(), 1) : 1;
  }
  return x.apply(op::Conv{window, *groups, sliding.layout}, filter_and_bias(filter, bias));
}

Term transposed_convolution(Term x, Term filter, std::optional<Term> bias, Term output_shape,
                            const Sliding& sliding) {
  Sliding unpadded = sliding;
  unpadded.same = false;
  Window window = window_over(x, filter_size(x, filter), unpadded);
  const Term sizes = as_sizes(output_shape);
  const int first = first_spatial_axis(sliding.layout);
  if (!sizes.dim(0).is(x.rank()) && !sizes.dim(0).is(window.rank())) {
    fail("expected {} sizes in the output shape, found {}", x.rank(), to_string(sizes.fact()));
  }
  const int skipped = sizes.dim(0).is(x.rank()) ? first : 0;
  // Axes whose padding is known only when the model runs are computed in full, and then cut.
  std::vector<int> cut_axes;
  Terms begins;
  Terms ends;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Term wanted = entry(sizes, skipped + axis);
    const Term extra =
        surplus(x.size(first + axis), wanted, window.strides[axis], window.extent(axis));
    if (const std::optional<int64_t> known = known_int(extra)) {
      cut_surplus(window, axis, *known, sliding.same);
      continue;
    }
    cut_axes.push_back(first + axis);
    begins.push_back(sliding.same ? extra.binary(BinaryKind::Max, extra.like(0)) / 2 : x.ints({0}));
    ends.push_back(begins.back() + wanted);
    window.pads_after[axis] = 1 - window.strides[axis];
  }
  const Term y =
      x.apply(op::ConvTranspose{window, 1, sliding.layout}, filter_and_bias(filter, bias));
  if (cut_axes.empty()) return y;
  return y.apply(op::Slice{cut_axes},
                 {concat(begins), concat(ends), x.ints(Shape(cut_axes.size(), 1))});
}

Term pool(Term x, op::Pool::Kind kind, const Shape& size, const Sliding& sliding) {
  return x.apply(
      op::Pool{.kind = kind, .window = window_over(x, size, sliding), .layout = sliding.layout});
}

Term patches(Term x, const Shape& size, const Sliding& sliding) {
  if (x.rank() != 4) fail("expected images with 4 axes, found {}", to_string(x.fact()));
  const Window window = window_over(x, size, sliding);
  // Each spatial axis in turn becomes [windows, taps].
  for (const int axis : {1, 0}) {
    const auto stride = static_cast<double>(window.strides[axis]);
    const Term length = x.size(1 + axis);
    const Term extent = x.ints({window.extent(axis)});
    const Term count = (sliding.same ? length + (stride - 1) : (length - extent) + stride) / stride;
    const Term missing =
        (((count - 1) * stride) + extent - length).binary(BinaryKind::Max, length.like(0));
    if (sliding.same) {
      const Term before = missing / 2;
      const auto on_axis = [&](Term pad) {
        return spread_over_axes(pad, {1 + axis}, x.ints(Shape(x.rank(), 0)));
      };
      x = x.apply(op::Pad{}, {concat({on_axis(before), on_axis(missing - before)}), x.like(0)});
    }
    const Term starts = range(count.like(0), count, count.like(1)) * stride;
    const Term taps = range(extent.like(0), extent, x.ints({window.dilations[axis]}));
    x = x.gather(1 + axis, starts.unsqueeze({1}) + taps);
  }
  return merge_axes(x.transpose({0, 1, 3, 2, 4, 5}), 3, 6);
}

Term local_response_norm(Term x, int64_t radius, float bias, float alpha, float beta) {
  if (radius < 0 || radius > kMaxWindowValue) fail("a radius of {} is out of range", radius);
  const int64_t size = (2 * radius) + 1;
  return x.apply(op::LocalResponseNorm{size, alpha * static_cast<float>(size), beta, bias,
                                       Layout::ChannelsLast});
}

Term resize(Term x, Term size, const Resizing& resizing) {
  const Term sizes = as_sizes(size);
  if (x.rank() != 4 || !sizes.dim(0).is(2)) {
    fail("expected images with 4 axes and 2 sizes, found {} and {}", to_string(x.fact()),
         to_string(size.fact()));
  }
  const op::Resize resize = canonical_resize(resizing);
  const Term height = entry(sizes, 0);
  const Term width = entry(sizes, 1);
  const int64_t least = std::min(known_int(height).value_or(0), known_int(width).value_or(0));
  if (least < 0) fail("a size must not be negative, found {}", least);
  if (resize.interpolation != op::Interpolation::Nearest) {
    x = x.cast(DType::Float32);
  } else if (!takes_same_neighbours(x, 1, height, resizing) ||
             !takes_same_neighbours(x, 2, width, resizing)) {
    return x.gather(1, nearest_indices(x.size(1), height, resizing))
        .gather(2, nearest_indices(x.size(2), width, resizing));
  }
  return x.apply(resize, {resize_target(x, height, width)});
}

}  // namespace octavo::recipes
