#include "octavo/formats/onnx/read/control/lists.h"

#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/formats/common/axes.h"
#include "octavo/formats/common/recipes/movement.h"
#include "octavo/formats/onnx/read/control/move_axis.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using Form = ListType::Form;
using Kind = op::Reduce::Kind;

Terms parts_of(Builder& builder, const List& list) {
  Terms parts;
  for (const ValueId part : list.parts) parts.emplace_back(builder, part);
  return parts;
}

bool is_fixed(const Shape& shape) { return std::ranges::count(shape, kOpen) == 0; }

/// The sizes in which all of `shapes` agree.
Shape covering(const std::vector<Shape>& shapes) {
  Shape cover = shapes.front();
  for (const Shape& shape : shapes) {
    if (shape.size() != cover.size()) {
      unsupported(
          "the items of a sequence must have one rank unless its length and every position are "
          "constants; found {} and {}",
          to_string(shapes.front()), to_string(shape));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != cover[axis]) cover[axis] = kOpen;
    }
  }
  return cover;
}

/// The sizes that `known` has, and those of the vector `sizes` where it is open.
Term with_known(Term sizes, const Shape& known) {
  Terms parts;
  for (int64_t axis = 0; axis < std::ssize(known); ++axis) {
    parts.push_back(known[axis] == kOpen ? entry(sizes, axis) : sizes.ints({known[axis]}));
  }
  return concat(parts);
}

/// What one item adds to each part of a list that is stacked or packed.
Terms rows_for(Term item, Form form) {
  if (form == Form::Stacked) return {item.unsqueeze({0})};
  return {item.reshape({-1}), item.shape().unsqueeze({0})};
}

List empty_list(Builder& builder, const ListType& type) {
  Shape shape = type.shapes.front();
  if (type.form == Form::Packed) {
    const Tensor shapes(DType::Int64, {0, std::ssize(shape)});
    return {type.form,
            type.dtype,
            {builder.constant(Tensor(type.dtype, {0})), builder.constant(shapes)},
            shape};
  }
  shape.insert(shape.begin(), 0);
  return list_of_rows({builder, builder.constant(Tensor(type.dtype, shape))});
}

/// The list in a form whose positions may be computed.
List indexable(Builder& builder, const List& list) {
  if (list.form != Form::Items) return list;
  if (list.parts.empty()) fail("the sequence is empty");
  const Terms items = parts_of(builder, list);
  const bool alike = std::ranges::all_of(
      items, [&](Term item) { return same(item.fact().dims, items.front().fact().dims); });
  const Shape cover = covering(type_of(builder, list).shapes);
  return converted(builder, list, {alike ? Form::Stacked : Form::Packed, list.dtype, {cover}});
}

Term as_index(Term position) { return position.scalar().cast(DType::Int64); }

/// A constant position in a list of separate items. `spare` more places follow the last item.
std::optional<int64_t> known_place(const List& list, Term position, int spare) {
  if (list.form != Form::Items || position.constant() == nullptr) return std::nullopt;
  const int64_t place = to_vector<int64_t>(*as_index(position).constant()).front();
  const int64_t count = std::ssize(list.parts);
  if (place < -count || place >= count + spare) {
    fail("position {} is outside a sequence of {} items", place, count);
  }
  return place < 0 ? place + count : place;
}

/// The same for any position, as a vector.
Term checked_place(Builder& builder, const List& list, Term position, int spare) {
  const Term count = length_of(builder, list);
  const Term zero = count.like(0);
  const Term given = as_index(position);
  const Term place = less(given, zero).select(given + count, given);
  require(less_equal(zero, place).binary(BinaryKind::And, less(place, count + spare)),
          "the position is outside the sequence");
  return place.unsqueeze({0});
}

/// Where each item of a packed list begins, and where the last one ends.
Term offsets_of(Term shapes) {
  const Term sizes = shapes.reduce(Kind::Product, {1}, false);
  return concat({shapes.ints({0}), sizes}).apply(op::CumSum{});
}

/// The list with `added` in place of its items from `begin` up to `end`.
List spliced(Builder& builder, List list, Term begin, Term end, const Terms& added) {
  const Terms parts = parts_of(builder, list);
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto row = [&](Term place) {
      return list.form == Form::Packed && i == 0 ? offsets_of(parts[1]).gather(0, place) : place;
    };
    Terms pieces = {parts[i].slice(0, begin.ints({0}), row(begin)),
                    parts[i].slice(0, row(end), begin.ints({INT64_MAX}))};
    if (!added.empty()) pieces.insert(pieces.begin() + 1, added[i]);
    list.parts[i] = concat(pieces).id();
  }
  return list;
}

/// The items of a packed list that agree in all sizes from `first_axis` on, joined along the first.
Term packed_rows(Builder& builder, const List& list, int first_axis) {
  const Term shapes(builder, list.parts[1]);
  const int64_t rank = std::ssize(list.packed_shape);
  const Term rest = shapes.slice(1, first_axis, rank);
  require(equal(rest, rest.slice(0, 0, 1)), "the sequence's items differ in shape");
  const Term rows =
      first_axis == 0 ? shapes.size(0) : shapes.slice(1, 0, 1).reduce(Kind::Sum, {0}, false);
  Shape known(list.packed_shape.begin() + first_axis, list.packed_shape.end());
  known.insert(known.begin(), kOpen);
  // Without an item, the open sizes are 0.
  const Term none = shapes.tensor(Tensor::zeros(DType::Int64, {1, rank - first_axis}));
  const Term first = concat({rest, none}).slice(0, 0, 1).squeeze({0});
  return with_sizes({builder, list.parts[0]}, {with_known(concat({rows, first}), known)});
}

/// A loop that carries nothing, and joins the rows that `make` gives for each index.
Terms join_each(Term count, const std::function<Terms(BodyBuilder&, Term index)>& make) {
  Builder& builder = count.builder();
  const auto write = [&](BodyBuilder& body, ValueId index, const std::vector<ValueId>& /*none*/) {
    Iteration iteration{body.truth()};
    for (const Term& rows : make(body, {body, index})) iteration.rows.push_back(rows.id());
    return iteration;
  };
  Terms results;
  for (const ValueId id : add_loop(builder, count.id(), builder.truth(), {}, write)) {
    results.emplace_back(builder, id);
  }
  return results;
}

}  // namespace

List list_of(const Terms& items, DType dtype) {
  List list{Form::Items, dtype};
  for (const Term& item : items) {
    if (item.dtype() != dtype) {
      fail("expected items of type {}, found {}", to_string(dtype), to_string(item.fact()));
    }
    list.parts.push_back(item.id());
  }
  return list;
}

List list_of_rows(Term x) { return {Form::Stacked, x.dtype(), {x.id()}}; }

ListType type_of(const Builder& builder, const List& list) {
  if (list.form == Form::Packed) return {list.form, list.dtype, {list.packed_shape}};
  ListType type{list.form, list.dtype};
  for (const ValueId part : list.parts) {
    const Shape shape = builder.fact(part).shape();
    type.shapes.emplace_back(shape.begin() + (list.form == Form::Stacked ? 1 : 0), shape.end());
  }
  return type;
}

ListType common_type(const ListType& a, const ListType& b) {
  if (a.dtype != b.dtype && !a.shapes.empty() && !b.shapes.empty()) {
    fail("expected items of type {}, found {}", to_string(a.dtype), to_string(b.dtype));
  }
  if (a.form == Form::Items && b.form == Form::Items &&
      std::ranges::equal(a.shapes, b.shapes, {}, &Shape::size, &Shape::size)) {
    return a;
  }
  std::vector<Shape> shapes = a.shapes;
  shapes.insert(shapes.end(), b.shapes.begin(), b.shapes.end());
  const Shape cover = covering(shapes);
  const bool stacks = std::max(a.form, b.form) != Form::Packed &&
                      (is_fixed(cover) || std::min(a.form, b.form) == Form::Stacked);
  return {stacks ? Form::Stacked : Form::Packed, a.shapes.empty() ? b.dtype : a.dtype, {cover}};
}

bool has_type(const List& list, const ListType& type) {
  return list.form == type.form &&
         (type.form != Form::Packed || list.packed_shape == type.shapes.front());
}

List converted(Builder& builder, const List& list, const ListType& type) {
  if (has_type(list, type)) return list;
  if (list.parts.empty()) return empty_list(builder, type);
  List result{type.form, type.dtype, list.parts, type.shapes.front()};
  const Terms parts = parts_of(builder, list);
  if (list.form == Form::Stacked) {
    const Term sizes = parts[0].sizes(1, parts[0].rank());
    const Term shapes = sizes.expand(concat({parts[0].size(0), sizes.size(0)}));
    result.parts = {parts[0].reshape({-1}).id(), shapes.id()};
  } else if (list.form == Form::Items) {
    std::vector<Terms> columns(type.form == Form::Packed ? 2 : 1);
    for (const Term& item : parts) {
      const Terms rows = rows_for(item, type.form);
      for (size_t i = 0; i < rows.size(); ++i) columns[i].push_back(rows[i]);
    }
    result.parts.clear();
    for (const Terms& column : columns) result.parts.push_back(concat(column).id());
  }
  return result;
}

List captured(BodyBuilder& body, List list) {
  for (ValueId& part : list.parts) part = body.capture(part);
  return list;
}

Term length_of(Builder& builder, const List& list) {
  if (list.form != Form::Items) return Term(builder, list.parts.back()).size(0).scalar();
  return {builder, builder.constant(Tensor::scalar<int64_t>(std::ssize(list.parts)))};
}

Term item_at(Builder& builder, const List& list, Term position) {
  if (const auto place = known_place(list, position, 0)) return {builder, list.parts[*place]};
  const List dense = indexable(builder, list);
  const Terms parts = parts_of(builder, dense);
  const Term index = as_index(position);
  if (dense.form == Form::Stacked) return parts[0].gather(0, index);
  const Term shape = parts[1].gather(0, index);
  const Term begin = offsets_of(parts[1]).slice(0, 0, -1).gather(0, index.unsqueeze({0}));
  const Term elements = parts[0].slice(0, begin, begin + shape.reduce(Kind::Product, {0}));
  return with_sizes(elements, {with_known(shape, dense.packed_shape)});
}

List with_item(Builder& builder, const List& list, Term item, std::optional<Term> position) {
  // Exporters leave the type of an empty sequence at its default.
  const List one = list_of({item}, list.parts.empty() ? item.dtype() : list.dtype);
  const auto place = known_place(list, position.value_or(length_of(builder, list)), 1);
  if (place) {
    List longer{Form::Items, one.dtype, list.parts};
    longer.parts.insert(longer.parts.begin() + *place, item.id());
    return longer;
  }
  const Shape shape = item.fact().shape();
  const ListType alone{is_fixed(shape) ? Form::Stacked : Form::Packed, one.dtype, {shape}};
  ListType type = common_type(type_of(builder, list), alone);
  if (!is_fixed(type.shapes.front())) type.form = Form::Packed;
  List result = converted(builder, list, type);
  const Terms added = rows_for(item, type.form);
  if (position) {
    const Term at = checked_place(builder, result, *position, 1);
    return spliced(builder, result, at, at, added);
  }
  for (size_t i = 0; i < added.size(); ++i) {
    result.parts[i] = concat({Term(builder, result.parts[i]), added[i]}).id();
  }
  return result;
}

List without_item(Builder& builder, const List& list, Term position) {
  if (const auto place = known_place(list, position, 0)) {
    List shorter = list;
    shorter.parts.erase(shorter.parts.begin() + *place);
    return shorter;
  }
  const Term at = checked_place(builder, list, position, 0);
  return spliced(builder, indexable(builder, list), at, at + 1, {});
}

Term joined(Builder& builder, const List& list, int64_t axis, bool is_new_axis) {
  const std::vector<Shape> shapes = type_of(builder, list).shapes;
  if (shapes.empty()) fail("the sequence is empty");
  const int along = resolve_axis(axis, static_cast<int>(shapes[0].size()) + (is_new_axis ? 1 : 0));
  const Terms parts = parts_of(builder, list);
  if (list.form == Form::Items) {
    return is_new_axis ? recipes::pack(parts, along) : concat(parts, along);
  }
  if (list.form == Form::Stacked) {
    const Term moved = move_axis(parts[0], 0, along);
    return is_new_axis ? moved : merge_axes(moved, along, along + 2);
  }
  if (is_new_axis || along == 0) {
    return move_axis(packed_rows(builder, list, is_new_axis ? 0 : 1), 0, along);
  }
  const auto rows = [&](BodyBuilder& body, Term index) -> Terms {
    return {move_axis(item_at(body, captured(body, list), index), along, 0)};
  };
  return move_axis(join_each(length_of(builder, list), rows).front(), 0, along);
}

std::vector<List> collect(Term count, const std::function<Terms(BodyBuilder&, Term index)>& make) {
  std::vector<List> lists;
  const Terms parts = join_each(count, [&](BodyBuilder& body, Term index) {
    Terms all;
    for (const Term& item : make(body, index)) {
      const Shape shape = item.fact().shape();
      const Form form = is_fixed(shape) ? Form::Stacked : Form::Packed;
      const Terms rows = rows_for(item, form);
      lists.push_back({form, item.dtype(), std::vector<ValueId>(rows.size()), shape});
      all.insert(all.end(), rows.begin(), rows.end());
    }
    return all;
  });
  auto next = parts.begin();
  for (List& list : lists) {
    for (ValueId& part : list.parts) part = (next++)->id();
  }
  return lists;
}

void require(Term condition, const std::string& text) {
  condition.apply(op::Assert{{{fmt::format("node '{}': {}", condition.builder().scope(), text)}}});
}

}  // namespace octavo::onnx
