#include "octavo/backends/cpu/gathers.h"

#include <cstring>

#include "octavo/backends/cpu/copies.h"
#include "octavo/backends/cpu/resampling.h"
#include "octavo/kernels/cpu/operations.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// Turns the indices in a step's second input into places in its first.
///
/// The indices are tuples, laid out in a grid. A tuple's place is the sum of its own position in
/// the grid and of its entries, each times a stride.
class Places {
 public:
  struct Axis {
    int64_t size;
    int64_t stride;  ///< In bytes.
  };

  Places(const Operands& operands, std::vector<Axis> grid, std::vector<Axis> tuple, int64_t unit)
      : grid_(std::move(grid)),
        tuple_(std::move(tuple)),
        unit_(unit),
        wide_(operands.inputs[1].dtype == DType::Int64) {
    for (const Axis& axis : grid_) count_ *= axis.size;
  }

  int64_t count() const { return count_; }
  /// The bytes at each place.
  int64_t unit() const { return unit_; }
  size_t scratch_bytes() const { return count_ * sizeof(int64_t); }

  /// The offsets in bytes, in the call's scratch. Throws InputError for an index out of range.
  const int64_t* resolve(const Call& call) const {
    auto* offsets = reinterpret_cast<int64_t*>(call.scratch);
    if (wide_) {
      resolve(0, 0, call.input<int64_t>(1), offsets, 0);
    } else {
      resolve(0, 0, call.input<int32_t>(1), offsets, 0);
    }
    return offsets;
  }

 private:
  /// Resolves the grid's axes from `depth` on, starting at tuple `next`, and gives the tuple after.
  template <class Index>
  int64_t resolve(size_t depth, int64_t base, const Index* indices, int64_t* offsets,
                  int64_t next) const {
    for (int64_t i = 0; i < grid_[depth].size; ++i, base += grid_[depth].stride) {
      if (depth + 1 < grid_.size()) {
        next = resolve(depth + 1, base, indices, offsets, next);
        continue;
      }
      int64_t offset = base;
      const Index* index = indices + (next * tuple_.size());
      for (const Axis& axis : tuple_)
        offset += op::resolve_index(*index++, axis.size) * axis.stride;
      offsets[next++] = offset;
    }
    return next;
  }

  std::vector<Axis> grid_;
  std::vector<Axis> tuple_;
  int64_t unit_;
  bool wide_;
  int64_t count_ = 1;
};

std::vector<Places::Axis> axes_of(const Fact& fact) {
  const Shape shape = fact.shape();
  const Shape strides = strides_of(shape);
  std::vector<Places::Axis> axes;
  axes.reserve(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    axes.push_back({shape[axis], strides[axis] * static_cast<int64_t>(size_of(fact.dtype))});
  }
  return axes;
}

/// The bytes in what is left of a tensor once its axes before `axis` are chosen.
int64_t slice_bytes(const Fact& fact, int64_t axis) {
  const Shape shape = fact.shape();
  return element_count(std::span(shape).subspan(axis)) * static_cast<int64_t>(size_of(fact.dtype));
}

Places element_places(int axis, const Operands& operands) {
  const Fact& x = operands.inputs[0];
  std::vector<Places::Axis> grid = axes_of(x);
  const Places::Axis indexed = grid[axis];
  const Shape shape = operands.inputs[1].shape();
  for (size_t i = 0; i < grid.size(); ++i) grid[i].size = shape[i];
  grid[axis].stride = 0;
  return {operands, grid, {indexed}, slice_bytes(x, x.rank())};
}

Places tuple_places(int batch_axes, const Operands& operands) {
  const Fact& x = operands.inputs[0];
  const Shape indices = operands.inputs[1].shape();
  const std::vector<Places::Axis> axes = axes_of(x);
  const auto first = axes.begin() + batch_axes;
  std::vector<Places::Axis> grid(axes.begin(), first);
  grid.push_back({element_count(std::span(indices.begin() + batch_axes, indices.end() - 1)), 0});
  return {
      operands, grid, {first, first + indices.back()}, slice_bytes(x, batch_axes + indices.back())};
}

double gather_cost(int64_t unit) {
  return (kScalarCost / 2) + (kByteCost * static_cast<double>(unit));
}

/// Gathers the same places from each of `blocks` blocks of the input.
Launch launch_gather(Isa isa, const Places& places, int64_t blocks = 1, int64_t block_bytes = 0) {
  const auto run = [=, gather = gather_kernel(isa, places.unit())](const Call& call) {
    const int64_t* offsets = places.resolve(call);
    const int64_t count = places.count();
    const int64_t unit = places.unit();
    const auto copy = [&](int64_t begin, int64_t end, int /*worker*/) {
      const std::byte* block = call.inputs[0] + (begin / count * block_bytes);
      for (int64_t first = begin % count; begin < end; first = 0, block += block_bytes) {
        const int64_t taken = std::min(count - first, end - begin);
        gather(block, offsets + first, taken, unit, call.outputs[0] + (begin * unit));
        begin += taken;
      }
    };
    for_each_range(call.pool, blocks * count, gather_cost(unit), copy);
  };
  return {run, places.scratch_bytes()};
}

std::optional<Operation> combination(Isa isa, op::Combine combine, DType dtype) {
  switch (combine) {
    case op::Combine::Add: return binary_operation(isa, BinaryKind::Add, dtype);
    case op::Combine::Mul: return binary_operation(isa, BinaryKind::Mul, dtype);
    case op::Combine::Min: return binary_operation(isa, BinaryKind::Min, dtype);
    case op::Combine::Max: return binary_operation(isa, BinaryKind::Max, dtype);
    case op::Combine::Replace: break;
  }
  const auto replace = [size = size_of(dtype)](const Arrays& arrays) {
    std::memcpy(arrays.output, arrays.inputs[1], arrays.count * size);
  };
  return Operation{replace, dtype};
}

/// On one thread, since updates of one place must be made in order.
Launch launch_scatter(Isa isa, op::Combine combine, const Places& places,
                      const Operands& operands) {
  const Fact& x = operands.inputs[0];
  const auto run = [places, update = combination(isa, combine, x.dtype).value(),
                    bytes = slice_bytes(x, 0),
                    elements = places.unit() / slice_bytes(x, x.rank())](const Call& call) {
    const int64_t* offsets = places.resolve(call);
    if (call.outputs[0] != call.inputs[0]) std::memcpy(call.outputs[0], call.inputs[0], bytes);
    for (int64_t i = 0; i < places.count(); ++i) {
      std::byte* place = call.outputs[0] + offsets[i];
      update.compute({{place, call.inputs[2] + (i * places.unit())}, place, elements});
    }
  };
  return {run, places.scratch_bytes(), 0};
}

/// Constant indices that are evenly spaced, such as a single one, as a range.
std::optional<op::SliceRange> as_range(const Fact& indices, int64_t size) {
  if (!indices.constant || indices.constant->size() == 0) return std::nullopt;
  std::vector<int64_t> positions = to_vector<int64_t>(*indices.constant);
  for (int64_t& position : positions) position = op::resolve_index(position, size);
  const op::SliceRange run = even_run(positions, 0, std::ssize(positions));
  return run.count == std::ssize(positions) ? std::optional(run) : std::nullopt;
}

}  // namespace

bool can_combine(Isa isa, op::Combine combine, DType dtype) {
  return combination(isa, combine, dtype).has_value();
}

Launch launch(Isa isa, const op::Gather& op, const Operands& operands) {
  const Fact& x = operands.inputs[0];
  const Shape shape = x.shape();
  if (const std::optional<op::SliceRange> range = as_range(operands.inputs[1], shape[op.axis])) {
    return launch_range(isa, op.axis, *range, operands);
  }
  const int64_t unit = slice_bytes(x, op.axis + 1);
  const Places places(operands, {{element_count(operands.inputs[1].shape()), 0}},
                      {{shape[op.axis], unit}}, unit);
  return launch_gather(isa, places, element_count(std::span(shape).first(op.axis)),
                       slice_bytes(x, op.axis));
}

Launch launch(Isa isa, const op::GatherElements& op, const Operands& operands) {
  return launch_gather(isa, element_places(op.axis, operands));
}

Launch launch(Isa isa, const op::GatherNd& op, const Operands& operands) {
  return launch_gather(isa, tuple_places(op.batch_axes, operands));
}

Launch launch(Isa isa, const op::ScatterElements& op, const Operands& operands) {
  return launch_scatter(isa, op.combine, element_places(op.axis, operands), operands);
}

Launch launch(Isa isa, const op::ScatterNd& op, const Operands& operands) {
  return launch_scatter(isa, op.combine, tuple_places(0, operands), operands);
}

Launch launch_nearest(Isa isa, const op::Resize& op, const Operands& operands) {
  const std::vector<Places::Axis> axes = axes_of(operands.inputs[0]);
  const std::vector<op::ResizeTaps> taps = resized_axes(op, operands);
  // The offset of each row of the output, and of each pixel within a row.
  std::vector<int64_t> rows = {0};
  std::vector<int64_t> pixels = {0};
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    std::vector<int64_t> finer;
    for (const int64_t row : rows) {
      for (const int64_t pixel : pixels) finer.push_back(row + pixel);
    }
    rows = std::move(finer);
    pixels = taps[axis].indices;
    for (int64_t& pixel : pixels) pixel *= axes[axis].stride;
  }
  const int64_t unit = slice_bytes(operands.inputs[0], std::ssize(taps));
  return {[rows, pixels, unit, gather = gather_kernel(isa, unit)](const Call& call) {
    const int64_t row_bytes = std::ssize(pixels) * unit;
    const auto copy = [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row) {
        std::byte* to = call.outputs[0] + (row * row_bytes);
        if (row > begin && rows[row] == rows[row - 1]) {
          std::memcpy(to, to - row_bytes, row_bytes);
        } else {
          gather(call.inputs[0] + rows[row], pixels.data(), std::ssize(pixels), unit, to);
        }
      }
    };
    for_each_range(call.pool, std::ssize(rows),
                   gather_cost(unit) * static_cast<double>(pixels.size()), copy);
  }};
}

}  // namespace octavo::cpu
