#include "octavo/formats/common/recipes/blocks.h"

#include <algorithm>
#include <ranges>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"

namespace octavo::recipes {
namespace {

/// The number of axes that are cut into blocks.
int checked_count(Term x, const Shape& block, Term table) {
  const auto count = static_cast<int>(block.size());
  if (count == 0 || count >= x.rank() || std::ranges::min(block) < 1 || !table.dim(0).is(count)) {
    fail("blocks of {} with margins {} do not suit {}", to_string(block), to_string(table.fact()),
         to_string(x.fact()));
  }
  return count;
}

/// From [N, rows, block, columns, block, rest...] to [block, block, N, rows, columns, rest...].
Permutation blocks_first(int count, int rank) {
  Permutation order;
  for (int i = 0; i < count; ++i) order.push_back(2 + (2 * i));
  order.push_back(0);
  for (int i = 0; i < count; ++i) order.push_back(1 + (2 * i));
  for (int axis = 1 + (2 * count); axis < rank + count; ++axis) order.push_back(axis);
  return order;
}

/// The sizes of `x` with each blocked axis split in two.
Dims split_dims(Term x, const Shape& block) {
  Dims dims = x.fact().dims;
  for (auto i = std::ssize(block); i > 0; --i) {
    dims[i] = dims[i] / block[i - 1];
    dims.insert(dims.begin() + i + 1, block[i - 1]);
  }
  return dims;
}

/// The output of the Pad of zeros, if `x` is what `space_to_batch` gives for this block.
std::optional<Term> padded_source(Term x, const Shape& block) {
  const auto count = static_cast<int>(block.size());
  if (made_by<op::Reshape>(x) == nullptr) return {};
  const Term moved = operand_of(x, 0);
  const auto* transpose = made_by<op::Transpose>(moved);
  if (transpose == nullptr || transpose->permutation != blocks_first(count, x.rank())) return {};
  const Term split = operand_of(moved, 0);
  if (made_by<op::Reshape>(split) == nullptr) return {};
  const Term padded = operand_of(split, 0);
  const auto* pad = made_by<op::Pad>(padded);
  const Dims& before = moved.fact().dims;
  const Dims& after = x.fact().dims;
  if (pad == nullptr || pad->mode != op::Pad::Mode::Constant || padded.rank() != x.rank() ||
      !is_filled_with(x.builder().graph(), operand_of(padded, 2).id(), 0) ||
      !same(split.fact().dims, split_dims(padded, block)) ||
      !same(Dims(before.begin() + count + 1, before.end()), Dims(after.begin() + 1, after.end()))) {
    return {};
  }
  return padded;
}

/// Repeats the nodes that worked on blocks, on the value from which the blocks were cut.
class Dilation {
 public:
  /// An axis that was cut into blocks, and the padding that is left after the crops.
  struct Axis {
    int position;
    int64_t rate;
    int64_t before;
    int64_t after;
  };

  Dilation(Term source, std::vector<Axis> axes) : value_(source), axes_(std::move(axes)) {}

  /// False if the node would mean something else there. `blocked` is its operand that holds blocks.
  bool repeat(const Node& node, Term blocked) {
    std::optional<Op> op = node.op;
    if (is_reshaping(node)) {
      return reshape(blocked.fact().dims, blocked.builder().fact(node.output()).dims);
    }
    if (const auto* conv = node.as<op::Conv>()) {
      op = dilated(*conv);
    } else if (const auto* transpose = node.as<op::Transpose>()) {
      if (transpose->permutation.front() != 0) return false;
      for (Axis& axis : axes_) axis.position = inverse(transpose->permutation)[axis.position];
    } else if (!(convolved_ ? treats_pixels_alike(node, blocked) : keeps_zeros(node, blocked))) {
      return false;
    }
    if (!op) return false;
    std::vector<ValueId> inputs = node.inputs;
    std::ranges::replace(inputs, blocked.id(), value_.id());
    value_ = {value_.builder(), value_.builder().add(*op, inputs, node.name)};
    return true;
  }

  /// The result, if there was a convolution and the axes are back where they were.
  std::optional<Term> result(const std::vector<Axis>& original) const {
    if (!convolved_ || !std::ranges::equal(axes_, original, {}, &Axis::position, &Axis::position)) {
      return {};
    }
    return value_;
  }

 private:
  bool is_blocked(int axis) const {
    return std::ranges::find(axes_, axis, &Axis::position) != axes_.end();
  }

  static bool keeps_zeros(const Node& node, Term x) {
    if (const auto* quantize = node.as<op::Quantize>()) return quantize->per_tensor();
    const auto* dequantize = node.as<op::Dequantize>();
    const auto* quantize = made_by<op::Quantize>(x);
    return dequantize != nullptr && quantize != nullptr && op::Dequantize{*quantize} == *dequantize;
  }

  bool treats_pixels_alike(const Node& node, Term x) const {
    if (const auto* quantize = node.as<op::Quantize>()) return quantize->per_tensor();
    if (const auto* dequantize = node.as<op::Dequantize>()) return dequantize->per_tensor();
    if (!node.is<op::Binary>()) return node.is<op::Unary, op::Cast>();
    const Fact& other = x.builder().fact(node.inputs[node.inputs[0] == x.id() ? 1 : 0]);
    for (int i = 0; i < other.rank(); ++i) {
      const int axis = i + x.rank() - other.rank();
      if (axis < 0 || ((axis == 0 || is_blocked(axis)) && !other.dims[i].is(1))) return false;
    }
    return true;
  }

  /// For a node that adds or drops axes of size 1, as around a convolution of one axis.
  bool reshape(const Dims& from, const Dims& to) {
    if (to.empty() || !same(from[0], to[0])) return false;
    std::vector<int> dropped;
    std::vector<int> added = axis_range(1, static_cast<int>(to.size()));
    std::vector<int> positions(from.size());
    int target = static_cast<int>(to.size());
    for (int axis = static_cast<int>(from.size()) - 1; axis > 0; --axis) {
      if (from[axis].is(1) && !is_blocked(axis)) {
        dropped.insert(dropped.begin(), axis);
        continue;
      }
      for (--target; target > 0 && !same(from[axis], to[target]);) --target;
      if (target <= 0) return false;
      positions[axis] = target;
      std::erase(added, target);
    }
    if (!std::ranges::all_of(added, [&](int axis) { return to[axis].is(1); })) return false;
    for (Axis& axis : axes_) axis.position = positions[axis.position];
    value_ = value_.squeeze(dropped).unsqueeze(added);
    return true;
  }

  std::optional<Op> dilated(op::Conv conv) {
    Window& window = conv.window;
    if (convolved_ || value_.dtype() != DType::Float32 || window.padding != Padding::Explicit) {
      return {};
    }
    for (const Axis& axis : axes_) {
      const int i = axis.position - (conv.layout == Layout::ChannelsFirst ? 2 : 1);
      if (i < 0 || i >= window.rank() || window.strides[i] != 1) return {};
      window.dilations[i] *= axis.rate;
      window.pads_before[i] = (window.pads_before[i] * axis.rate) + axis.before;
      window.pads_after[i] = (window.pads_after[i] * axis.rate) + axis.after;
    }
    convolved_ = true;
    return conv;
  }

  Term value_;
  std::vector<Axis> axes_;
  bool convolved_ = false;
};

/// Nothing unless what is cropped is padding, and a constant amount of it is left. With open sizes
/// both are computed, but their difference is not.
std::optional<std::vector<Dilation::Axis>> blocked_axes(Term padded, const Shape& block,
                                                        Term crop_before, Term crop_after) {
  constexpr int64_t kMaxRate = int64_t{1} << 16;
  const Term pads = operand_of(padded, 1);
  std::vector<Dilation::Axis> axes;
  for (int axis = 0; axis < padded.rank(); ++axis) {
    const bool listed = axis > 0 && axis <= std::ssize(block);
    const auto left = [&](int index, Term crops) {
      return known_int(listed ? entry(pads, index) - entry(crops, axis - 1) : entry(pads, index));
    };
    const std::optional<int64_t> before = left(axis, crop_before);
    const std::optional<int64_t> after = left(padded.rank() + axis, crop_after);
    const int64_t rate = listed ? block[axis - 1] : 1;
    if (!before || !after || *before < 0 || *after < 0 || rate > kMaxRate) return {};
    const bool untouched = rate == 1 && *before == 0 && *after == 0 &&
                           same(padded.dim(axis), operand_of(padded, 0).dim(axis));
    if (untouched) continue;
    if (!listed) return {};
    axes.push_back({axis, rate, *before, *after});
  }
  return axes;
}

std::optional<Term> as_dilated_convolution(Term x, const Shape& block, Term crop_before,
                                           Term crop_after) {
  constexpr size_t kLongestChain = 32;
  std::vector<std::pair<const Node*, Term>> chain;
  std::optional<Term> padded;
  for (; !padded; padded = padded_source(x, block)) {
    const Node* node = producer(x);
    if (node == nullptr || node->inputs.empty() || chain.size() == kLongestChain) return {};
    const bool second = node->is<op::Binary>() && is_stored(x.builder().graph(), node->inputs[0]);
    x = operand_of(x, second ? 1 : 0);
    chain.emplace_back(node, x);
  }
  const auto axes = blocked_axes(*padded, block, crop_before, crop_after);
  if (!axes) return {};
  Dilation dilation(operand_of(*padded, 0), *axes);
  for (const auto& [node, blocked] : std::views::reverse(chain)) {
    if (!dilation.repeat(*node, blocked)) return {};
  }
  return dilation.result(*axes);
}

}  // namespace

Term space_to_batch(Term x, const Shape& block, Term paddings) {
  const int count = checked_count(x, block, paddings);
  const Term zero = x.ints({0});
  const Term rest = x.ints(Shape(x.rank() - count - 1, 0));
  const Term pads =
      concat({zero, table_column(paddings, 0), rest, zero, table_column(paddings, 1), rest});
  const Term padded = x.apply(op::Pad{}, {pads, x.like(0)});
  Terms split = {x.size(0)};
  Terms joined = {x.size(0) * x.ints({element_count(block)})};
  for (int i = 0; i < count; ++i) {
    joined.push_back(padded.size(1 + i) / x.ints({block[i]}));
    split.insert(split.end(), {joined.back(), x.ints({block[i]})});
  }
  split.push_back(x.sizes(count + 1, x.rank()));
  joined.push_back(split.back());
  return with_sizes(with_sizes(padded, split).transpose(blocks_first(count, x.rank())), joined);
}

Term batch_to_space(Term x, const Shape& block, Term crops) {
  const int count = checked_count(x, block, crops);
  const Term before = table_column(crops, 0);
  const Term after = table_column(crops, 1);
  if (const auto dilated = as_dilated_convolution(x, block, before, after)) return *dilated;
  const Term batch = x.size(0) / x.ints({element_count(block)});
  const Term space = x.sizes(1, count + 1) * x.ints(block);
  const Term split = with_sizes(x, {x.ints(block), batch, x.sizes(1, x.rank())});
  const Term whole = with_sizes(split.transpose(inverse(blocks_first(count, x.rank()))),
                                {batch, space, x.sizes(count + 1, x.rank())});
  return whole.apply(op::Slice{axis_range(1, count + 1)},
                     {before, space - after, x.ints(Shape(count, 1))});
}

}  // namespace octavo::recipes
