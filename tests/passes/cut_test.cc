#include "octavo/ir/verify.h"
#include "octavo/passes/passes.h"
#include "passes/net.h"

namespace octavo::testing {
namespace {

/// Decode(input0) -> features -> sum with input1 -> scores -> Suppress
Graph detector() {
  Net n;
  const auto opaque = [](const char* name) {
    return op::Opaque{name, "unknown op", {{DType::Float32, {kOpen, 3}}}};
  };
  const Term pixels = n.input({9}, DType::UInt8).then(opaque("Decode")).named("pixels");
  const Term features = pixels.dense(4).named("features");
  return n.finish((features + n.input({4})).named("scores").then(opaque("Suppress")));
}

std::string ports_of(const Graph& graph) {
  std::string text;
  for (const TensorInfo& port : graph.input_infos())
    text += port.name + to_string(port.shape) + " ";
  text += "->";
  for (const Port& port : graph.outputs()) text += " " + port.name;
  return text;
}

TEST(Cut, KeepsWhatLiesBetweenTheNames) {
  struct Row {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::string ops;
    std::string ports;
  };
  const std::vector<Row> rows = {
      {{}, {}, "Decode MatMul Add Suppress", "input0[9] input1[4] -> output0"},
      {{"pixels"}, {}, "MatMul Add Suppress", "pixels[?,3] input1[4] -> output0"},
      {{}, {"features"}, "Decode MatMul", "input0[9] -> features"},
      {{"input1", "pixels"},
       {"scores", "features"},
       "MatMul Add",
       "input1[4] pixels[?,3] -> scores features"},
  };
  for (const Row& row : rows) {
    const Graph part = cut(detector(), row.inputs, row.outputs);
    EXPECT_EQ(ops_of(part), row.ops);
    EXPECT_EQ(ports_of(part), row.ports);
  }
}

TEST(Cut, ReportsNodesThatTheRemovedOnesLeftUnread) {
  Net n;
  const Term decoded = n.input({9}).then(op::Opaque{"Decode", "unknown op", {{}}}).named("decoded");
  const Graph graph = n.finish(decoded.then(op::Opaque{"Conv", "", {{}}}).named("features"));
  EXPECT_THAT([&] { require_supported(cut(graph, {"decoded"}, {})); },
              throws_with<UnsupportedError>("Conv", "cut off"));
  EXPECT_EQ(cut(graph, {}, {"features"}).nodes()[1].as<op::Opaque>()->reason, "");
}

TEST(Cut, RefusesNamesThatItCannotHonour) {
  EXPECT_THAT([] { cut(detector(), {}, {"score"}); }, throws_with("'score'", "are 'scores'"));
  EXPECT_THAT([] { cut(detector(), {}, {"scores", "scores"}); }, throws_with("'scores'", "twice"));
  EXPECT_THAT([] { cut(detector(), {"scores"}, {"features"}); },
              throws_with("no output depends on 'scores'"));
}

}  // namespace
}  // namespace octavo::testing
