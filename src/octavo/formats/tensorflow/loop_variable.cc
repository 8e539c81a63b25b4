#include "octavo/formats/tensorflow/loop_variable.h"

#include <algorithm>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/operands.h"

namespace octavo::tensorflow {
namespace {

using recipes::known_int;

std::span<const Term> take(std::span<const Term>& terms, size_t count) {
  return std::exchange(terms, terms.subspan(count)).first(count);
}

size_t part_count(const ListForm& form) {
  if (!form.element) return 0;
  return form.is_ragged ? 3 : 2;
}

bool has_open_size(std::span<const int64_t> shape) { return std::ranges::count(shape, kOpen) > 0; }

Binding bound(List list) { return {.list = shared(std::move(list))}; }

}  // namespace

LoopVariable::LoopVariable(Importer& importer, const Site& outside, StepId id, Binding first,
                           bool is_counter)
    : importer_(importer), outside_(outside), id_(id), first_(std::move(first)) {
  if (importer.graph().is_unchanged(id) || first_.is_handle || first_.is({})) {
    way_ = Way::Unchanged;
    return;
  }
  first_ = importer.loaded(first_);
  if (!first_.is_known) {
    way_ = Way::Refused;
  } else if (first_.list) {
    way_ = Way::Collected;
  } else if (const Term value = first_.term();
             is_counter && value.rank() == 0 &&
             (value.dtype() == DType::Int32 || value.dtype() == DType::Int64)) {
    way_ = Way::Counted;
  }
}

Terms LoopVariable::carried_parts(const Site& site, const List& list) const {
  const Lists lists = importer_.lists(site);
  if (way_ == Way::Stacked) return {lists.stacked(list, form_)};
  Terms parts = {site.here(list.length)};
  if (form_.element) {
    std::ranges::copy(parts_of(lists.merged(list.writes, form_, list.dtype)),
                      std::back_inserter(parts));
  }
  return parts;
}

Binding LoopVariable::from_parts(const Site& site, std::span<const Term>& parts) const {
  const Lists lists = importer_.lists(site);
  const Term first = take(parts, 1)[0];
  if (way_ == Way::Stacked) return bound(lists.filled(*first_.list, first));
  List list = lists.emptied(*first_.list, first);
  if (form_.element) list.writes = {writes_from(take(parts, part_count(form_)), form_.is_ragged)};
  return bound(std::move(list));
}

Terms LoopVariable::start() {
  if (way_ == Way::Unchanged || way_ == Way::Refused) return {};
  if (!first_.list) return {outside_.here(first_.term())};
  if (way_ == Way::Collected) return {outside_.here(first_.list->length)};
  try {
    form_ = importer_.lists(outside_).form_of(*first_.list, form_);
    choose_list_way();
    return carried_parts(outside_, *first_.list);
  } catch (const Error& error) {
    first_ = importer_.refusal({id_}, {}, error.what());
    way_ = Way::Refused;
    return {};
  }
}

/// One tensor holds the list if the places that are not yet written have a shape.
void LoopVariable::choose_list_way() {
  const bool is_dense =
      form_.element && !form_.is_ragged &&
      (!has_open_size(*form_.element) || importer_.lists(outside_).is_whole(*first_.list));
  way_ = is_dense ? Way::Stacked : Way::Logged;
}

Binding LoopVariable::enter(const Site& body, Term iteration, std::span<const Term>& carried) {
  iteration_ = iteration;
  fault_.reset();
  array_ = nullptr;
  is_missed_ = false;
  found_form_ = form_;
  switch (way_) {
    case Way::Unchanged:
    case Way::Refused: return entered_ = first_;
    case Way::Carried: return entered_ = {take(carried, 1)[0]};
    case Way::Counted: {
      const Term steps = iteration.cast(take(carried, 1)[0].dtype());
      const Term first = body.here(first_.term());
      return entered_ = {known_int(first) == 0 ? steps : steps + first};
    }
    case Way::Collected: {
      List list = importer_.lists(body).emptied(*first_.list, take(carried, 1)[0]);
      list.missed = &is_missed_;
      return entered_ = bound(std::move(list));
    }
    case Way::Stacked:
    case Way::Logged: break;
  }
  return entered_ = from_parts(body, carried);
}

void LoopVariable::leave(const Site& body, const Binding& next, Terms& carried, Terms& rows) {
  if (way_ == Way::Unchanged && (next.is(first_) || importer_.graph().is_unchanged(id_))) return;
  const Binding found = importer_.loaded(next);
  if (!found.is_known || way_ == Way::Refused) {
    fault_ = importer_.refusal({id_}, {first_, found}, "");
    return;
  }
  try {
    if (way_ == Way::Unchanged) unsupported("a loop cannot change which variable it reads");
    if (!first_.list) return leave_tensor(body, found, carried);
    if (!found.list) unsupported("it starts as a list, and becomes a tensor");
    if (way_ == Way::Collected) return leave_collected(body, *found.list, carried, rows);
    found_form_ = importer_.lists(body).form_of(*found.list, form_);
    if (found_form_ != form_) return;
    std::ranges::copy(carried_parts(body, *found.list), std::back_inserter(carried));
  } catch (const Error& error) {
    fault_ = importer_.refusal({id_}, {}, error.what());
  }
}

void LoopVariable::leave_tensor(const Site& body, const Binding& next, Terms& carried) {
  if (next.list && next.list->made && outside_.sees(next.list->made->length)) {
    array_ = next.list->made;
    return;
  }
  const Term first = first_.term();
  const Term value = body.here(next.term());
  if (value.dtype() != first.dtype() || value.rank() != first.rank()) {
    unsupported("it must keep its type and rank from one iteration to the next; found {}, then {}",
                to_string(first.fact()), to_string(value.fact()));
  }
  carried.push_back(value);
}

void LoopVariable::leave_collected(const Site& body, const List& next, Terms& carried,
                                   Terms& rows) {
  if (next.missed != &is_missed_) {
    is_missed_ = true;
    return;
  }
  const Lists lists = importer_.lists(body);
  const Term length = entered_.list->length;
  const Term next_length = body.here(next.length);
  carried.push_back(next_length);
  keeps_length_ = next_length.id() == length.id();
  found_form_ = lists.widened_form({}, next.writes);
  if (!found_form_.element) return;
  const Writes writes = lists.merged(next.writes, found_form_, next.dtype);
  // An iteration without rows would not know the open sizes of the others'.
  const Shape shape = writes.rows.fact().shape();
  is_missed_ |= !writes.indices.dim(0).is_constant() && has_open_size(std::span(shape).subspan(1));
  std::ranges::copy(parts_of(writes), std::back_inserter(rows));

  target_ = Target::Anywhere;
  if (!writes.indices.dim(0).is(1)) return;
  const auto* growth = recipes::made_by<op::Binary>(next_length);
  const bool is_pushed = growth != nullptr && growth->kind == BinaryKind::Add;
  if (same_number(writes.indices, iteration_.value_or(length))) {
    target_ = Target::Iteration;
  } else if (same_number(writes.indices, length) && is_pushed) {
    target_ = Target::End;
  } else if (known_int(writes.indices) && !found_form_.is_ragged) {
    target_ = Target::OnePlace;
  }
}

bool LoopVariable::change_way() {
  if (array_) {
    first_ = {.list = std::exchange(array_, nullptr)};
    way_ = Way::Collected;
    return true;
  }
  const bool is_carried_list = way_ == Way::Stacked || way_ == Way::Logged;
  if (way_ == Way::Collected ? !is_missed_ : !is_carried_list || found_form_ == form_) return false;
  form_ = found_form_;
  way_ = Way::Logged;
  return true;
}

bool LoopVariable::give_up() {
  if (!fault_ || way_ == Way::Refused) return false;
  first_ = *fault_;
  way_ = Way::Refused;
  return true;
}

Binding LoopVariable::finish(std::span<const Term>& carried, std::span<const Term>& rows,
                             std::optional<Term> count) {
  switch (way_) {
    case Way::Unchanged: return first_;
    case Way::Refused: return fault_.value_or(first_);
    case Way::Carried: return {take(carried, 1)[0]};
    case Way::Counted: {
      const Term last = take(carried, 1)[0];
      return {count ? outside_.here(first_.term()) + count->cast(last.dtype()) : last};
    }
    case Way::Collected: return bound(finish_collected(take(carried, 1)[0], rows, count));
    case Way::Stacked:
    case Way::Logged: break;
  }
  return from_parts(outside_, carried);
}

/// Where the indices follow from the count, the loop's own are left unread, and so is its length.
List LoopVariable::finish_collected(Term length, std::span<const Term>& rows,
                                    std::optional<Term> count) const {
  List list = *first_.list;
  if (!found_form_.element) return list;
  Writes writes = *writes_from(take(rows, part_count(found_form_)), found_form_.is_ragged);
  const Term first_length = outside_.here(list.length);
  const Term written = count.value_or(writes.lengths.value_or(writes.rows).size(0).scalar());
  const bool was_empty = known_int(first_length) == 0;
  if (target_ == Target::Iteration) {
    writes.indices = numbers_from(written.like(0), written);
    length = was_empty ? written : written.binary(BinaryKind::Max, first_length);
  } else if (target_ == Target::End) {
    writes.indices = numbers_from(first_length, written);
    length = was_empty ? written : written + first_length;
  } else if (target_ == Target::OnePlace) {
    writes = {writes.indices.slice(0, -1, INT64_MAX), writes.rows.slice(0, -1, INT64_MAX)};
  }
  if (!keeps_length_) list.length = length;
  list.writes.push_back(std::make_shared<const Writes>(writes));
  return list;
}

}  // namespace octavo::tensorflow
