#pragma once

#include <optional>
#include <span>

#include "octavo/formats/tensorflow/importer.h"

namespace octavo::tensorflow {

/// How one of a loop's variables gets from one iteration to the next. It starts with the cheapest
/// way that may do, and takes another when a reading of the body shows that it must.
class LoopVariable {
 public:
  /// `id` is its Merge, and `first` its value in `outside` before the loop.
  LoopVariable(Importer& importer, const Site& outside, StepId id, Binding first, bool is_counter);

  const Binding& first() const { return first_; }
  bool is_counter() const { return way_ == Way::Counted; }

  // In this order, for each reading of the body. The spans are used up from their start.

  /// The tensors that it carries into the loop.
  Terms start();
  /// Its value at the start of an iteration.
  Binding enter(const Site& body, Term iteration, std::span<const Term>& carried);
  /// Takes its value at the end of one, and appends to the body's results.
  void leave(const Site& body, const Binding& next, Terms& carried, Terms& rows);
  /// Whether it has found a better way, so that the body must be read again.
  bool change_way();
  /// Whether it has found that there is none. That counts only if no variable has changed its way.
  bool give_up();
  /// Its value after the loop, which has `count` iterations if that is known.
  Binding finish(std::span<const Term>& carried, std::span<const Term>& rows,
                 std::optional<Term> count);

  /// Its value at the end of the last reading of the body, if that is unknown.
  const std::optional<Binding>& fault() const { return fault_; }

 private:
  enum class Way : uint8_t {
    Unchanged,
    Counted,    ///< It is its first value plus the iteration.
    Carried,    ///< A tensor.
    Collected,  ///< A list that is only written: the writes are the loop's rows.
    Stacked,    ///< A list whose elements are carried as one tensor.
    Logged,     ///< A list whose length and writes are carried.
    Refused,
  };
  /// Where a collected list's one write of each iteration goes, if that is plain.
  enum class Target : uint8_t { Anywhere, Iteration, End, OnePlace };

  Terms carried_parts(const Site& site, const List& list) const;
  Binding from_parts(const Site& site, std::span<const Term>& parts) const;
  void leave_tensor(const Site& body, const Binding& next, Terms& carried);
  void leave_collected(const Site& body, const List& next, Terms& carried, Terms& rows);
  void choose_list_way();
  List finish_collected(Term length, std::span<const Term>& rows, std::optional<Term> count) const;

  Importer& importer_;
  const Site& outside_;
  StepId id_;
  Binding first_;
  Way way_ = Way::Carried;
  ListForm form_;

  // Of one reading of the body.
  Binding entered_;
  std::optional<Term> iteration_;
  std::optional<Binding> fault_;
  SharedList array_;        ///< The TensorArray whose flow the variable turned out to be.
  ListForm found_form_;     ///< Of the list that the body gave, or of its writes.
  bool is_missed_ = false;  ///< See `List::missed`.
  bool keeps_length_ = false;
  Target target_ = Target::Anywhere;
};

}  // namespace octavo::tensorflow
