#include "octavo/formats/common/recipes/products.h"

#include <algorithm>
#include <cctype>
#include <span>

#include "octavo/base/error.h"
#include "octavo/formats/common/axes.h"
#include "octavo/passes/query.h"

namespace octavo::recipes {
namespace {

/// An operand of Einsum, with a letter for each axis. The axes of "..." have control characters.
struct Labelled {
  Term term;
  std::string labels;
};

constexpr std::string_view kEllipsis = "...";
constexpr int kMaxEllipsis = 31;

bool contains(std::string_view labels, char label) {
  return labels.find(label) != std::string_view::npos;
}

/// Those of `labels` that are in `others`, or those that are not.
std::string filter(std::string labels, std::string_view others, bool in_others) {
  std::erase_if(labels, [&](char label) { return contains(others, label) != in_others; });
  return labels;
}

/// `text` with labels for `count` axes, aligned at the right, in place of its ellipsis.
std::string expand_ellipsis(std::string text, int count) {
  const size_t position = text.find(kEllipsis);
  std::string labels;
  for (int i = std::min(count, kMaxEllipsis); i > 0; --i) labels += static_cast<char>(i);
  if (position != std::string::npos) text.replace(position, kEllipsis.size(), labels);
  return text;
}

Labelled label(Term x, const std::string& text) {
  const int named = static_cast<int>(text.size()) - static_cast<int>(kEllipsis.size());
  const std::string labels = expand_ellipsis(text, x.rank() - named);
  if (std::ssize(labels) != x.rank())
    fail("'{}' does not fit {}", text, to_string(x.fact().shape()));
  for (const char letter : labels) {
    if (std::ranges::count(labels, letter) > 1) unsupported("diagonals are not supported");
  }
  return {x, labels};
}

/// `x` with its axes in the order of `labels`, summed over all others.
Term arrange(const Labelled& x, const std::string& labels) {
  std::vector<int> summed = axis_range(0, x.term.rank());
  std::erase_if(summed, [&](int axis) { return contains(labels, x.labels[axis]); });
  const std::string left = filter(x.labels, labels, true);
  std::vector<int> permutation;
  for (const char letter : labels) {
    if (!contains(left, letter)) fail("the result has an axis that no operand has");
    permutation.push_back(static_cast<int>(left.find(letter)));
  }
  return x.term.reduce(op::Reduce::Kind::Sum, summed, false).transpose(permutation);
}

/// The product of two operands, summed over the labels that are not `needed` later.
Labelled contract(const Labelled& a, const Labelled& b, const std::string& needed) {
  const std::string shared = filter(a.labels, b.labels, true);
  const std::string batch = filter(shared, needed, true);
  const std::string inner = filter(shared, needed, false);
  const std::string rows = filter(filter(a.labels, shared, false), needed, true);
  const std::string columns = filter(filter(b.labels, shared, false), needed, true);
  // Where the result wants the columns first, exchanging the operands saves transposing it.
  if (!rows.empty() && !columns.empty() && needed.find(columns[0]) < needed.find(rows[0]) &&
      !is_stored(b.term.builder().graph(), b.term.id())) {
    return contract(b, a, needed);
  }
  const Term left = arrange(a, batch + rows + inner);
  const Term right = arrange(b, batch + inner + columns);
  const auto first = static_cast<int>(batch.size());
  const int rows_end = first + static_cast<int>(rows.size());
  const int inner_end = first + static_cast<int>(inner.size());
  const auto as_matrices = [&](Term x, int split) {
    return merge_axes(merge_axes(x, split, x.rank()), first, split);
  };
  // One matrix multiplies rows along any number of axes.
  const bool rows_stay = batch.empty() && !rows.empty();
  Term product =
      multiply(rows_stay ? merge_axes(left, rows_end, left.rank()) : as_matrices(left, rows_end),
               as_matrices(right, inner_end));
  if ((rows.size() != 1 && !rows_stay) || columns.size() != 1) {
    product = with_sizes(product, {product.sizes(0, first), left.sizes(first, rows_end),
                                   right.sizes(inner_end, right.rank())});
  }
  return {product, batch + rows + columns};
}

/// The result's labels: as written, or else the ellipsis and then the letters that occur once.
std::string result_labels(const std::string& equation, std::string all) {
  std::ranges::sort(all);
  int ellipsis_rank = 0;
  std::string implied(kEllipsis);
  for (const char letter : all) {
    if (letter <= kMaxEllipsis) {
      ellipsis_rank = static_cast<unsigned char>(letter);
    } else if (std::ranges::count(all, letter) == 1) {
      implied += letter;
    }
  }
  const size_t arrow = equation.find("->");
  return expand_ellipsis(arrow == std::string::npos ? implied : equation.substr(arrow + 2),
                         ellipsis_rank);
}

}  // namespace

Term multiply(Term a, Term b, op::MatMul op, std::optional<Term> bias) {
  Terms operands = {b.rank() == 1 ? b.unsqueeze({1}) : b};
  if (bias) operands.push_back(*bias);
  const Term product = (a.rank() == 1 ? a.unsqueeze({0}) : a).apply(op, operands);
  std::vector<int> added;
  if (a.rank() == 1) added.push_back(product.rank() - 2);
  if (b.rank() == 1) added.push_back(product.rank() - 1);
  return product.squeeze(added);
}

Term batch_matmul(Term a, Term b, bool transpose_a, bool transpose_b) {
  return (transpose_a ? a.swap_last_axes() : a).apply(op::MatMul{transpose_b}, {b});
}

Term einsum(std::string equation, const Terms& inputs) {
  std::erase(equation, ' ');
  std::string rest = equation.substr(0, equation.find("->")) + ',';
  const auto is_allowed = [](unsigned char c) { return std::isalpha(c) || c == '.' || c == ','; };
  if (!std::ranges::all_of(rest, is_allowed) ||
      std::ranges::count(rest, ',') != std::ssize(inputs)) {
    fail("the equation '{}' does not fit its {} inputs", equation, std::ssize(inputs));
  }
  std::vector<Labelled> operands;
  std::string later;
  for (const Term& input : inputs) {
    operands.push_back(label(input, rest.substr(0, rest.find(','))));
    rest.erase(0, rest.find(',') + 1);
    later += operands.back().labels;
  }
  const std::string result = result_labels(equation, later);
  Labelled total = operands.front();
  later.erase(0, total.labels.size());
  for (const Labelled& operand : std::span(operands).subspan(1)) {
    later.erase(0, operand.labels.size());
    total = contract(total, operand, result + later);
  }
  return arrange(total, result);
}

}  // namespace octavo::recipes
