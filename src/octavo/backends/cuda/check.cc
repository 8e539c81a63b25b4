#include "octavo/backends/cuda/check.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "octavo/backends/cpu/compile.h"
#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/runtime/context.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

/// The nodes between some values and a node, as a graph of their own.
class Excerpt {
 public:
  Excerpt(const Graph& source, const Node& root, std::span<const ValueId> values,
          std::span<const Tensor> tensors)
      : source_(source) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (copies_.contains(values[i]) || source.constant(values[i]) != nullptr) continue;
      copies_[values[i]] =
          graph.add_input(std::to_string(i), tensors[i].dtype(), tensors[i].shape());
      inputs.push_back(tensors[i]);
    }
    for (const ValueId output : root.outputs)
      graph.add_output(std::to_string(output), copy(output));
  }

  Graph graph;
  std::vector<Tensor> inputs;

 private:
  ValueId copy(ValueId value) {
    if (copies_.contains(value)) return copies_[value];
    if (const Tensor* constant = source_.constant(value)) {
      return copies_[value] = graph.add_constant(*constant);
    }
    const Node* node = source_.producer(value);
    if (node == nullptr) internal_error("a step on the GPU does not list all that it reads");
    std::vector<ValueId> operands(node->inputs.size());
    std::ranges::transform(node->inputs, operands.begin(), [&](ValueId id) { return copy(id); });
    const Node& added = graph.add_node(node->op, operands, node->name);
    for (size_t i = 0; i < added.outputs.size(); ++i) copies_[node->outputs[i]] = added.outputs[i];
    return copies_[value];
  }

  const Graph& source_;
  std::map<ValueId, ValueId> copies_;
};

struct Mismatches {
  int64_t count = 0;
  int64_t first = 0;
  double found = 0;
  double expected = 0;
};

/// The elements from `first` on, as many as are compared at a time.
std::vector<double> piece_of(const Tensor& tensor, int64_t first, int64_t most) {
  return to_vector<double>(Tensor::borrow(tensor.dtype(), {std::min(most, tensor.size() - first)},
                                          tensor.data() + (first * size_of(tensor.dtype()))));
}

/// Sums that cancel are off by a share of their terms, not of their result. So a float may be off
/// by a share of the largest one near it, or by a little if all are near zero.
double slack_for(std::span<const double> expected, DType dtype, Agreement agreement) {
  if (agreement == Agreement::Exact || dtype == DType::Bool) return 0;
  if (!is_float(dtype)) return 1;
  double largest = 0.01;
  for (const double value : expected) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest * (agreement == Agreement::CloseInHalf || is_half(dtype) ? 1e-2 : 1e-3);
}

Mismatches compare(const Tensor& found, const Tensor& expected, Agreement agreement,
                   ThreadPool& pool) {
  constexpr int64_t kPiece = 1 << 18;
  std::vector<Mismatches> pieces(ceil_div(found.size(), kPiece));
  pool.parallel_for(std::ssize(pieces), [&](int64_t piece, int /*worker*/) {
    const int64_t first = piece * kPiece;
    const size_t offset = first * size_of(found.dtype());
    const size_t bytes = std::min(kPiece * size_of(found.dtype()), found.byte_size() - offset);
    if (std::memcmp(found.data() + offset, expected.data() + offset, bytes) == 0) return;
    const std::vector<double> ours = piece_of(found, first, kPiece);
    const std::vector<double> theirs = piece_of(expected, first, kPiece);
    const double slack = slack_for(theirs, found.dtype(), agreement);
    const size_t width = size_of(found.dtype());
    for (int64_t i = 0; i < std::ssize(ours); ++i) {
      // By their bytes, since a double does not hold every int64.
      const size_t at = offset + (i * width);
      const bool equal = is_float(found.dtype())
                             ? ours[i] == theirs[i]
                             : std::memcmp(found.data() + at, expected.data() + at, width) == 0;
      // What follows from an overflow depends on the order of the arithmetic.
      const bool alike = agreement == Agreement::Exact
                             ? equal || (std::isnan(ours[i]) && std::isnan(theirs[i]))
                             : !std::isfinite(theirs[i]) || std::abs(ours[i] - theirs[i]) <= slack;
      if (!alike && pieces[piece].count++ == 0) pieces[piece] = {1, first + i, ours[i], theirs[i]};
    }
  });
  Mismatches all;
  for (const Mismatches& piece : pieces) {
    const int64_t count = all.count + piece.count;
    if (all.count == 0) all = piece;
    all.count = count;
  }
  return all;
}

class CpuCheck : public StepCheck {
 public:
  CpuCheck(std::shared_ptr<const Graph> graph, const Node& root, const GpuStep& step)
      : graph_(std::move(graph)),
        root_(root),
        inputs_(step.step.inputs),
        kernel_name_(step.step.kernel_name),
        agreement_(step.agreement) {}

  bool has_passed(const std::string& tactic) override {
    const std::scoped_lock lock(mutex_);
    return passed_.contains(tactic);
  }

  void verify(const std::string& tactic, std::span<const Tensor> inputs,
              std::span<const Tensor> outputs, ThreadPool& pool) override {
    const Excerpt excerpt(*graph_, root_, inputs_, inputs);
    const Plan plan = cpu::compile(excerpt.graph);
    const std::vector<Tensor> expected = Context(plan, pool).run(excerpt.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Mismatches wrong = compare(outputs[i], expected[i], agreement_, pool);
      if (wrong.count <= (agreement_ == Agreement::Mostly ? 1 + (outputs[i].size() / 100) : 0))
        continue;
      throw Error(fmt::format(
          "the GPU's kernel '{}{}' differs from the CPU in {} of {} elements: element {} is {}, "
          "not {}. That is a fault in Octavo, the driver or the GPU; use the device 'cpu'",
          kernel_name_, tactic.empty() ? "" : ", " + tactic, wrong.count, outputs[i].size(),
          wrong.first, wrong.found, wrong.expected));
    }
    const std::scoped_lock lock(mutex_);
    passed_.insert(tactic);
  }

 private:
  std::shared_ptr<const Graph> graph_;
  const Node& root_;
  std::vector<ValueId> inputs_;
  std::string kernel_name_;
  Agreement agreement_;
  std::mutex mutex_;
  std::set<std::string> passed_;
};

}  // namespace

std::shared_ptr<StepCheck> make_check(std::shared_ptr<const Graph> graph, const Node& root,
                                      const GpuStep& step) {
  return std::make_shared<CpuCheck>(std::move(graph), root, step);
}

}  // namespace octavo::cuda
