#include "octavo/tensor.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "octavo/tensor/elements.h"
#include "support/tensors.h"

namespace octavo {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using testing::throws_with;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

TEST(DType, HasNumPysNameAndSize) {
  using enum DType;
  const std::vector<std::tuple<DType, std::string, size_t>> cases = {
      {Float32, "float32", 4}, {Float16, "float16", 2}, {BFloat16, "bfloat16", 2},
      {Float64, "float64", 8}, {Int8, "int8", 1},       {UInt8, "uint8", 1},
      {Int16, "int16", 2},     {UInt16, "uint16", 2},   {Int32, "int32", 4},
      {UInt32, "uint32", 4},   {Int64, "int64", 8},     {UInt64, "uint64", 8},
      {Bool, "bool", 1}};
  for (const auto& [dtype, name, size] : cases) {
    EXPECT_EQ(to_string(dtype), name);
    EXPECT_EQ(size_of(dtype), size) << name;
    EXPECT_EQ(is_float(dtype), name.find("float") != std::string::npos) << name;
    EXPECT_EQ(is_integer(dtype), name.find("int") != std::string::npos) << name;
  }
}

TEST(Shape, CountsElementsAndStrides) {
  EXPECT_EQ(element_count(Shape{}), 1);
  EXPECT_EQ(element_count(Shape{2, 0, 3}), 0);
  EXPECT_EQ(element_count(Shape{2, 5, 3}), 30);
  EXPECT_THAT(strides_of(Shape{2, 5, 3}), ElementsAre(15, 3, 1));
  EXPECT_THAT(strides_of(Shape{}), IsEmpty());
  EXPECT_EQ(to_string(Shape{kOpen, 3}), "[?,3]");
}

TEST(Tensor, RefusesSizesThatCannotBeHeld) {
  const auto make = [](const Shape& shape) { return [=] { Tensor(DType::Float64, shape); }; };
  constexpr int64_t kHuge = int64_t{1} << 32;
  EXPECT_THAT(make({2, -3}), throws_with("[2,-3]", "negative"));
  EXPECT_THAT(make({kHuge, kHuge}), throws_with("more elements"));  // Wraps to 0 in 64 bits.
  EXPECT_THAT(make({0, kHuge, kHuge}), throws_with("more elements"));
  EXPECT_THAT(make({kHuge, 4096}), throws_with("GB of memory"));
}

TEST(Tensor, IsAlignedForTheWidestVector) {
  for (const int64_t size : {1, 3, 100, 100000}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(Tensor(DType::Int8, {size}).data()) % 64, 0U);
  }
}

TEST(Tensor, ReshapingSharesAndCloningDoesNot) {
  Tensor tensor = Tensor::zeros(DType::Int32, {2, 2});
  const Tensor flat = tensor.reshaped({4});
  const Tensor clone = tensor.clone();
  tensor.values<int32_t>()[2] = 7;
  tensor = Tensor();
  EXPECT_EQ(flat, Tensor::vector<int32_t>({0, 0, 7, 0}));
  EXPECT_EQ(clone, Tensor::of<int32_t>({2, 2}, {0, 0, 0, 0}));
}

TEST(Tensor, BorrowedMemoryLivesAsLongAsAnyCopy) {
  auto owner = std::make_shared<float>(3.0F);
  const std::weak_ptr<float> watcher = owner;
  Tensor view = Tensor::borrow(DType::Float32, {}, owner.get(), owner).reshaped({1, 1});
  EXPECT_EQ(view.values<float>().data(), owner.get());
  owner.reset();
  EXPECT_FALSE(watcher.expired());
  view = Tensor();
  EXPECT_TRUE(watcher.expired());
}

TEST(Tensor, RefusesTheWrongTypeOrCount) {
  const Tensor tensor = Tensor::vector<float>({1, 2, 3});
  EXPECT_THAT([&] { tensor.values<int32_t>(); }, throws_with("int32", "found float32"));
  EXPECT_THAT([&] { tensor.reshaped({2, 2}); }, throws_with("[2,2]", "4 elements, not 3"));
  EXPECT_THAT([] { Tensor::of<float>({2}, {1, 2, 3}); }, throws_with("2 elements, not 3"));
}

TEST(Tensor, EqualityComparesTypeShapeAndBytes) {
  const Tensor zero = Tensor::scalar(0.0F);
  EXPECT_EQ(zero, Tensor::scalar(0.0F));
  EXPECT_NE(zero, Tensor::scalar(-0.0F));
  EXPECT_NE(zero, Tensor::scalar<int32_t>(0));
  EXPECT_NE(zero, zero.reshaped({1}));
  EXPECT_EQ(Tensor::scalar(kNan), Tensor::scalar(kNan));
  EXPECT_EQ(Tensor(), Tensor::zeros(DType::Float32, {0}));
}

TEST(Cast, FloatsTruncateAndSaturate) {
  const Tensor x =
      Tensor::vector<float>({1.9F, -1.9F, 300, -300, 0x1p31F, kInfinity, -1e30F, kNan});
  EXPECT_THAT(to_vector<int8_t>(x), ElementsAre(1, -1, 127, -128, 127, 127, -128, 0));
  EXPECT_THAT(to_vector<uint8_t>(x), ElementsAre(1, 0, 255, 0, 255, 255, 0, 0));
  EXPECT_THAT(to_vector<int32_t>(x),
              ElementsAre(1, -1, 300, -300, INT32_MAX, INT32_MAX, INT32_MIN, 0));
  EXPECT_THAT(to_vector<int64_t>(x),
              ElementsAre(1, -1, 300, -300, 2147483648, INT64_MAX, INT64_MIN, 0));
}

TEST(Cast, IntegersWrapAndKeepEveryBit) {
  constexpr int64_t kBeyondDouble = (int64_t{1} << 60) + 1;
  const Tensor x = Tensor::vector<int64_t>({-1, 200, 256, kBeyondDouble});
  EXPECT_THAT(to_vector<int8_t>(x), ElementsAre(-1, -56, 0, 1));
  EXPECT_THAT(to_vector<uint64_t>(x), ElementsAre(UINT64_MAX, 200U, 256U, kBeyondDouble));
}

TEST(Cast, AnythingButZeroIsTrue) {
  EXPECT_THAT(to_vector<bool>(Tensor::vector<float>({0, -0.0F, 0.25F, kNan})),
              ElementsAre(false, false, true, true));
  EXPECT_THAT(to_vector<bool>(Tensor::vector<int32_t>({0, 256})), ElementsAre(false, true));
}

TEST(Cast, HalfFloatsRoundToNearestEven) {
  struct Case {
    DType dtype;
    float value;
    uint16_t bits;
    float rounded;
  };
  using enum DType;
  const std::vector<Case> cases = {
      {Float16, -2, 0xC000, -2},           {Float16, 2049, 0x6800, 2048},
      {Float16, 2051, 0x6802, 2052},       {Float16, 65519, 0x7BFF, 65504},
      {Float16, 65520, 0x7C00, kInfinity}, {Float16, 0x1p-24F, 0x0001, 0x1p-24F},
      {Float16, 0x1p-25F, 0x0000, 0},      {BFloat16, 257, 0x4380, 256},
      {BFloat16, 259, 0x4382, 260},        {BFloat16, -kInfinity, 0xFF80, -kInfinity},
  };
  for (const auto& [dtype, value, bits, rounded] : cases) {
    const Tensor half = Tensor::borrow(dtype, {}, &bits);
    EXPECT_EQ(cast(Tensor::scalar(value), dtype), half) << value;
    EXPECT_EQ(cast(half, Float32), Tensor::scalar(rounded)) << value;
  }
}

TEST(Cast, SmallIntegersSurviveEveryPairOfNumberTypes) {
  const Tensor x = Tensor::of<int32_t>({2, 2}, {0, 1, 37, 127});
  const int number_types = static_cast<int>(DType::Bool);
  for (int from = 0; from < number_types; ++from) {
    for (int to = 0; to < number_types; ++to) {
      const Tensor y = cast(cast(x, static_cast<DType>(from)), static_cast<DType>(to));
      EXPECT_EQ(y.dtype(), static_cast<DType>(to));
      EXPECT_EQ(cast(y, DType::Int32), x) << from << " to " << to;
    }
  }
}

TEST(Cast, SharesWhenTheTypeIsTheSame) {
  const Tensor x = Tensor::zeros(DType::Float16, {3});
  EXPECT_EQ(cast(x, DType::Float16).data(), x.data());
}

}  // namespace
}  // namespace octavo
