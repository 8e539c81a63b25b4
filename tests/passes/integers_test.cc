#include "octavo/passes/passes.h"
#include "passes/net.h"

namespace octavo::testing {
namespace {

constexpr Affine kCentred = {0.03F, 120};
constexpr Affine kPositive = {0.02F, 0};
constexpr Affine kSigned = {0.03F, -5};

void check(const std::vector<Case>& cases) { check_cases(move_data_as_integers, 0, cases); }

Term floats(Net& n) { return n.input({-2, 4, 6, 6}); }
Term bytes(Net& n, Affine affine = kCentred) {
  return n.input({-2, 4, 6, 6}, DType::UInt8).dequantize(affine);
}
Term doubled(Term x, op::Interpolation interpolation) {
  return x.then(op::Resize{interpolation}, {x.net->term(Tensor::vector<float>({1, 1, 2, 2}))});
}
/// One of each kind of op that only moves data.
Term shuffled(Term x) {
  x = doubled(x.max_pool().then(op::DepthToSpace{}), op::Interpolation::Nearest);
  x = x.pad({0, 0, 1, 0, 0, 0, 0, 1}).slice(2, 1, 9, 2).transpose({0, 3, 2, 1}).pick(1, 3);
  return x.reshape({0, 2, 2}).then(op::Reduce{op::Reduce::Kind::Max, {1}});
}
const std::string kShuffled =
    "MaxPool DepthToSpace Resize Pad Slice Transpose Gather Reshape ReduceMax";

TEST(MoveDataAsIntegers, SinksDequantize) {
  check({
      {"movers", kShuffled + " Dequantize", [](Net& n) { return shuffled(bytes(n)); }},
      {"equal parts", "Concat Dequantize", [](Net& n) { return concat(1, {bytes(n), bytes(n)}); }},
      {"shape", "ShapeOf", [](Net& n) { return bytes(n).then(op::ShapeOf{}); }},
      {"round trip", "MaxPool", [](Net& n) { return bytes(n).max_pool().quantize(kCentred); }},
      {"requantizing comes after a pool", "MaxPool Dequantize Quantize",
       [](Net& n) { return bytes(n).max_pool().quantize(kPositive).shown(); }},
      {"weights", "Dequantize",
       [](Net& n) { return n.quantized_weights({3, 4, 2}, 0).reshape({3, 8}).transpose({1, 0}); }},
      {"embedding", "Mod Gather Dequantize",
       [](Net& n) {
         const Term ids = n.input({2, 3}, DType::Int32).then(BinaryKind::Mod, 5);
         return n.quantized_weights({5, 4}, 1).then(op::Gather{}, {ids});
       }},
      {"split channels", kUnchanged,
       [](Net& n) { return n.quantized_weights({4, 3}, 0).reshape({2, 6}); }},
      {"unequal parts", kUnchanged,
       [](Net& n) { return concat(1, {bytes(n), bytes(n, kPositive)}); }},
      {"inexact padding", kUnchanged, [](Net& n) { return bytes(n).pad(Shape(8, 1), 0.04); }},
      {"negative scale", kUnchanged, [](Net& n) { return bytes(n, {-0.1F, 7}).max_pool(); }},
      {"a pool of 16 bits", kUnchanged,
       [](Net& n) { return floats(n).rounded(kSigned, DType::Int16).max_pool(); }},
      {"interpolation", kUnchanged,
       [](Net& n) { return doubled(bytes(n), op::Interpolation::Linear); }},
      {"other parameters", kUnchanged, [](Net& n) { return bytes(n).quantize(kPositive); }},
  });
}

TEST(MoveDataAsIntegers, HoistsQuantize) {
  check({
      {"movers", "Quantize " + kShuffled,
       [](Net& n) { return shuffled(floats(n)).quantize(kCentred); }},
      {"parts", "Dequantize Quantize Concat",
       [](Net& n) { return concat(1, {bytes(n), bytes(n, kPositive)}).quantize(kCentred); }},
      {"any padding", "Quantize Pad",
       [](Net& n) { return floats(n).pad(Shape(8, 1), 0.04).quantize(kCentred); }},
      {"implied ReLU", "Quantize MaxPool",
       [](Net& n) { return floats(n).relu().max_pool().quantize(kPositive); }},
      {"duplicates", "Quantize Dequantize Add",
       [](Net& n) {
         const Term x = floats(n);
         return x.rounded(kCentred) + x.rounded(kCentred);
       }},
      {"halves that agree", "Quantize Slice Slice",
       [](Net& n) {
         const Term x = floats(n);
         x.slice(1, 0, 2).quantize(kCentred).shown();
         return x.slice(1, 2, 4).quantize(kCentred);
       }},
      {"shape of a hoisted value", "Quantize Transpose ShapeOf",
       [](Net& n) {
         const Term x = floats(n).transpose({0, 2, 3, 1});
         x.then(op::ShapeOf{}).shown();
         return x.quantize(kCentred);
       }},
      {"halves that differ", kUnchanged,
       [](Net& n) {
         const Term x = floats(n);
         x.slice(1, 0, 2).quantize(kCentred).shown();
         return x.slice(1, 2, 4).quantize(kPositive);
       }},
      {"needed ReLU", kUnchanged, [](Net& n) { return floats(n).relu().quantize(kCentred); }},
      {"needed top", kUnchanged,
       [](Net& n) { return floats(n).then(UnaryKind::Clip, 0, 3).quantize(kPositive); }},
      {"floats are an output", kUnchanged,
       [](Net& n) { return floats(n).max_pool().shown().quantize(kCentred); }},
      {"negative scale", kUnchanged,
       [](Net& n) { return floats(n).max_pool().quantize({-0.1F, 99}); }},
  });
}

TEST(MakeActivationsUnsigned, KeepsResultsAndTheTypesAtTheBorders) {
  check_cases(make_activations_unsigned, 0,
              {
                  {"inside", kUnchanged,
                   [](Net& n) {
                     return shuffled(floats(n).quantize(kSigned, DType::Int8)).dequantize(kSigned);
                   }},
                  {"input", "Cast Xor Dequantize",
                   [](Net& n) { return n.input({50}, DType::Int8).dequantize(kSigned); }},
                  {"output", "Quantize Xor Cast",
                   [](Net& n) { return floats(n).quantize(kSigned, DType::Int8); }},
                  {"arithmetic on integers", "Quantize Xor Cast Abs Cast Xor Dequantize",
                   [](Net& n) {
                     return floats(n)
                         .quantize(kSigned, DType::Int8)
                         .then(UnaryKind::Abs)
                         .dequantize(kSigned);
                   }},
              });
}

TEST(MakeActivationsUnsigned, RaisesActivationsButNotWeights) {
  Net n;
  const Term x = n.input({2, 3}).rounded(kSigned, DType::Int8);
  const Graph graph =
      make_activations_unsigned(n.finish(x.then(op::MatMul{}, {n.quantized_weights({3, 2}, 1)})));
  ASSERT_EQ(ops_of(graph), "Quantize Dequantize Dequantize MatMul");
  const Quantization raised{DType::UInt8, {{0.03F, 123}}};
  EXPECT_TRUE(graph.nodes()[0].op == Op(op::Quantize{raised}));
  EXPECT_TRUE(graph.nodes()[1].op == Op(op::Dequantize{raised}));
  EXPECT_EQ(graph.nodes()[2].as<op::Dequantize>()->dtype, DType::Int8);
}

TEST(MakeActivationsUnsigned, RaisesTheConstantOfAnElementwiseOp) {
  Net n;
  const Term gains = n.term(Tensor::vector<int8_t>({-128, 3, 127})).dequantize(kSigned);
  const Graph before = n.finish(n.input({2, 3}).rounded(kSigned, DType::Int8) * gains);
  const Graph after = make_activations_unsigned(before);
  EXPECT_EQ(*after.constant(after.nodes()[0].inputs[0]), Tensor::vector<uint8_t>({0, 131, 255}));
  n.expect_same_results(before, after, 0);
}

TEST(MoveDataAsIntegers, HoistsThroughChainsOfAnyDepth) {
  Net n;
  Term x = n.input({2, 3});
  for (int i = 0; i < 1000; ++i) x = x.transpose({1, 0});
  EXPECT_TRUE(move_data_as_integers(n.finish(x.quantize(kCentred))).nodes()[0].is<op::Quantize>());
}

}  // namespace
}  // namespace octavo::testing
