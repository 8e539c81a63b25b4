// Elementwise chains and movement: where they run, what fuses, and the paths that only the GPU has.
#include "backends/cuda/check.h"

namespace octavo::testing {
namespace {

using ::testing::IsEmpty;
using enum DType;

/// Whether the result is right, and comes from these kernels on the GPU.
::testing::AssertionResult gives_by(Sketch& sketch, ValueId value,
                                    const std::vector<std::string>& kernels,
                                    const Tolerance& tolerance = kExact) {
  ::testing::AssertionResult right = sketch.gives(value, tolerance);
  if (!right) return right;
  const std::vector<std::string> found = kernel_names(cuda::compile(sketch.graph));
  if (found == kernels && cpu_kernel_names(sketch.graph).empty()) return right;
  return ::testing::AssertionFailure()
         << "the kernels are " << ::testing::PrintToString(found) << ", and those on the CPU "
         << ::testing::PrintToString(cpu_kernel_names(sketch.graph));
}

ValueId unary(Sketch& sketch, UnaryKind kind, ValueId x) {
  return sketch.graph.add(op::Unary::of(kind), {x});
}

ValueId cast_to(Sketch& sketch, DType dtype, ValueId x) {
  return sketch.graph.add(op::Cast{dtype}, {x});
}

ValueId store(Sketch& sketch, ValueId value, DType dtype) {
  if (dtype == Float16) return cast_to(sketch, dtype, value);
  return dtype == UInt8 ? sketch.quantize(value) : value;
}

void run_on_gpu(const Sketch& sketch, ValueId value) {
  Graph graph = sketch.graph;
  graph.add_output("y", value);
  ASSERT_THAT(cpu_kernel_names(graph), IsEmpty());
  run_plan(cuda::compile(graph), sketch.inputs());
}

TEST(GpuElementwise, ConvertsBetweenAnyTwoFormatsInOneStep) {
  Random random(1);
  for (const DType from : {Float32, Float16, UInt8}) {
    for (const DType to : {Float32, Float16, UInt8}) {
      for (const int64_t size : {1, 3, 4, 2047, 2048, 2050, 8209}) {
        if (from == to && from != UInt8) continue;
        Sketch sketch(random);
        EXPECT_TRUE(gives_by(sketch, store(sketch, stored_source(sketch, {size}, from), to),
                             {from == to ? "table" : "elementwise"}));
      }
    }
  }
}

TEST(GpuElementwise, QuantizesTheNeighboursOfEveryTieAsTheReferenceDoes) {
  Random random(2);
  for (const float scale :
       {0.1F, 0.018658448F, 0x1.fffffep-4F, 3.0F, -0.7F, 1e-30F, 1e-40F, 1e35F}) {
    std::vector<float> values = {0, 1e-45F, HUGE_VALF, -HUGE_VALF, 3e38F, -3e38F, NAN};
    for (int step = -130; step < 130; ++step) {
      const float tie = (static_cast<float>(step) + 0.5F) * scale;
      values.insert(values.end(),
                    {std::nextafter(tie, -HUGE_VALF), tie, std::nextafter(tie, HUGE_VALF)});
    }
    Sketch sketch(random);
    const op::Quantize quantize = {{UInt8, {{scale, 127}}}};
    EXPECT_TRUE(sketch.gives(sketch.graph.add(quantize, {sketch.input(Tensor::vector(values))})));
  }
}

TEST(GpuElementwise, BroadcastsEachFormatAlongEachAxis) {
  Random random(3);
  for (const DType dtype : {Float32, Float16, UInt8}) {
    for (const int64_t channels : {3, 8}) {
      for (const Shape& other :
           {Shape{channels}, Shape{3, 1, channels}, Shape{3, 91, 1}, Shape{}}) {
        Sketch sketch(random);
        const ValueId x = stored_source(sketch, {3, 91, channels}, dtype);
        const ValueId scaled =
            sketch.binary(BinaryKind::Mul, x, stored_source(sketch, other, dtype));
        const ValueId y = sketch.binary(BinaryKind::Sub, sketch.constant(other), scaled);
        EXPECT_TRUE(gives_by(sketch, store(sketch, y, dtype), {"elementwise"}));
      }
    }
  }
}

TEST(GpuElementwise, GatesQuantizedTensorsInEveryPack) {
  Random random(4);
  for (const int64_t channels : {32, 24, 12, 7}) {
    for (const Shape& gate : {Shape{2, 1, channels}, Shape{2, 135, 1}, Shape{2, 135, channels}}) {
      Sketch sketch(random);
      const ValueId x = sketch.source({2, 135, channels}, true);
      const BinaryKind kind = one_of(random, {BinaryKind::Mul, BinaryKind::Add, BinaryKind::Sub});
      const ValueId y = sketch.quantize(sketch.binary(kind, x, sketch.source(gate, true)));
      EXPECT_TRUE(gives_by(sketch, y, {"elementwise uint8"}, kOneStep));
    }
  }
}

TEST(GpuElementwise, ScalesAndShiftsTheChannelsOfBytes) {
  Random random(14);
  for (int trial = 0; trial < 48; ++trial) {
    const auto channels = one_of<int64_t>(random, {16, 48, 48, 24});
    const Shape shape = {2, one_of<int64_t>(random, {1, 8, 181}), channels};
    Sketch sketch(random);
    ValueId y = sketch.source(shape, true);
    for (const BinaryKind kind : {BinaryKind::Mul, BinaryKind::Add}) {
      if (trial % 3 == (kind == BinaryKind::Mul ? 1 : 2)) continue;
      const Shape row = pick(random, 0, 7) == 0 ? Shape{2, 1, channels} : Shape{channels};
      const ValueId other = stored_source(sketch, row, one_of(random, {Float32, Float16}));
      y = coin(random) ? sketch.binary(kind, y, other) : sketch.binary(kind, other, y);
    }
    if (coin(random)) y = sketch.graph.add(op::Unary::of(UnaryKind::Clip, -0.3F, 1.7F), {y});
    ASSERT_TRUE(gives_by(sketch, sketch.quantize(y), {"elementwise"})) << "trial " << trial;
  }
}

TEST(GpuElementwise, AnActivationOfBytesIsATable) {
  Random random(5);
  Sketch sketch(random);
  const ValueId y = unary(sketch, UnaryKind::Gelu, sketch.source({9001}, true));
  EXPECT_TRUE(gives_by(sketch, sketch.quantize(y), {"table"}));
}

TEST(GpuElementwise, HalvesThatOthersReadAreWidenedByEachReader) {
  Random random(6);
  Sketch sketch(random);
  const ValueId x = stored_source(sketch, {70}, Float16);
  sketch.graph.add_output("other", unary(sketch, UnaryKind::Neg, x));
  EXPECT_TRUE(gives_by(sketch, unary(sketch, UnaryKind::Abs, x), {"elementwise", "elementwise"}));
}

TEST(GpuElementwise, RandomGraphsKeepTheirValuesApart) {
  using enum BinaryKind;
  Random random(7);
  for (int trial = 0; trial < 120; ++trial) {
    const DType dtype = trial % 3 == 0 ? Int32 : Float32;
    Sketch sketch(random);
    std::vector<ValueId> values = {sketch.input({5, 9}, dtype), sketch.input({9}, dtype),
                                   sketch.graph.add_constant(cast(Tensor::scalar(2.0F), dtype))};
    const auto any = [&] { return values[pick(random, 0, std::ssize(values) - 1)]; };
    ValueId y = values[0];
    for (int64_t nodes = pick(random, 1, 16); nodes > 0; --nodes) {
      std::array operands = {y, any(), any(), any()};
      std::shuffle(operands.begin(), operands.begin() + pick(random, 1, 4), random);
      const auto [a, b, c, d] = operands;
      y = coin(random) ? sketch.binary(one_of(random, {Add, Sub, Sub, Min}), a, b)
                       : sketch.graph.add(op::Select{}, {sketch.binary(Less, a, b), c, d});
      values.push_back(y);
    }
    ASSERT_TRUE(sketch.gives(sketch.binary(Sub, y, values[0]))) << "trial " << trial;
    ASSERT_THAT(cpu_kernel_names(sketch.graph), IsEmpty());
  }
}

TEST(GpuElementwise, AnAttentionMaskIsOneStep) {
  Random random(8);
  Sketch sketch(random);
  const ValueId kept = cast_to(sketch, Float32, sketch.input({2, 37}, Int64, 0, 1));
  const ValueId hidden = sketch.binary(BinaryKind::Sub, sketch.constant({}), kept);
  const ValueId y =
      sketch.graph.add(op::Select{}, {cast_to(sketch, Bool, kept), sketch.constant({}), hidden});
  EXPECT_TRUE(gives_by(sketch, y, {"elementwise any type"}));
}

TEST(GpuElementwise, AChainIsCutWhereALastBitCouldJump) {
  Random random(9);
  Sketch sketch(random);
  const ValueId x = sketch.input(Tensor::vector<float>({0.5F, 1.5F, 2.5F}));
  const ValueId y = unary(sketch, UnaryKind::Floor, unary(sketch, UnaryKind::Exp, x));
  EXPECT_TRUE(gives_by(sketch, y, {"elementwise", "elementwise"}));
}

TEST(GpuElementwise, IntegersOfEveryWidthWrap) {
  using enum BinaryKind;
  Random random(10);
  const Tensor values = Tensor::vector<int64_t>({INT32_MIN + 1, -129, -3, -1, 1, 2, 7, 127, 70001});
  for (const DType dtype : {Int8, UInt8, Int16, UInt16, UInt32, Int64}) {
    const bool shifts = dtype == UInt8 || dtype == UInt16 || dtype == UInt32;
    for (const BinaryKind kind :
         {Add, Mul, Div, Mod, Pow, Max, Less, Xor, Prelu, ShiftLeft, ShiftRight}) {
      if (kind >= ShiftLeft && !shifts) continue;
      Sketch sketch(random);
      const ValueId a = sketch.input(cast(values, dtype).reshaped({values.size(), 1}));
      EXPECT_TRUE(sketch.gives(sketch.binary(kind, a, sketch.input(cast(values, dtype)))));
      EXPECT_THAT(cpu_kernel_names(sketch.graph), IsEmpty());
    }
    Sketch sketch(random);
    const ValueId sign = unary(sketch, UnaryKind::Sign, sketch.input(cast(values, dtype)));
    EXPECT_TRUE(gives_by(sketch, cast_to(sketch, Float16, sign), {"elementwise any type"}));
  }
}

TEST(GpuElementwise, DividingAnIntegerByZeroIsAnError) {
  Random random(11);
  Sketch sketch(random);
  const ValueId divisors = sketch.input(Tensor::vector<int32_t>({3, 0, 1}));
  const ValueId y = sketch.binary(BinaryKind::Div, sketch.counts({3}, Int32), divisors);
  EXPECT_THAT([&] { run_on_gpu(sketch, y); }, throws_with("divided by zero"));
}

TEST(GpuElementwise, DoublesAndTensorsOfManyAxesStayOnTheCpu) {
  Random random(12);
  for (const auto& [dtype, rank] : {std::pair(Float64, 2), std::pair(Float32, 9)}) {
    Sketch sketch(random);
    EXPECT_TRUE(sketch.gives(unary(sketch, UnaryKind::Neg, sketch.input(Shape(rank, 2), dtype))));
    EXPECT_EQ(cpu_kernel_names(sketch.graph).size(), 1);
  }
}

TEST(GpuElementwise, AResultBeyond32BitIndicesIsRefused) {
  Random random(13);
  const auto refusal = throws_with<UnsupportedError>("2147483647", "smaller batch");
  Sketch sum(random);
  const ValueId y = sum.binary(BinaryKind::Add, sum.input({1 << 16, 1}), sum.input({1 << 15}));
  EXPECT_THAT([&] { run_on_gpu(sum, y); }, refusal);
  Sketch copy(random);
  const ValueId z = copy.graph.add(op::Expand{}, {copy.input({2}), copy.sizes({1 << 30, 1})});
  EXPECT_THAT([&] { run_on_gpu(copy, z); }, refusal);
}

TEST(GpuMovement, TransposesTilesOfEveryKind) {
  Random random(1);
  const std::vector<Shape> shapes = {{2, 3, 2900}, {2, 3, 2901},  {2, 197, 64}, {1, 260, 264},
                                     {3, 49, 200}, {1, 259, 131}, {2, 2, 4300}};
  for (const DType dtype : {UInt8, Float16, Float32, Int64}) {
    for (Shape shape : shapes) {
      for (int side = 0; side < 2; ++side, std::swap(shape[1], shape[2])) {
        Sketch sketch(random);
        const ValueId y = sketch.graph.add(op::Transpose{{0, 2, 1}}, {sketch.counts(shape, dtype)});
        EXPECT_TRUE(gives_by(sketch, y, {"copy"}));
      }
    }
  }
}

TEST(GpuMovement, PermutesAttentionHeads) {
  Random random(2);
  for (const DType dtype : {UInt8, Float16}) {
    for (const auto& permutation : {std::vector{0, 2, 1, 3}, std::vector{0, 2, 3, 1}}) {
      Sketch sketch(random);
      const ValueId x = sketch.counts({2, 37, 3, 32}, dtype);
      EXPECT_TRUE(gives_by(sketch, sketch.graph.add(op::Transpose{permutation}, {x}), {"copy"}));
    }
  }
}

TEST(GpuMovement, JoinsMoreInputsThanOneLaunchTakes) {
  Random random(3);
  Sketch sketch(random);
  std::vector<ValueId> parts(70);
  for (ValueId& part : parts) part = sketch.counts({3, 8 * pick(random, 0, 3)}, Float16);
  EXPECT_TRUE(gives_by(sketch, sketch.graph.add(op::Concat{1}, parts), {"copy"}));
}

TEST(GpuMovement, PadsATensorWithNoElements) {
  Random random(4);
  Sketch sketch(random);
  const ValueId y = sketch.graph.add(
      op::Pad{},
      {sketch.counts({0, 8}, Int64), sketch.sizes({1, 0, 2, 0}), sketch.counts({}, Int64)});
  EXPECT_TRUE(gives_by(sketch, y, {"copy"}));
}

TEST(GpuMovement, EachKindOfCopyIsOnTheGpu) {
  Random random(5);
  const std::vector<std::pair<Op, std::vector<Shape>>> cases = {
      {op::Slice{{1}}, {{1}, {3}, {1}}},
      {op::Expand{}, {{2, 1, 1, 1, 1}}},
      {op::Tile{}, {{2, 1, 3, 2}}},
      {op::Resize{}, {{2, 8, 12, 8}}},
      {op::DepthToSpace{2, true, Layout::ChannelsLast}, {}},
      {op::SpaceToDepth{2, Layout::ChannelsLast}, {}},
      {op::Gather{2}, {{5, 0, 1}}},
      {op::GatherNd{}, {{1, -1}}}};
  for (const auto& [op, operands] : cases) {
    Sketch sketch(random);
    std::vector<ValueId> inputs = {sketch.counts({2, 4, 6, 8}, Float16)};
    for (const Shape& operand : operands) inputs.push_back(sketch.sizes(operand));
    EXPECT_TRUE(gives_by(sketch, sketch.graph.add(op, inputs), {"copy"}));
  }
}

TEST(GpuMovement, TheLastUpdateOfAPlaceStands) {
  Random random(6);
  for (const int64_t updates : {0, 3000}) {
    Sketch sketch(random);
    const ValueId y = sketch.graph.add(
        op::ScatterNd{}, {sketch.input({9, 6}), sketch.input({updates, 1}, Int64, -4, 3),
                          sketch.input({updates, 6})});
    EXPECT_TRUE(gives_by(sketch, y, {"copy"}));
  }
}

TEST(GpuMovement, AnIndexOutOfRangeIsAnError) {
  Random random(7);
  for (const Op& op : {Op(op::Gather{}), Op(op::GatherElements{}), Op(op::GatherNd{}),
                       Op(op::ScatterElements{})}) {
    for (const int64_t index : {int64_t{5}, int64_t{-6}, int64_t{1} << 32, INT64_MIN}) {
      Sketch sketch(random);
      std::vector<ValueId> inputs = {sketch.input({5, 2}),
                                     sketch.input(Tensor::of<int64_t>({2, 1}, {4, index}))};
      if (std::holds_alternative<op::ScatterElements>(op)) inputs.push_back(sketch.input({2, 1}));
      const ValueId y = sketch.graph.add(op, inputs);
      EXPECT_THAT([&] { run_on_gpu(sketch, y); }, throws_with(std::to_string(index), "size 5"));
    }
  }
}

}  // namespace
}  // namespace octavo::testing
