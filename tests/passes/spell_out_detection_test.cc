#include "octavo/passes/spell_out_detection.h"

#include <gtest/gtest.h>

#include "octavo/ir/nesting.h"
#include "octavo/passes/passes.h"
#include "octavo/reference/reference.h"
#include "support/regions.h"

namespace octavo::testing {
namespace {

/// A reader simplifies what a writer has spelled out, so that must keep the values too.
void expect_same_values(const OneNode& node, Graph (*spell_out)(Graph)) {
  const std::vector<Tensor> expected = reference::evaluate(node.op, node.inputs);
  for (const bool open : {false, true}) {
    const Graph plain = spell_out(node.graph(open));
    for_each_node(plain, [&](const Graph& /*owner*/, const Node& step) {
      EXPECT_NE(step.op.index(), node.op.index());
    });
    for (const Graph& graph : {plain, simplify(plain)}) {
      const std::vector<Tensor> found = reference::run(graph, node.inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_TRUE(all_close(found[i], expected[i], 1e-5, 1e-5)) << "open: " << open;
      }
    }
  }
}

TEST(SpellOutDetection, Crops) {
  Random random(1);
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    expect_same_values(awkward_crop(random, pick(random, 1, 3)), spell_out_crops);
  }
}

TEST(SpellOutDetection, RoiAlign) {
  Random random(2);
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    expect_same_values(awkward_roi_align(random, pick(random, 1, 3)), spell_out_roi_align);
  }
}

TEST(SpellOutDetection, SoftNms) {
  Random random(3);
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t count = trial;
    const Detections detections = {random_tensor(random, {count, 4}),
                                   random_tensor(random, {count}), pick(random, 0, 40), 0.3F,
                                   trial % 2 == 0 ? kAnyScore : 0.1F};
    expect_same_values(soft_nms(detections, trial % 3 == 0 ? 0 : 0.4F), spell_out_soft_nms);
  }
}

}  // namespace
}  // namespace octavo::testing
