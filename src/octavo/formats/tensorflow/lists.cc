#include "octavo/formats/tensorflow/lists.h"

#include <algorithm>
#include <ranges>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/arithmetic.h"
#include "octavo/formats/common/recipes/indexing.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

using recipes::known_int;
using recipes::operand_of;
using recipes::producer;

bool is_index_type(DType dtype) { return dtype == DType::Int32 || dtype == DType::Int64; }

/// A size or an index, before the steps that leave such a number as it is.
Term stripped(Term number) {
  for (const Node* node = producer(number); node != nullptr; node = producer(number)) {
    const bool is_floored =
        is_binary(*node, BinaryKind::Max) && known_int(operand_of(number, 1)) == 0;
    if (!is_floored && !node->is<op::Cast>() && !is_reshaping(*node)) break;
    if (!is_index_type(operand_of(number, 0).dtype())) break;
    number = operand_of(number, 0);
  }
  return number;
}

Term larger(Term a, Term b) { return a.binary(BinaryKind::Max, b); }
Term count_of(Term rows) { return rows.size(0).scalar(); }
Term with_zero(Term numbers) { return concat({numbers, numbers.ints({0})}); }
/// 0 if there are none.
Term largest(Term numbers) { return with_zero(numbers).reduce(op::Reduce::Kind::Max, {0}); }

/// `x` with `sizes` in the place of its axes before `kept`.
Term reshaped(Term x, Terms sizes, int kept) {
  if (kept < x.rank()) sizes.push_back(x.sizes(kept, x.rank()));
  return with_sizes(x, sizes);
}

/// With `more` rows of zeros, a vector of one number. If that is negative, with fewer rows.
Term extended(Term rows, Term more) {
  const Term pads =
      concat({rows.ints(Shape(rows.rank(), 0)), more, rows.ints(Shape(rows.rank() - 1, 0))});
  return rows.apply(op::Pad{}, {pads, rows.like(0)});
}

/// A part without rows may have 0 for its open sizes.
Term joined(Terms parts) {
  const Term first = parts.front();
  Terms sizes;
  bool may_differ = false;
  for (int axis = 1; axis < first.rank(); ++axis) {
    Term size = first.size(axis);
    for (const Term& part : parts) {
      if (same(part.dim(axis), first.dim(axis))) continue;
      may_differ = true;
      size = larger(size, part.size(axis));
    }
    sizes.push_back(size);
  }
  for (size_t i = 0; may_differ && i < parts.size(); ++i) {
    parts[i] = reshaped(parts[i], {parts[i].size(0), concat(sizes)}, first.rank());
  }
  return concat(parts);
}

/// The writes with these numbers.
Writes chosen(const Writes& writes, Term entries) {
  const Term indices = writes.indices.gather(0, entries);
  if (!writes.lengths) return {indices, writes.rows.gather(0, entries)};
  const Term lengths = writes.lengths->gather(0, entries);
  const Term starts =
      recipes::cumsum(*writes.lengths, entries.like(0), true, false).gather(0, entries);
  const Term offsets = numbers_from(lengths.like(0), largest(lengths).scalar());
  const Term found = less(offsets, lengths.unsqueeze({1})).apply(op::NonZero{});
  const Term rows =
      starts.gather(0, found.gather(0, found.like(0))) + found.gather(0, found.like(1));
  return {indices, writes.rows.gather(0, rows), lengths};
}

/// Fails in a call in which the lengths differ.
Term as_stack(const Writes& writes) {
  if (!writes.lengths) return writes.rows;
  return reshaped(writes.rows, {writes.lengths->size(0), largest(*writes.lengths)}, 1);
}

Shape declared_sizes(Term shape) {
  if (shape.constant() != nullptr) return to_vector<int64_t>(*shape.constant());
  if (shape.fact().elements) return to_shape(*shape.fact().elements);
  return Shape(shape.dim(0).constant(), kOpen);  // NOLINT(modernize-return-braced-init-list)
}

void require_all_writes(const List& list) {
  if (list.missed == nullptr) return;
  *list.missed = true;
  unsupported("it reads a list that its loop writes");
}

}  // namespace

bool same_number(Term a, Term b) {
  if (known_int(a)) return known_int(a) == known_int(b);
  if (&a.builder() != &b.builder()) return false;
  const std::optional<Dims>& first = a.fact().elements;
  const std::optional<Dims>& second = b.fact().elements;
  return stripped(a).id() == stripped(b).id() || (first && second && same(*first, *second));
}

Term numbers_from(Term first, Term count) {
  return first.apply(op::Range{}, {known_int(first) == 0 ? count : first + count, first.like(1)});
}

Terms parts_of(const Writes& writes) {
  if (writes.lengths) return {writes.indices, writes.rows, *writes.lengths};
  return {writes.indices, writes.rows};
}

SharedWrites writes_from(std::span<const Term> parts, bool is_ragged) {
  return std::make_shared<const Writes>(
      Writes{parts[0], parts[1], is_ragged ? std::optional(parts[2]) : std::nullopt});
}

/// The number of indices, if they are 0, 1, 2 and so on.
std::optional<Term> Lists::counted_to(Term indices) const {
  if (const Tensor* constant = indices.constant()) {
    if (!std::ranges::equal(to_vector<int64_t>(*constant),
                            std::views::iota(int64_t{0}, constant->size()))) {
      return std::nullopt;
    }
    return site_.integer(constant->size());
  }
  if (recipes::made_by<op::Cast>(indices) != nullptr) indices = operand_of(indices, 0);
  if (recipes::made_by<op::Range>(indices) == nullptr || !is_index_type(indices.dtype()) ||
      known_int(operand_of(indices, 0)) != 0 || known_int(operand_of(indices, 2)) != 1) {
    return std::nullopt;
  }
  return operand_of(indices, 1);
}

bool Lists::counts_all(Term indices, const List& list) const {
  const std::optional<Term> count = counted_to(indices);
  return count &&
         (same_number(*count, list.length) || same_number(here(*count), here(list.length)));
}

bool Lists::is_whole(const List& list) const {
  return list.missed == nullptr && list.writes.size() == 1 &&
         counts_all(list.writes.front()->indices, list);
}

List Lists::emptied(List like, Term length) const {
  const std::optional<Term> shape = like.element_shape;
  if (shape && !site_.sees(*shape)) {
    like.element_shape = site_.constant(Tensor::vector(declared_sizes(*shape)));
  }
  if (like.made && !site_.sees(like.made->length)) like.made = nullptr;
  like.length = length;
  like.writes.clear();
  like.missed = nullptr;
  return like;
}

List Lists::filled(List like, Term rows) const {
  const Term count = count_of(here(rows));
  return written(emptied(std::move(like), count), numbers_from(count.like(0), count), rows, false);
}

List Lists::written(List list, Term indices, Term rows, bool grows) const {
  if (rows.dtype() != list.dtype || rows.rank() == 0 || indices.rank() != 1 ||
      differ(here(indices).dim(0), here(rows).dim(0))) {
    fail("expected an element of {} for each index; found {} for {}", to_string(list.dtype),
         to_string(rows.fact()), to_string(indices.fact()));
  }
  indices = here(indices).cast(DType::Int64);
  if (grows) {
    const Term end = counted_to(indices).value_or(
        (indices.dim(0).is(1) ? indices + 1 : largest(indices + 1)).scalar());
    list.length = larger(here(end).cast(DType::Int64), here(list.length));
  }
  list.writes.push_back(std::make_shared<const Writes>(Writes{indices, rows}));
  return list;
}

List Lists::resized(List list, Term length) const {
  require_all_writes(list);
  length = here(length);
  if (list.writes.empty()) return emptied(std::move(list), length);
  const ListForm form = form_of(list);
  if (!form.is_ragged && is_whole(list)) {
    const Term rows = stacked(list);
    return filled(std::move(list), extended(rows, length.unsqueeze({0}) - rows.size(0)));
  }
  const Writes all = all_writes(list, form);
  const Term kept = recipes::true_positions(less(all.indices, length));
  list = emptied(std::move(list), length);
  list.writes = {std::make_shared<const Writes>(chosen(all, kept))};
  return list;
}

ListForm Lists::widened_form(ListForm form, std::span<const SharedWrites> writes) const {
  for (const SharedWrites& some : writes) {
    Shape shape = some->rows.fact().shape();
    if (some->lengths) {
      shape[0] = kOpen;
    } else {
      shape.erase(shape.begin());
    }
    Shape& element = form.element ? *form.element : form.element.emplace(shape);
    if (element.size() != shape.size()) {
      unsupported("the elements of a list must have one rank; found {} and {}", to_string(element),
                  to_string(shape));
    }
    if (shape.empty()) continue;
    const bool is_open = shape[0] == kOpen || element[0] == kOpen;
    form.is_ragged |= some->lengths || (is_open ? may_join_ : shape[0] != element[0]);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != element[axis]) element[axis] = kOpen;
    }
  }
  return form;
}

ListForm Lists::form_of(const List& list, ListForm form) const {
  require_all_writes(list);
  form = widened_form(std::move(form), list.writes);
  if (!form.element && list.element_shape) {
    const Shape& element = form.element.emplace(declared_sizes(*list.element_shape));
    form.is_ragged = may_join_ && !element.empty() && element[0] == kOpen;
  }
  return form;
}

Writes Lists::in_form(const Writes& writes, bool is_ragged) const {
  const Term indices = here(writes.indices);
  const Term rows = here(writes.rows);
  if (writes.lengths) return {indices, rows, here(*writes.lengths)};
  if (!is_ragged) return {indices, rows};
  if (rows.dim(0).is(1)) return {indices, rows.squeeze({0}), rows.size(1)};
  return {indices, reshaped(rows, {rows.count(0, 2)}, 2), rows.size(1).expand(rows.size(0))};
}

Writes Lists::merged(std::span<const SharedWrites> writes, const ListForm& form,
                     DType dtype) const {
  if (!form.element) {
    unsupported("nothing shows the rank of the list's elements; give it an element_shape");
  }
  Terms indices;
  Terms rows;
  Terms lengths;
  for (const SharedWrites& some : writes) {
    const Writes part = in_form(*some, form.is_ragged);
    indices.push_back(part.indices);
    rows.push_back(part.rows);
    if (part.lengths) lengths.push_back(*part.lengths);
  }
  if (writes.empty()) {
    Shape shape = *form.element;
    if (!form.is_ragged) shape.insert(shape.begin(), 0);
    std::ranges::replace(shape, kOpen, 0);
    shape[0] = 0;
    rows = {site_.constant(Tensor::zeros(dtype, shape))};
    indices = lengths = {rows[0].ints({})};
  }
  return {concat(indices), joined(rows),
          form.is_ragged ? std::optional(concat(lengths)) : std::nullopt};
}

/// With the sizes that the list declares, which rows that no iteration wrote do not show.
Term Lists::fitted(Term rows, const List& list, bool is_ragged) const {
  const int skipped = is_ragged ? 0 : 1;
  if (!list.element_shape || !list.element_shape->dim(0).is(rows.rank() - skipped)) return rows;
  const Shape declared = declared_sizes(*list.element_shape);
  Terms sizes = {rows.size(0)};
  bool is_told = false;
  for (int axis = 1; axis < rows.rank(); ++axis) {
    const int64_t size = declared[axis - skipped];
    sizes.push_back(rows.size(axis));
    if (rows.dim(axis).is_constant() && !rows.dim(axis).is(0)) continue;
    if (size == kOpen && list.element_shape->constant() != nullptr) continue;
    const Term told = entry(here(*list.element_shape), axis - skipped);
    sizes.back() = size != kOpen ? rows.ints({size}) : larger(sizes.back(), told);
    is_told = true;
  }
  return is_told ? reshaped(rows, sizes, rows.rank()) : rows;
}

Writes Lists::all_writes(const List& list, const ListForm& form) const {
  Writes all = merged(list.writes, form, list.dtype);
  all.rows = fitted(all.rows, list, form.is_ragged);
  return all;
}

/// For each place, the number of the last write to it, or -1.
Term Lists::last_writes(const Writes& writes, const List& list) const {
  const Term none = site_.integer(-1).expand(here(list.length).unsqueeze({0}));
  return none.apply(op::ScatterElements{0, op::Combine::Max},
                    {writes.indices, writes.indices.indices(0)});
}

/// A write for each place, in order. Its `indices` mean nothing.
Writes Lists::in_order(const List& list, const ListForm& form) const {
  Writes all = all_writes(list, form);
  const Term indices = list.writes.size() == 1 ? list.writes.front()->indices : all.indices;
  if (counts_all(indices, list)) return all;
  if (!all.lengths && counted_to(indices)) {
    const Term length = here(list.length).unsqueeze({0});
    const Term missing = larger(length - all.rows.size(0), length.like(0));
    return {all.indices, reshaped(extended(all.rows, missing), {length}, 1)};
  }
  const Term entries = last_writes(all, list);
  // What -1 finds: an element of zeros, or of no rows.
  all.indices = with_zero(all.indices);
  if (all.lengths) {
    all.lengths = with_zero(*all.lengths);
  } else {
    all.rows = extended(all.rows, entries.ints({1}));
  }
  return chosen(all, entries);
}

Term Lists::stacked(const List& list, const ListForm& form) const {
  const ListForm found = form_of(list, form);
  const auto is_single = [](const SharedWrites& some) { return some->indices.dim(0).is(1); };
  if (found.is_ragged || list.writes.size() < 2 || !counts_all(list.writes[0]->indices, list) ||
      !std::ranges::all_of(list.writes | std::views::drop(1), is_single)) {
    return as_stack(in_order(list, found));
  }
  Term rows = here(list.writes[0]->rows);
  for (const SharedWrites& some : list.writes | std::views::drop(1)) {
    rows = rows.apply(op::ScatterNd{}, {here(some->indices).unsqueeze({1}), here(some->rows)});
  }
  return rows;
}

Term Lists::element(const List& list, Term index) const {
  index = here(index);
  // Elements that are written and read at constant indices may have any shapes.
  for (const SharedWrites& some : std::views::reverse(list.writes)) {
    if (!some->lengths && some->indices.dim(0).is(1) && same_number(here(some->indices), index)) {
      return here(some->rows).squeeze({0});
    }
    if (!known_int(index) || !known_int(some->indices)) break;
  }
  const ListForm form = form_of(list);
  if (!form.is_ragged) return stacked(list).gather(0, index);
  return chosen(in_order(list, form), index.unsqueeze({0})).rows;
}

Term Lists::gathered(const List& list, Term indices) const {
  if (counts_all(indices, list)) return stacked(list);
  const ListForm form = form_of(list);
  if (!form.is_ragged) return stacked(list).gather(0, here(indices));
  return as_stack(chosen(in_order(list, form), here(indices)));
}

std::pair<Term, Term> Lists::concatenated(const List& list) const {
  const ListForm form = form_of(list);
  if (form.element && form.element->empty()) fail("the elements of the list are scalars");
  const Writes all = in_form(in_order(list, form), true);
  return {all.rows, all.lengths.value_or(all.indices)};
}

}  // namespace octavo::tensorflow
