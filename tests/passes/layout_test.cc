#include "octavo/passes/passes.h"
#include "passes/net.h"

namespace octavo::testing {
namespace {

Graph to_channels_last(const Graph& graph) { return convert_layout(graph, Layout::ChannelsLast); }
void check(const std::vector<Case>& cases) { check_cases(to_channels_last, 1e-5, cases); }

Term stem(Net& n, const Shape& shape = {-2, 3, -4, -5}) { return n.input(shape).conv(6); }

/// Checks ops that stand between two convolutions, where no transpose must be left.
void check_between_layers(const std::vector<std::pair<std::string, Term (*)(Term)>>& rows) {
  for (const auto& row : rows) {
    check({{row.first, "Transpose Conv " + row.first + " Conv Transpose",
            [&](Net& n) { return row.second(stem(n)).conv(2); }}});
  }
}

TEST(ConvertLayout, CarriesTheLayoutThroughOps) {
  check_between_layers({
      {"Relu Conv Add", [](Term x) { return x + x.relu().conv(6); }},
      {"Prelu", [](Term x) { return x.then(BinaryKind::Prelu, x.net->weights({6, 1, 1})); }},
      {"Dequantize Mul", [](Term x) { return x * x.net->quantized_weights({6, 1, 1}, 0); }},
      {"Less Select",
       [](Term x) {
         return x.then(BinaryKind::Less, 0).then(op::Select{}, {x, x.net->weights({6, 1, 1})});
       }},
      {"Quantize Dequantize",
       [](Term x) {
         Quantization channels{DType::Int16, {}, 1};
         for (int i = 0; i < 6; ++i) channels.channels.push_back({0.5F, i});
         return x.then(op::Quantize{channels}).then(op::Dequantize{channels});
       }},
      {"Slice Concat", [](Term x) { return concat(1, {x, x.slice(1, 1, 6, 2)}); }},
      {"Pad", [](Term x) { return x.pad({0, 1, 2, 3, 0, 0, 1, 2}, 0.5); }},
      {"Tile", [](Term x) { return x.then(op::Tile{}, {x.net->sizes({1, 2, 1, 3})}); }},
      {"Softmax", [](Term x) { return x.then(op::Softmax{1}); }},
      {"Gather", [](Term x) { return x.then(op::Gather{1}, {x.net->sizes({5, 0, 2})}); }},
      {"ReduceMean Conv Mul", [](Term x) { return x * x.mean({2, 3}).conv(6); }},
      {"ReduceMean MatMul Reshape Mul",
       [](Term x) { return x * x.mean({2, 3}, false).dense(6).reshape({0, 6, 1, 1}); }},
      {"ShapeOf Gather Slice Mul Concat Gather Resize",
       [](Term x) {
         const Term sizes = x.then(op::ShapeOf{}).slice(0, 2, 4) * 2;
         return x.then(op::Resize{}, {concat(0, {x.net->sizes({2, 6}), sizes})});
       }},
  });
}

TEST(ConvertLayout, LeavesTransposesOnlyWhereTheyAreNeeded) {
  check({
      {"classifier", "Transpose Conv Relu ReduceMean Reshape MatMul",
       [](Net& n) { return stem(n).relu().mean({2, 3}).reshape({0, 6}).dense(3); }},
      {"labels", "Transpose Conv ArgMax",
       [](Net& n) { return stem(n).then(op::ArgReduce{true, 1, false}); }},
      {"the activation stays with its layer", "Transpose Conv Relu Transpose",
       [](Net& n) { return stem(n).relu(); }},
      {"patches", "Transpose Conv Reshape",
       [](Net& n) { return stem(n).reshape({0, 6, -1}).transpose({0, 2, 1}); }},
      {"flattening", "Transpose Conv Transpose Reshape",
       [](Net& n) { return stem(n).reshape({0, -1}); }},
      {"a channels-last source", "Conv Relu Conv",
       [](Net& n) {
         const Term y =
             n.input({-2, 4, 5, 3}).transpose({0, 3, 1, 2}).conv(6).transpose({0, 2, 3, 1});
         return y.relu().transpose({0, 3, 1, 2}).conv(2).transpose({0, 2, 3, 1});
       }},
      {"one transpose for all users", "Transpose Conv Conv Add Transpose",
       [](Net& n) {
         const Term x = n.input({1, 3, 4, 5});
         return x.conv(2) + x.conv(2);
       }},
      {"one transpose for orders that differ in a size of 1", "Transpose Reshape",
       [](Net& n) { return n.input({1, 3, 4}).transpose({0, 2, 1}).shown().transpose({1, 0, 2}); }},
      {"before growing", "Transpose Conv Transpose Tile",
       [](Net& n) { return stem(n).then(op::Tile{}, {n.sizes({1, 1, 2, 2})}); }},
      {"channel shuffle", "Transpose Conv Gather Conv Transpose",
       [](Net& n) {
         const Term x = stem(n, {-2, 3, 4, 5}).reshape({0, 2, 3, 4, 5});
         return x.transpose({0, 2, 1, 3, 4}).reshape({0, 6, 4, 5}).conv(2);
       }},
      {"even and odd channels", "Transpose Conv Slice Slice Conv Concat Conv Transpose",
       [](Net& n) {
         const Term x = stem(n, {1, 3, 4, 5}).reshape({3, 2, 20}).transpose({1, 0, 2});
         const Term halves = x.reshape({2, -1, 3, 4, 5});
         return concat(1, {halves.pick(0, 0), halves.pick(0, 1).conv(3)}).conv(2);
       }},
      {"attention", "Reshape Transpose MatMul Softmax MatMul Transpose Reshape Add",
       [](Net& n) {
         const Term x = n.input({-2, -3, 8});
         const Term heads = x.reshape({0, 0, 2, 4}).transpose({0, 2, 1, 3});
         const Term scores = heads.then(op::MatMul{true}, {heads}).then(op::Softmax{3});
         return x + scores.then(op::MatMul{}, {heads}).transpose({0, 2, 1, 3}).reshape({0, 0, 8});
       }},
  });
}

TEST(ConvertLayout, ProbesTheStoredTensor) {
  Net n;
  const Term x = stem(n);
  n.add_all(op::Probe{}, {x.id});
  EXPECT_EQ(ops_of(to_channels_last(n.finish(x.conv(2)))), "Transpose Conv Probe Conv Transpose");
}

}  // namespace
}  // namespace octavo::testing
