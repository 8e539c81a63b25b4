#include "octavo/ir/ops/special.h"

#include "octavo/ir/ops/inference.h"

namespace octavo::inference {

Facts outputs(const op::Probe& op, const Inputs& inputs) {
  expect_dtype(inputs.expect(1), DType::Float32, "the input");
  expect_between(op.slot, 0, INT32_MAX, "the slot");
  return {};
}

Facts outputs(const op::Opaque& op, const Inputs& /*inputs*/) {
  Facts facts;
  for (const op::Opaque::Output& output : op.outputs) {
    facts.push_back({output.dtype, to_dims(output.shape)});
  }
  return facts;
}

}  // namespace octavo::inference
