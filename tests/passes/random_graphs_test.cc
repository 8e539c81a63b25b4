// Every pass keeps the results of random graphs.
#include <algorithm>

#include "octavo/passes/axes.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/transposes.h"
#include "passes/net.h"

namespace octavo::testing {
namespace {

class RandomGraph {
 public:
  /// With `rounding`, it has Quantize nodes, which turn the least change in a float into a step.
  RandomGraph(unsigned seed, bool rounding) : net_(seed), rounding_(rounding) {
    Shape shape = {choose(1, 2), 2 * choose(1, 3), choose(1, 4), choose(2, 4)};
    for (int64_t& size : shape) size = choose(0, 4) == 0 ? -size : size;
    terms_ = {net_.input(shape)};
    for (int i = 0; i < 14; ++i) {
      const Term next = step(choose(0, 3) == 0 ? any_term() : terms_.back());
      if (next.fact().rank() >= 2 && next.fact().rank() <= 5) terms_.push_back(next);
    }
    any_term().shown();
    graph_ = net_.finish(terms_.back());
  }

  const Graph& graph() const { return graph_; }
  void expect_same_results(const Graph& after, double tolerance) const {
    net_.expect_same_results(graph_, after, tolerance);
  }

 private:
  int choose(int low, int64_t high) { return static_cast<int>(pick(net_.random, low, high)); }
  Term any_term() { return terms_[choose(0, std::ssize(terms_) - 1)]; }

  /// Another term with x's sizes on every axis but `free_axis`, or else x.
  Term partner(Term x, int free_axis = -1) {
    for (const Term& term : terms_) {
      Dims dims = term.fact().dims;
      if (term.fact().rank() != x.fact().rank()) continue;
      if (free_axis >= 0) dims[free_axis] = x.fact().dims[free_axis];
      if (same(dims, x.fact().dims)) return term;
    }
    return x;
  }

  Term broadcast_constant(Term x) {
    Shape shape = x.fact().shape();
    for (int64_t& size : shape) size = size == kOpen || choose(0, 2) > 0 ? 1 : size;
    return net_.weights({shape.begin() + choose(0, std::ssize(shape)), shape.end()});
  }

  Shape list(int length, int low, int high) {
    Shape values(length, low);
    values[choose(0, length - 1)] = high;
    return values;
  }

  Term layer(Term x) {
    const Layout layout = choose(0, 3) == 0 ? Layout::ChannelsLast : Layout::ChannelsFirst;
    const Dims& dims = x.fact().dims;
    if (dims.size() == 2 ||
        !(layout == Layout::ChannelsFirst ? dims[1] : dims.back()).is_constant()) {
      return dims.back().is_constant() ? x.dense(4) : x;
    }
    return x.conv(2 * choose(1, 2), 1, layout);
  }

  /// Merges `axis` with the next, or splits it in two, by sizes that the graph computes.
  Term reshaped(Term x, int axis) {
    const Dim& size = x.fact().dims[axis];
    const bool split = size.is_constant() && size.constant() % 2 == 0 && choose(0, 1) == 0;
    std::vector<Term> sizes;
    for (int i = 0; i < x.fact().rank(); ++i) {
      if (i == axis && split) {
        sizes.insert(sizes.end(), {net_.sizes({2}), x.size(i) / 2});
      } else if (i == axis + 1 && !split) {
        sizes.back() = sizes.back() * x.size(i);
      } else {
        sizes.push_back(x.size(i));
      }
    }
    return x.then(op::Reshape{}, {concat(0, sizes)});
  }

  Term step(Term x) {
    const int rank = x.fact().rank();
    const int axis = choose(0, rank - 1);
    Permutation permutation = identity_permutation(rank);
    std::ranges::shuffle(permutation, net_.random);
    switch (choose(0, 23)) {
      case 0:
      case 1: return x.transpose(permutation);
      case 2:
      case 3: return reshaped(x, axis);
      case 4: return x.relu();
      case 5: return x * broadcast_constant(x);
      case 6: return broadcast_constant(x) - x;
      case 7: return x + partner(x);
      case 8: return concat(axis, {x, partner(x, axis)});
      case 9: return x.slice(axis, 0, INT64_MAX, 2);
      case 10: return x.pad(list(2 * rank, 0, 1), choose(0, 1));
      case 11: return x.mean({axis}, choose(0, 1) == 0);
      case 12: return x - x.mean({0}, false);
      case 13: return x.then(op::Reduce{op::Reduce::Kind::Max, {axis}}).then(op::Squeeze{{axis}});
      case 14: return x.then(op::Unsqueeze{{choose(0, rank)}});
      case 15: return x.then(op::Softmax{axis});
      case 16: return x.pick(axis, -1);
      case 17: return x.then(op::Gather{axis}, {net_.sizes({0, -1, -1, 0}).reshape({2, 2})});
      case 18: return x.then(op::Tile{}, {net_.sizes(list(rank, 1, 2))});
      case 19: return x.then(op::Resize{}, {net_.sizes(list(rank, 1, 2)).then(op::Cast{})});
      default: return rounded(layer(rounded(x)));
    }
  }

  Term rounded(Term x) {
    return rounding_ ? x.rounded({0.05F, choose(0, 1) * -128}, DType::Int8) : x;
  }

  Net net_;
  bool rounding_;
  std::vector<Term> terms_;
  Graph graph_;
};

constexpr unsigned kSeeds = 400;
constexpr double kTolerance = 1e-4;

TEST(RandomGraphs, SimplifyKeepsResults) {
  for (unsigned seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraph random(seed, false);
    const Graph simple = simplify(random.graph());
    random.expect_same_results(simple, kTolerance);
  }
}

TEST(RandomGraphs, LayoutsConvertInBothDirections) {
  for (unsigned seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraph random(seed, false);
    Graph graph = random.graph();
    for (const Layout layout : {Layout::ChannelsLast, Layout::ChannelsFirst}) {
      graph = convert_layout(graph, layout);
      random.expect_same_results(graph, kTolerance);
      for (const Node& node : graph.nodes()) EXPECT_EQ(layout_of(node.op).value_or(layout), layout);
    }
  }
}

TEST(RandomGraphs, CarryingTransposesNeverAddsWork) {
  for (unsigned seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    const RandomGraph random(seed, false);
    EXPECT_LE(transposed_elements(carry_transposes(random.graph(), std::nullopt)),
              transposed_elements(random.graph()))
        << seed;
  }
}

TEST(RandomGraphs, IntegerPassesKeepEveryBit) {
  for (unsigned seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomGraph random(seed, true);
    random.expect_same_results(make_activations_unsigned(move_data_as_integers(random.graph())), 0);
  }
}

}  // namespace
}  // namespace octavo::testing
