#include "passes/net.h"

#include "octavo/ir/text.h"
#include "octavo/reference/reference.h"

namespace octavo::testing {

const Fact& Term::fact() const { return net->fact(id); }

Term Term::then(const Op& op, const std::vector<Term>& others) const {
  std::vector<ValueId> inputs = {id};
  for (const Term& other : others) inputs.push_back(other.id);
  return {net, net->add(op, inputs)};
}

Term Term::then(UnaryKind kind, float alpha, float beta) const {
  return then(op::Unary::of(kind, alpha, beta));
}

Term Term::then(BinaryKind kind, Term other) const { return then(op::Binary{kind}, {other}); }

Term Term::then(BinaryKind kind, double number) const {
  return then(kind, net->number(number, fact().dtype));
}

Term Term::named(const std::string& name) const {
  net->graph().rename(id, name);
  return *this;
}

Term Term::shown() const {
  net->graph().add_output("output" + std::to_string(net->graph().outputs().size()), id);
  return *this;
}

Term Term::reshape(const Shape& target) const { return {net, net->reshape(id, target)}; }

Term Term::transpose(const std::vector<int>& permutation) const {
  return then(op::Transpose{permutation});
}

Term Term::slice(int axis, int64_t start, int64_t end, int64_t step) const {
  return then(op::Slice{{axis}}, {net->sizes({start}), net->sizes({end}), net->sizes({step})});
}

Term Term::pad(const Shape& pads, double value, op::Pad::Mode mode) const {
  return then(op::Pad{mode}, {net->sizes(pads), net->number(value, fact().dtype)});
}

Term Term::pick(int axis, int64_t index) const {
  return then(op::Gather{axis}, {net->term(Tensor::scalar(index))});
}

Term Term::size(int axis) const { return then(op::ShapeOf{}).slice(0, axis, axis + 1); }

Term Term::mean(const std::vector<int>& axes, bool keep_dims) const {
  return then(op::Reduce{op::Reduce::Kind::Mean, axes, keep_dims});
}

Term Term::conv(int64_t channels, int64_t window, Layout layout) const {
  const Shape shape = fact().shape();
  const Shape size(shape.size() - 2, window);
  Shape weights = {channels, layout == Layout::ChannelsFirst ? shape[1] : shape.back()};
  weights.insert(weights.end(), size.begin(), size.end());
  return then(op::Conv{Window::dense(size), 1, layout}, {net->weights(weights)});
}

Term Term::max_pool(int64_t window) const {
  return then(op::Pool{op::Pool::Kind::Max, Window::dense({window, window})});
}

Term Term::dense(int64_t columns) const {
  return then(op::MatMul{}, {net->weights({fact().shape().back(), columns})});
}

Term Term::quantize(Affine affine, DType dtype) const {
  return then(op::Quantize{{dtype, {affine}}});
}

Term Term::dequantize(Affine affine) const {
  return then(op::Dequantize{{fact().dtype, {affine}}});
}

Term Term::rounded(Affine affine, DType dtype) const {
  return quantize(affine, dtype).dequantize(affine);
}

Term concat(int axis, const std::vector<Term>& parts) {
  return parts[0].then(op::Concat{axis}, {parts.begin() + 1, parts.end()});
}

Term Net::input(const Shape& shape, DType dtype) {
  Shape declared;
  Shape actual;
  for (const int64_t size : shape) {
    declared.push_back(size < 0 ? kOpen : size);
    actual.push_back(std::abs(size));
  }
  const double bound = is_float(dtype) ? 4 : 127;
  sample_.push_back(
      random_tensor(random, actual, dtype, dtype == DType::UInt8 ? 0 : -bound, bound));
  return {this, graph().add_input("input" + std::to_string(sample_.size() - 1), dtype, declared)};
}

Term Net::weights(const Shape& shape) {
  Tensor tensor = random_tensor(random, shape, DType::Float32, 0.2, 0.8);
  for (float& value : tensor.values<float>()) value = pick(random, 0, 1) == 0 ? value : -value;
  return term(tensor);
}

Term Net::quantized_weights(const Shape& shape, int axis) {
  op::Dequantize dequantize{{DType::Int8, {}, axis}};
  for (int64_t i = 0; i < shape[axis]; ++i) {
    dequantize.channels.push_back({0.002F * static_cast<float>(i + 1), 0});
  }
  return term(random_tensor(random, shape, DType::Int8, -127, 127)).then(dequantize);
}

Graph Net::finish(Term last) {
  last.shown();
  return graph().pruned();
}

void Net::expect_same_results(const Graph& before, const Graph& after, double tolerance) const {
  const std::vector<Tensor> expected = reference::run(before, sample_);
  const std::vector<Tensor> actual = reference::run(after, sample_);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(all_close(actual[i], expected[i], tolerance, tolerance))
        << "output " << i << "\n"
        << to_text(before) << to_text(after);
  }
}

std::string ops_of(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes()) text += (text.empty() ? "" : " ") + op_name(node.op);
  return text;
}

void check_cases(const std::function<Graph(const Graph&)>& pass, double tolerance,
                 const std::vector<Case>& cases) {
  for (const Case& test : cases) {
    SCOPED_TRACE(test.name);
    Net net;
    const Graph before = net.finish(test.build(net));
    const Graph after = pass(before);
    EXPECT_EQ(ops_of(after), test.ops == kUnchanged ? ops_of(before) : test.ops);
    net.expect_same_results(before, after, tolerance);
  }
}

}  // namespace octavo::testing
