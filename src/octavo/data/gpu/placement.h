// Which nodes may run where, and how a value comes to be on the GPU.
#pragma once

#include "octavo/data/pipeline.h"
#include "octavo/data/pipeline/ops/ops.h"

namespace octavo::data {

/// Whether the port, which must exist, gives its values on the GPU.
bool is_on_gpu(const Definition& definition, Port port);

/// For a node whose ports exist. Throws if its op or its inputs do not suit its device, or if that
/// needs a GPU and there is none.
void check_placement(const Definition& definition, const Node& node);

/// The op with its result on the GPU. If the input of one that runs there is on the host, the host
/// first does all that is planned for it.
Operator placed_on_gpu(Operator op, Placement device, Slot input);

}  // namespace octavo::data
