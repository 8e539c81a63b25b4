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

/// Builds layers in one layout, with or without quantization after each op.
struct Source {
  Layout layout;
  bool quantized;

  bool is_first() const { return layout == Layout::ChannelsFirst; }
  int channel_axis() const { return is_first() ? 1 : 3; }
  /// Sizes or pads in this layout.
  Shape axes(int64_t batch, int64_t height, int64_t width, int64_t channels) const {
    return is_first() ? Shape{batch, channels, height, width}
                      : Shape{batch, height, width, channels};
  }
  Term round(Term x) const { return quantized ? x.rounded({0.25F, 3}, DType::Int8) : x; }
  Term conv(Term x) const { return round(x.conv(6, 1, layout)); }
  Term pooled(Term x, bool keep_dims) const {
    return round(x.mean(is_first() ? std::vector{2, 3} : std::vector{1, 2}, keep_dims));
  }
  Term dense(Term x, bool by_rows) const {
    const int64_t inputs = x.fact().shape().back();
    const Shape shape = by_rows ? Shape{6, inputs} : Shape{inputs, 6};
    const Term weights =
        quantized ? x.net->quantized_weights(shape, by_rows ? 0 : 1) : x.net->weights(shape);
    return round(x.then(op::MatMul{by_rows}, {weights}));
  }
};

using Block = Term (*)(const Source& s, Term x);

const std::vector<std::pair<std::string, Block>> kBlocks = {
    {"squeeze and excite",
     [](const Source& s, Term x) {
       return x * s.round(s.conv(s.pooled(x, true)).then(UnaryKind::Sigmoid));
     }},
    {"squeeze and excite by reshapes",
     [](const Source& s, Term x) {
       return x * s.conv(s.round(s.pooled(x, false).reshape(s.axes(-1, 1, 1, 6))));
     }},
    {"squeeze and excite by dense layers",
     [](const Source& s, Term x) {
       return x * s.round(s.dense(s.pooled(x, false), true).reshape(s.axes(-1, 1, 1, 6)));
     }},
    {"concatenation",
     [](const Source& s, Term x) { return concat(s.channel_axis(), {x, s.conv(x)}); }},
    {"padding",
     [](const Source& s, Term x) {
       Shape pads = s.axes(0, 1, 2, 0);
       for (const int64_t pad : s.axes(0, 0, 1, 3)) pads.push_back(pad);
       return x.pad(pads);
     }},
    {"resizing",
     [](const Source& s, Term x) {
       const Term scales = x.net->sizes(s.axes(1, 2, 3, 1)).then(op::Cast{DType::Float32});
       return x.then(op::Resize{op::Interpolation::Linear}, {scales});
     }},
    {"spatial attention",
     [](const Source& s, Term x) { return x * s.round(x.mean({s.channel_axis()})); }},
    {"channel shuffle",
     [](const Source& s, Term x) {
       const Term split =
           s.round(x.reshape(s.is_first() ? Shape{0, 2, 3, 4, 5} : Shape{0, 4, 5, 2, 3}));
       const Term swapped = s.round(
           split.transpose(s.is_first() ? std::vector{0, 2, 1, 3, 4} : std::vector{0, 1, 2, 4, 3}));
       return swapped.reshape(s.axes(0, 4, 5, 6));
     }},
};

/// How many transposes there are after the first Conv.
int64_t transposes_left(const Source& s, const std::function<Term(Term)>& build) {
  Net n;
  const Graph before = n.finish(build(s.conv(s.round(n.input(s.axes(-2, 4, 5, 3))))));
  const Graph after =
      convert_layout(before, s.is_first() ? Layout::ChannelsLast : Layout::ChannelsFirst);
  n.expect_same_results(before, after, 1e-5);
  const auto inside = std::ranges::subrange(
      std::ranges::find_if(after.nodes(), &Node::is<op::Conv>), after.nodes().end());
  return std::ranges::count_if(inside, &Node::is<op::Transpose>);
}

TEST(ConvertLayout, LeavesNoTransposesBetweenLayersEitherWay) {
  for (const Layout layout : {Layout::ChannelsFirst, Layout::ChannelsLast}) {
    for (const bool quantized : {false, true}) {
      const Source s{layout, quantized};
      SCOPED_TRACE(std::string(s.is_first() ? "first" : "last") + (quantized ? ", quantized" : ""));
      for (const auto& block : kBlocks) {
        const auto build = [&](Term x) {
          return s.pooled(s.conv(s.round(block.second(s, x))), false);
        };
        // A shuffle is a transpose in either layout.
        EXPECT_LE(transposes_left(s, build), block.first == "channel shuffle" ? 1 : 0)
            << block.first;
      }
      for (const bool by_rows : {false, true}) {
        const auto classify = [&](Term x) { return s.dense(s.round(x.reshape({0, -1})), by_rows); };
        EXPECT_EQ(transposes_left(s, classify), 0) << "flattening";
      }
    }
  }
}

TEST(ConvertLayout, CancelsTheTransposesAroundLayerNorm) {
  for (const bool quantized : {false, true}) {
    const Source s{Layout::ChannelsFirst, quantized};
    const auto build = [&](Term x) {
      const Term rows = s.round(s.conv(x).transpose({0, 2, 3, 1}));
      const Term normal = rows.then(op::LayerNorm{}, {x.net->weights({6}), x.net->weights({6})});
      const Term branch = s.round(s.dense(s.round(normal), false).transpose({0, 3, 1, 2}));
      return s.pooled(s.conv(s.round(x + branch)), false);
    };
    EXPECT_EQ(transposes_left(s, build), 0);
  }
}

TEST(ConvertLayout, ProbesTheStoredTensor) {
  Net n;
  const Term x = stem(n);
  n.add_all(op::Probe{}, {x.id});
  EXPECT_EQ(ops_of(to_channels_last(n.finish(x.conv(2)))), "Transpose Conv Probe Conv Transpose");
}

}  // namespace
}  // namespace octavo::testing
