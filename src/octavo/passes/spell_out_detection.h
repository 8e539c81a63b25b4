// Restating the ops on boxes in plain ones, for the formats that lack them.
//
// Each function reaches into bodies, and gives the graph itself if it has no such op. Samples lie
// exactly where the op's do, so results differ only by the rounding of their sums.
#pragma once

#include "octavo/ir/graph.h"

namespace octavo {

/// CropAndResize becomes Gather, Select and arithmetic, on at most four axes.
Graph spell_out_crops(Graph graph);

/// RoiAlign becomes the same. Unless a bin has 1 or 2 samples along each axis, they are in a Loop.
Graph spell_out_roi_align(Graph graph);

/// SoftNms becomes a Loop that keeps one box in each iteration.
Graph spell_out_soft_nms(Graph graph);

}  // namespace octavo
