// Small graphs for the tests of passes, written as formulas.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "octavo/passes/builder.h"
#include "support/tensors.h"

namespace octavo::testing {

class Net;

/// A value of a Net.
struct Term {
  Net* net = nullptr;
  ValueId id = 0;

  const Fact& fact() const;
  /// Applies `op` to this and the `others`.
  Term then(const Op& op, const std::vector<Term>& others = {}) const;
  Term then(UnaryKind kind, float alpha = 0, float beta = 0) const;
  Term then(BinaryKind kind, Term other) const;
  Term then(BinaryKind kind, double number) const;

  Term named(const std::string& name) const;
  /// Also makes the value an output.
  Term shown() const;

  Term relu() const { return then(op::Unary::relu()); }
  Term reshape(const Shape& target) const;
  Term transpose(const std::vector<int>& permutation) const;
  Term slice(int axis, int64_t start, int64_t end, int64_t step = 1) const;
  Term pad(const Shape& pads, double value = 0, op::Pad::Mode mode = {}) const;
  /// With a scalar index.
  Term pick(int axis, int64_t index) const;
  /// The size of an axis, as a vector of one.
  Term size(int axis) const;
  Term mean(const std::vector<int>& axes, bool keep_dims = true) const;
  /// With random weights, no bias and no padding.
  Term conv(int64_t channels, int64_t window = 1, Layout layout = Layout::ChannelsFirst) const;
  Term max_pool(int64_t window = 2) const;
  /// Times a random matrix.
  Term dense(int64_t columns) const;
  Term quantize(Affine affine, DType dtype = DType::UInt8) const;
  Term dequantize(Affine affine) const;
  Term rounded(Affine affine, DType dtype = DType::UInt8) const;
};

inline Term operator+(Term a, auto b) { return a.then(BinaryKind::Add, b); }
inline Term operator-(Term a, auto b) { return a.then(BinaryKind::Sub, b); }
inline Term operator*(Term a, auto b) { return a.then(BinaryKind::Mul, b); }
inline Term operator/(Term a, auto b) { return a.then(BinaryKind::Div, b); }
Term concat(int axis, const std::vector<Term>& parts);

/// A graph under construction, with random inputs to run it on.
class Net : public Builder {
 public:
  explicit Net(unsigned seed = 1) : random(seed) {}

  /// A negative size is open, and has its magnitude in the sample.
  Term input(const Shape& shape, DType dtype = DType::Float32);
  /// A random constant, well away from 0 and 1.
  Term weights(const Shape& shape);
  /// Dequantize of a random int8 constant, with a scale for each index along `axis`.
  Term quantized_weights(const Shape& shape, int axis);
  Term number(double value, DType dtype = DType::Float32) { return {this, scalar(value, dtype)}; }
  Term sizes(const Shape& values) { return {this, ints(values)}; }
  Term term(const Tensor& tensor) { return {this, constant(tensor)}; }

  /// The graph with `last` as one more output.
  Graph finish(Term last);
  /// Expects both graphs to give the same results for the sample, to within `tolerance`.
  void expect_same_results(const Graph& before, const Graph& after, double tolerance) const;

  Random random;

 private:
  std::vector<Tensor> sample_;
};

/// The names of the graph's ops, in order, separated by spaces.
std::string ops_of(const Graph& graph);

inline constexpr auto kUnchanged = "unchanged";

struct Case {
  std::string name;
  /// As from `ops_of`, or kUnchanged.
  std::string ops;
  std::function<Term(Net&)> build;
};

/// Expects `pass` to leave each case's ops, and to keep its results.
void check_cases(const std::function<Graph(const Graph&)>& pass, double tolerance,
                 const std::vector<Case>& cases);

}  // namespace octavo::testing
