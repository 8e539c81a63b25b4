// Whatever inference says of a graph with open sizes must hold when the graph runs.
#include <set>

#include "octavo/reference/reference.h"
#include "support/tensors.h"

namespace octavo {
namespace {

/// Grows a random graph of feature maps, and of arithmetic on their sizes, and runs each node as it
/// is added.
class Experiment {
 public:
  explicit Experiment(unsigned seed) : random_(seed) {
    for (int i = 0; i < 2; ++i) {
      const ValueId x = graph_.add_input("x", DType::Float32, {kOpen, 4, kOpen});
      maps_.push_back(record(x, Tensor::zeros(DType::Float32, {pick(1, 2), 4, pick(1, 6)})));
    }
    sizes_.push_back(list({2}));
  }

  /// The name of the op that was added, or nothing if it did not fit its inputs.
  std::optional<std::string> grow() {
    try {
      const bool arithmetic = pick(0, 1) == 0;
      const ValueId value = arithmetic ? new_size() : new_map();
      const int64_t count = tensors_.at(value).size();
      if (count > 0 && count < 2000) (arithmetic ? sizes_ : maps_).push_back(value);
      return op_name(graph_.producer(value)->op);
    } catch (const InputError&) {
      return std::nullopt;
    } catch (const UnsupportedError&) {
      return std::nullopt;
    }
  }

 private:
  int64_t pick(int64_t low, int64_t high) { return testing::pick(random_, low, high); }
  int axis() { return static_cast<int>(pick(0, 2)); }
  ValueId any(const std::vector<ValueId>& values) {
    return values[pick(0, std::ssize(values) - 1)];
  }
  ValueId constant(const Tensor& tensor) { return record(graph_.add_constant(tensor), tensor); }
  ValueId list(const Shape& values) { return constant(Tensor::vector(values)); }
  ValueId size() { return pick(0, 2) == 0 ? list({pick(-1, 4)}) : any(sizes_); }
  ValueId join(const std::vector<ValueId>& parts) { return add(op::Concat{}, parts); }
  ValueId scalar_size() { return add(op::Squeeze{{0}}, {size()}); }

  ValueId new_size() {
    using enum BinaryKind;
    switch (pick(0, 5)) {
      case 0: return add(op::Select{}, {add(op::Binary{Equal}, {size(), size()}), size(), size()});
      case 1:
        return add(op::ShapeOf{},
                   {add(op::Range{}, {scalar_size(), scalar_size(), scalar_size()})});
      case 2:
      case 3: return add(op::Gather{}, {add(op::ShapeOf{}, {any(maps_)}), list({axis()})});
      default:
        return add(op::Binary{std::array{Add, Sub, Mul, Div, Mod}[pick(0, 4)]}, {size(), size()});
    }
  }

  Window window(bool may_be_same) {
    Window result{{pick(1, 3)}, {pick(1, 3)}, {pick(1, 2)}, {0}, {0}};
    if (may_be_same && pick(0, 2) == 0) {
      result.padding = Padding::SameUpper;
    } else {
      result.pads_before = {pick(0, 2)};
      result.pads_after = {pick(0, 2)};
    }
    return result;
  }

  ValueId reshape(ValueId x) {
    std::vector<ValueId> sizes = {size(), size(), size()};
    sizes[axis()] = list({-1});
    // Inference takes an open size at its word, and so leaves out the 0 that copies another.
    for (const ValueId value : sizes) {
      if (tensors_.at(value).values<int64_t>()[0] == 0 && graph_.constant(value) == nullptr) {
        fail("open 0");
      }
    }
    return add(op::Reshape{}, {x, join(sizes)});
  }

  ValueId new_map() {
    const ValueId x = any(maps_);
    switch (pick(0, 9)) {
      case 0: return add(op::Binary{}, {x, any(maps_)});
      case 1: return add(op::Concat{axis()}, {x, any(maps_)});
      case 2: return add(op::Pool{op::Pool::Kind::Max, window(true), pick(0, 1) == 0}, {x});
      case 3: {
        const Window taps = window(false);
        return add(op::ConvTranspose{taps},
                   {x, constant(Tensor::zeros(DType::Float32, {4, 4, taps.size[0]}))});
      }
      case 4: {
        const ValueId end = pick(0, 1) == 0 ? list({INT64_MAX}) : size();
        return add(op::Slice{{axis()}}, {x, pick(0, 1) == 0 ? list({0}) : size(), end, size()});
      }
      case 5:
        return add(op::Pad{}, {x, join({list({0, 0}), size(), list({0, 0}), size()}),
                               constant(Tensor::scalar(0.0F))});
      case 6: return add(op::Expand{}, {x, join({size(), list({1}), size()})});
      case 7: return add(op::Tile{}, {x, join({size(), list({1, 2})})});
      case 8:
        return add(
            op::Resize{},
            {x, constant(Tensor::vector<float>({1, 1, static_cast<float>(pick(1, 4)) / 2}))});
      default: return reshape(x);
    }
  }

  ValueId add(const Op& op, const std::vector<ValueId>& inputs) {
    std::vector<Tensor> operands;
    operands.reserve(inputs.size());
    for (const ValueId input : inputs) operands.push_back(tensors_.at(input));
    const Tensor result = reference::evaluate(op, operands)[0];
    ValueId value = 0;
    EXPECT_NO_THROW(value = graph_.add(op, inputs)) << op_name(op) << " ran, but was refused";
    SCOPED_TRACE(op_name(op));
    return record(value, result);
  }

  ValueId record(ValueId value, const Tensor& tensor) {
    const Fact& fact = graph_.fact(value);
    EXPECT_EQ(fact.dtype, tensor.dtype());
    check_claims(fact.dims, tensor.shape());
    if (fact.elements) check_claims(*fact.elements, to_vector<int64_t>(tensor));
    tensors_[value] = tensor;
    return value;
  }

  /// A Dim may not be a different distance from any earlier one than their values are.
  void check_claims(const Dims& dims, const Shape& values) {
    ASSERT_EQ(dims.size(), values.size());
    for (size_t i = 0; i < dims.size(); ++i) {
      EXPECT_TRUE(!dims[i].is_non_negative() || values[i] >= 0);
      const auto related = std::ranges::find_if(seen_, [&](const auto& earlier) {
        return same(dims[i], earlier.first) || differ(dims[i], earlier.first);
      });
      if (related == seen_.end()) {
        seen_.emplace_back(dims[i], values[i]);
      } else {
        EXPECT_EQ((dims[i] - related->first).constant(), values[i] - related->second);
      }
    }
  }

  testing::Random random_;
  Graph graph_;
  std::map<ValueId, Tensor> tensors_;
  std::vector<ValueId> maps_;   // Float tensors of rank 3.
  std::vector<ValueId> sizes_;  // Int64 vectors of length 1.
  std::vector<std::pair<Dim, int64_t>> seen_ = {{0, 0}};
};

TEST(Symbols, AgreeWithWhatIsComputed) {
  std::set<std::string> ops;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Experiment experiment(seed);
    for (int step = 0; step < 50; ++step) {
      if (const auto name = experiment.grow()) ops.insert(*name);
    }
  }
  EXPECT_THAT(
      ops, ::testing::IsSupersetOf({"Add", "Concat", "ConvTranspose", "Div", "Expand", "MaxPool",
                                    "Mod", "Pad", "Reshape", "Resize", "Select", "Slice", "Tile"}));
}

}  // namespace
}  // namespace octavo
