#include "octavo/passes/spell_out_detection.h"

#include <array>
#include <cmath>

#include "octavo/ir/nesting.h"
#include "octavo/passes/bodies.h"
#include "octavo/tensor/regions.h"

namespace octavo {
namespace {

using U = UnaryKind;
using B = BinaryKind;
using Values = std::vector<ValueId>;

/// Short names for what the formulas add to a graph or a body.
class Formulas {
 public:
  explicit Formulas(Builder& builder) : builder_(builder) {}

  Builder& builder() const { return builder_; }
  ValueId real(double number) const { return builder_.scalar(number); }
  ValueId as_real(ValueId x) const { return builder_.cast(x, DType::Float32); }
  ValueId as_index(ValueId x) const { return builder_.cast(x, DType::Int32); }

  ValueId of(U kind, ValueId x) const { return builder_.unary(kind, x); }
  ValueId of(B kind, ValueId a, ValueId b) const { return builder_.binary(kind, a, b); }
  ValueId add(ValueId a, ValueId b) const { return of(B::Add, a, b); }
  ValueId sub(ValueId a, ValueId b) const { return of(B::Sub, a, b); }
  ValueId mul(ValueId a, ValueId b) const { return of(B::Mul, a, b); }
  ValueId div(ValueId a, ValueId b) const { return of(B::Div, a, b); }
  ValueId select(ValueId condition, ValueId a, ValueId b) const {
    return builder_.add(op::Select{}, {condition, a, b});
  }
  ValueId within(ValueId x, ValueId low, ValueId high) const {
    const ValueId above = of(B::LessEqual, low, x);
    return of(B::And, above, of(B::LessEqual, x, high));
  }
  ValueId gather(ValueId x, ValueId indices) const {
    return builder_.add(op::Gather{}, {x, indices});
  }
  /// Of [rows, 4], as [rows, 1].
  ValueId column(ValueId boxes, int64_t index) const {
    return builder_.add(op::Gather{1}, {boxes, builder_.ints({index})});
  }
  /// An int64 scalar.
  ValueId size(ValueId x, int axis) const {
    const ValueId shape = builder_.add(op::ShapeOf{}, {x});
    return gather(shape, builder_.scalar(axis, DType::Int64));
  }
  /// 0, 1, 2 and so on, as floats.
  ValueId steps(int64_t count) const {
    return builder_.add(op::Range{}, {real(0), real(static_cast<double>(count)), real(1)});
  }
  /// The largest of `least` and the elements of a vector.
  ValueId largest(ValueId x, float least) const {
    const ValueId all =
        builder_.add(op::Concat{}, {x, builder_.constant(Tensor::vector<float>({least}))});
    return builder_.add(op::Reduce{op::Reduce::Kind::Max, {0}, false}, {all});
  }

 private:
  Builder& builder_;
};

/// Channels-last images, from which each box reads.
struct Pixels {
  ValueId table;                 ///< [images * height * width, channels]
  ValueId first_rows;            ///< int32 [boxes, 1]: the rows above each box's image.
  std::array<ValueId, 2> sizes;  ///< The height and the width, as floats.

  static Pixels of(const Formulas& f, const Values& inputs, Layout layout) {
    Builder& builder = f.builder();
    const ValueId x =
        layout == Layout::ChannelsLast ? inputs[0] : builder.transpose(inputs[0], {0, 2, 3, 1});
    const ValueId channels = builder.unsqueeze(f.size(x, 3), {0});
    const ValueId shape = builder.add(op::Concat{}, {builder.ints({-1}), channels});
    const ValueId images = builder.unsqueeze(f.as_index(inputs[2]), {1});
    return {builder.add(op::Reshape{}, {x, shape}),
            f.mul(images, f.as_index(f.size(x, 1))),
            {f.as_real(f.size(x, 1)), f.as_real(f.size(x, 2))}};
  }

  /// [boxes, h, w, channels], at the whole positions [boxes, h] and [boxes, w].
  ValueId at(const Formulas& f, ValueId ys, ValueId xs) const {
    const ValueId rows = f.add(first_rows, f.as_index(ys));
    const ValueId starts = f.builder().unsqueeze(f.mul(rows, f.as_index(sizes[1])), {2});
    return f.gather(table, f.add(starts, f.builder().unsqueeze(f.as_index(xs), {1})));
  }
};

/// Positions [boxes, samples] along one axis. Those that are not `inside` are 0.
struct Positions {
  ValueId at;
  ValueId inside;
};
using Grid = std::array<Positions, 2>;

/// From [boxes, samples] along the height or the width, for broadcasting with the result.
ValueId along(const Formulas& f, int axis, ValueId x) {
  return f.builder().unsqueeze(x, {axis == 0 ? 2 : 1, 3});
}

/// The four neighbours of each sample, times their weights, joined by `join`.
ValueId join_neighbours(const Formulas& f, const Pixels& pixels, const Grid& grid, B join) {
  struct Tap {
    ValueId at, weight;
  };
  const auto taps = [&](int axis) {
    const ValueId low = f.of(U::Floor, grid[axis].at);
    const ValueId share = along(f, axis, f.sub(grid[axis].at, low));
    return std::array<Tap, 2>{
        {{low, f.sub(f.real(1), share)}, {f.of(U::Ceil, grid[axis].at), share}}};
  };
  const std::array<Tap, 2> columns = taps(1);
  std::optional<ValueId> joined;
  for (const Tap& row : taps(0)) {
    for (const Tap& column : columns) {
      const ValueId weight = f.mul(row.weight, column.weight);
      const ValueId part = f.mul(pixels.at(f, row.at, column.at), weight);
      joined = joined ? f.of(join, *joined, part) : part;
    }
  }
  return *joined;
}

ValueId filled_outside(const Formulas& f, const Grid& grid, ValueId samples, float fill) {
  const ValueId rows = along(f, 0, grid[0].inside);
  const ValueId inside = f.of(B::And, rows, along(f, 1, grid[1].inside));
  return f.select(inside, samples, f.real(fill));
}

ValueId in_layout(Builder& builder, ValueId channels_last, Layout layout) {
  return layout == Layout::ChannelsLast ? channels_last
                                        : builder.transpose(channels_last, {0, 3, 1, 2});
}

/// A box that ends at the last pixel samples it or `fill` by one rounding, so these are the op's
/// very steps. Max changes no value here, and keeps optimizers from merging two constant factors.
Positions crop_positions(const Formulas& f, ValueId first, ValueId last, ValueId pixels,
                         int64_t count) {
  const ValueId span = f.sub(pixels, f.real(1));
  const auto apart = [&](ValueId x) { return f.of(B::Max, x, x); };
  ValueId at = 0;
  if (count == 1) {
    at = f.mul(f.mul(f.add(first, last), f.real(0.5)), span);
  } else {
    const ValueId length = apart(f.mul(f.sub(last, first), span));
    const ValueId step = apart(f.div(length, f.real(static_cast<double>(count - 1))));
    const ValueId start = f.mul(first, span);
    at = f.add(start, f.mul(step, f.steps(count)));
  }
  const ValueId inside = f.within(at, f.real(0), span);
  return {f.select(inside, at, f.real(0)), inside};
}

/// Halves go up.
ValueId nearest(const Formulas& f, ValueId at) {
  const ValueId low = f.of(U::Floor, at);
  const ValueId share = f.sub(at, low);
  return f.add(low, f.as_real(f.of(B::LessEqual, f.real(0.5), share)));
}

Values spell(Builder& builder, const op::CropAndResize& op, const Values& inputs) {
  const Formulas f(builder);
  const Pixels pixels = Pixels::of(f, inputs, op.layout);
  Grid grid{};
  for (int axis = 0; axis < 2; ++axis) {
    const ValueId first = f.column(inputs[1], axis);
    grid[axis] =
        crop_positions(f, first, f.column(inputs[1], axis + 2), pixels.sizes[axis], op.size[axis]);
  }
  ValueId samples = 0;
  if (op.interpolation == op::Interpolation::Linear) {
    samples = join_neighbours(f, pixels, grid, B::Add);
  } else {
    const ValueId rows = nearest(f, grid[0].at);
    samples = pixels.at(f, rows, nearest(f, grid[1].at));
  }
  return {in_layout(builder, filled_outside(f, grid, samples, op.fill), op.layout)};
}

/// A RoiAlign's bins along one axis.
struct Bins {
  ValueId starts;   ///< [boxes, bins]
  ValueId step;     ///< [boxes, 1]
  ValueId samples;  ///< In each bin, as floats: a scalar or [boxes, 1].

  static Bins of(const Formulas& f, const op::RoiAlign& op, ValueId boxes, int axis) {
    const auto edge = [&](int index) {
      const ValueId scaled = f.mul(f.column(boxes, index), f.real(op.scale));
      return op.half_pixel ? f.sub(scaled, f.real(0.5)) : scaled;
    };
    const ValueId start = edge(1 - axis);
    ValueId length = f.sub(edge(3 - axis), start);
    if (!op.half_pixel) length = f.of(B::Max, length, f.real(1));
    const ValueId step = f.div(length, f.real(static_cast<double>(op.size[axis])));
    const ValueId samples =
        op.samples > 0 ? f.real(op.samples)
                       : f.builder().unary(U::Clip, f.of(U::Ceil, step), 0, kMostBinSamples);
    return {f.add(start, f.mul(step, f.steps(op.size[axis]))), step, samples};
  }

  /// Of each bin's sample with this number. A bin that has fewer is outside, or for a maximum
  /// repeats its last.
  Positions positions(const Formulas& f, ValueId number, ValueId pixels, bool maximum) const {
    if (maximum) number = f.of(B::Max, f.of(B::Min, f.sub(samples, f.real(1)), number), f.real(0));
    const ValueId at = f.add(starts, f.div(f.mul(f.add(number, f.real(0.5)), step), samples));
    const ValueId exists = f.of(B::Less, number, samples);
    const ValueId inside = f.of(B::And, exists, f.within(at, f.real(-1), pixels));
    const ValueId clamped =
        f.of(B::Min, f.builder().add(op::Unary::relu(), {at}), f.sub(pixels, f.real(1)));
    return {f.select(inside, clamped, f.real(0)), inside};
  }
};

/// The samples of a RoiAlign, one from each bin at a time.
struct BinSampler {
  Pixels pixels;
  std::array<Bins, 2> bins;
  B join;

  ValueId sample(const Formulas& f, ValueId row, ValueId column) const {
    const Grid grid = {bins[0].positions(f, row, pixels.sizes[0], join == B::Max),
                       bins[1].positions(f, column, pixels.sizes[1], join == B::Max)};
    return filled_outside(f, grid, join_neighbours(f, pixels, grid, join), 0);
  }

  BinSampler inside(BodyBuilder& body) const {
    BinSampler copy = *this;
    const auto capture = [&](auto&... values) { ((values = body.capture(values)), ...); };
    capture(copy.pixels.table, copy.pixels.first_rows, copy.pixels.sizes[0], copy.pixels.sizes[1]);
    for (Bins& axis : copy.bins) capture(axis.starts, axis.step, axis.samples);
    return copy;
  }

  /// Joins every sample but the first to `first`.
  ValueId join_in_loop(const Formulas& f, ValueId first) const {
    const auto most = [&](const Bins& axis) {
      return f.largest(f.builder().reshape(axis.samples, {-1}), 1);
    };
    const ValueId columns = most(bins[1]);
    const ValueId others = f.sub(f.mul(most(bins[0]), columns), f.real(1));
    const auto join_next = [&](BodyBuilder& body, ValueId iteration, const Values& carried) {
      const Formulas g(body);
      const ValueId width = body.capture(columns);
      const ValueId number = g.add(g.as_real(iteration), g.real(1));
      const ValueId row = g.of(U::Floor, g.div(g.add(number, g.real(0.5)), width));
      const ValueId next = inside(body).sample(g, row, g.sub(number, g.mul(row, width)));
      return Iteration{body.truth(), {g.of(join, carried[0], next)}};
    };
    const ValueId limit = f.builder().cast(others, DType::Int64);
    return add_loop(f.builder(), limit, f.builder().truth(), {first}, join_next)[0];
  }
};

Values spell(Builder& builder, const op::RoiAlign& op, const Values& inputs) {
  const Formulas f(builder);
  const BinSampler sampler = {Pixels::of(f, inputs, op.layout),
                              {Bins::of(f, op, inputs[1], 0), Bins::of(f, op, inputs[1], 1)},
                              op.maximum ? B::Max : B::Add};
  const std::array numbers = {f.real(0), f.real(1)};
  ValueId joined = sampler.sample(f, numbers[0], numbers[0]);
  if (op.samples == 2) {
    for (int i = 1; i < 4; ++i) {
      joined = f.of(sampler.join, joined, sampler.sample(f, numbers[i / 2], numbers[i % 2]));
    }
  } else if (op.samples != 1) {
    joined = sampler.join_in_loop(f, joined);
  }
  if (!op.maximum) {
    const ValueId count = f.mul(sampler.bins[0].samples, sampler.bins[1].samples);
    const ValueId divisor = f.of(B::Max, count, f.real(1));
    joined = f.div(joined, op.samples > 0 ? divisor : builder.unsqueeze(divisor, {2, 3}));
  }
  return {in_layout(builder, joined, op.layout)};
}

/// Boxes with their corners in order: the low ends along both axes, the high ends, and the areas.
using Corners = std::array<ValueId, 5>;

Corners corners_of(const Formulas& f, ValueId boxes) {
  Corners corners{};
  std::array<ValueId, 2> lengths{};
  for (int axis = 0; axis < 2; ++axis) {
    const ValueId a = f.builder().reshape(f.column(boxes, axis), {-1});
    const ValueId b = f.builder().reshape(f.column(boxes, axis + 2), {-1});
    corners[axis] = f.of(B::Min, a, b);
    corners[axis + 2] = f.of(B::Max, a, b);
    lengths[axis] = f.sub(corners[axis + 2], corners[axis]);
  }
  corners[4] = f.mul(lengths[0], lengths[1]);
  return corners;
}

/// Each box's IoU with one of them.
ValueId ious_with(const Formulas& f, const Corners& corners, ValueId one) {
  const auto with_one = [&](B kind, ValueId all) { return f.of(kind, all, f.gather(all, one)); };
  const auto shared_length = [&](int axis) {
    const ValueId end = with_one(B::Min, corners[axis + 2]);
    return f.builder().add(op::Unary::relu(), {f.sub(end, with_one(B::Max, corners[axis]))});
  };
  const ValueId height = shared_length(0);
  const ValueId shared = f.mul(height, shared_length(1));
  const ValueId ious = f.div(shared, f.sub(with_one(B::Add, corners[4]), shared));
  const ValueId zero = f.real(0);
  return f.select(f.of(B::Less, zero, ious), ious, zero);
}

/// It carries every score, with minus infinity for the boxes that are out.
Values spell(Builder& builder, const op::SoftNms& /*op*/, const Values& inputs) {
  const Formulas f(builder);
  const auto candidates = [](const Formulas& g, ValueId scores, ValueId floor) {
    const ValueId above = g.of(B::Less, floor, scores);
    return g.select(above, scores, g.real(-HUGE_VAL));
  };
  const auto any = [](const Formulas& g, ValueId scores) {
    const ValueId best = g.builder().add(op::Reduce{op::Reduce::Kind::Max, {0}, false}, {scores});
    return g.of(B::Less, g.real(-HUGE_VAL), best);
  };
  const ValueId zero = f.real(0);
  const ValueId soft = f.of(B::Less, zero, inputs[5]);
  const ValueId decay = f.select(soft, f.div(f.real(-0.5), inputs[5]), zero);
  const ValueId most_iou = f.select(soft, f.real(HUGE_VAL), inputs[3]);
  // One more box, which is out, so that there is always a best one.
  const auto with_spare = [&](ValueId x, const Tensor& row) {
    return builder.add(op::Concat{}, {x, builder.constant(row)});
  };
  const ValueId first =
      with_spare(candidates(f, inputs[1], inputs[4]), Tensor::vector<float>({-HUGE_VALF}));
  const Corners outer_corners =
      corners_of(f, with_spare(inputs[0], Tensor::zeros(DType::Float32, {1, 4})));

  const auto keep_best = [&](BodyBuilder& body, ValueId /*iteration*/, const Values& carried) {
    const Formulas g(body);
    Corners corners = outer_corners;
    for (ValueId& values : corners) values = body.capture(values);
    const ValueId scores = carried[0];
    // A negative score rises as it decays, and keeps its place.
    const ValueId best = body.add(op::ArgReduce{}, {g.of(B::Min, scores, body.capture(first))});
    const ValueId ious = ious_with(g, corners, best);
    const ValueId weights = g.of(U::Exp, g.mul(g.mul(ious, body.capture(decay)), ious));
    const ValueId count = g.size(scores, 0);
    const ValueId numbers =
        body.add(op::Range{}, {body.scalar(0, DType::Int64), count, body.scalar(1, DType::Int64)});
    const ValueId itself = g.of(B::Equal, numbers, best);
    const ValueId out = g.of(B::Or, itself, g.of(B::Less, body.capture(most_iou), ious));
    const ValueId decayed = g.mul(scores, weights);
    const ValueId left = g.select(out, g.real(-HUGE_VAL), decayed);
    const ValueId next = candidates(g, left, body.capture(inputs[4]));
    return Iteration{any(g, next), {next}, {best, g.gather(scores, best)}};
  };
  const Values results = add_loop(builder, inputs[2], any(f, first), {first}, keep_best);
  return {results[1], results[2]};
}

template <class T>
Graph spell_out_each(Graph graph) {
  bool found = false;
  for_each_node(graph, [&](const Graph& /*owner*/, const Node& node) { found |= node.is<T>(); });
  if (!found) return graph;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    const Values inputs = copier.mapped_inputs(node);
    if (!node.is<T>()) {
      copier.copy(node, with_bodies(node.op, spell_out_each<T>), inputs);
      continue;
    }
    copier.set_scope(node.name + "/step");
    const Values results = spell(copier, *node.as<T>(), inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      copier.graph().rename(results[i], graph.value(node.outputs[i]).name);
      copier.map(node.outputs[i], results[i]);
    }
  }
  return copier.finish();
}

}  // namespace

Graph spell_out_crops(Graph graph) { return spell_out_each<op::CropAndResize>(std::move(graph)); }

Graph spell_out_roi_align(Graph graph) { return spell_out_each<op::RoiAlign>(std::move(graph)); }

Graph spell_out_soft_nms(Graph graph) { return spell_out_each<op::SoftNms>(std::move(graph)); }

}  // namespace octavo
