// TensorLists and TensorArrays, for which the graph has no type. A list is kept as its length and
// the writes that it has had, and becomes a tensor only where it is read.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "octavo/formats/tensorflow/site.h"

namespace octavo::tensorflow {

/// Elements, and the places in a list that they go to. The last to go to a place stays.
struct Writes {
  Term indices;  ///< int64 [count]
  /// [count, element...], or with `lengths` the elements joined along their first axis.
  Term rows;
  std::optional<Term> lengths;  ///< int64 [count]: each element's first size.
};
using SharedWrites = std::shared_ptr<const Writes>;

/// Its values may be in any graph that the site which holds it sees.
struct List {
  DType dtype;
  Term length;  ///< An int64 scalar.
  /// As declared: a vector with -1 for an open size.
  std::optional<Term> element_shape;
  bool grows = false;  ///< Whether it is a TensorArray that a write past its end makes longer.
  std::vector<SharedWrites> writes;
  /// In a loop that is taken to only write the list, earlier iterations' writes are left out.
  /// Whatever needs them sets this flag, and throws UnsupportedError.
  bool* missed = nullptr;
  /// Of a TensorArray, the list as it was made. The flow of the older ops starts as a mere number.
  std::shared_ptr<const List> made;
};
using SharedList = std::shared_ptr<const List>;

inline SharedList shared(List list) { return std::make_shared<const List>(std::move(list)); }

/// How the elements of a list are held in one tensor.
struct ListForm {
  std::optional<Shape> element;  ///< Null while nothing has shown its rank.
  bool is_ragged = false;        ///< See `Writes::lengths`.
  bool operator==(const ListForm&) const = default;
};

/// Whether two sizes or indices are plainly equal in every call.
bool same_number(Term a, Term b);
/// `count` numbers from `first` on.
Term numbers_from(Term first, Term count);

/// Adds the nodes that work on lists. It takes values that the site sees, and gives its own.
class Lists {
 public:
  /// With `may_join`, the model concatenates some list, so open first sizes may differ.
  Lists(const Site& site, bool may_join) : site_(site), may_join_(may_join) {}

  const Site& site() const { return site_; }

  /// `like`, with just these rows as its elements.
  List filled(List like, Term rows) const;
  List written(List list, Term indices, Term rows, bool grows) const;
  List resized(List list, Term length) const;

  Term stacked(const List& list, const ListForm& form = {}) const;
  Term element(const List& list, Term index) const;
  Term gathered(const List& list, Term indices) const;
  /// The elements joined along their first axis, and the size of each along it.
  std::pair<Term, Term> concatenated(const List& list) const;

  /// `form`, made to suit these writes too.
  ListForm widened_form(ListForm form, std::span<const SharedWrites> writes) const;
  /// The same for all of a list. It goes by the declared shape if there is nothing else.
  ListForm form_of(const List& list, ListForm form = {}) const;
  /// Whether the list has one write for each of its places, in order.
  bool is_whole(const List& list) const;
  /// The writes as one. `form` must suit them, and have an element.
  Writes merged(std::span<const SharedWrites> writes, const ListForm& form, DType dtype) const;
  /// `like`, with no values but those that the site sees, and no writes.
  List emptied(List like, Term length) const;

 private:
  Term here(Term value) const { return site_.here(value); }
  std::optional<Term> counted_to(Term indices) const;
  bool counts_all(Term indices, const List& list) const;
  Writes in_form(const Writes& writes, bool is_ragged) const;
  Writes all_writes(const List& list, const ListForm& form) const;
  Term fitted(Term rows, const List& list, bool is_ragged) const;
  Term last_writes(const Writes& writes, const List& list) const;
  Writes in_order(const List& list, const ListForm& form) const;

  const Site& site_;
  bool may_join_;
};

/// The tensors of some writes, for the ports of a body, and the writes again from such.
Terms parts_of(const Writes& writes);
SharedWrites writes_from(std::span<const Term> parts, bool is_ragged);

}  // namespace octavo::tensorflow
