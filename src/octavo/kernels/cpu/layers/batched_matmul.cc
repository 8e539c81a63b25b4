#include "octavo/kernels/cpu/layers/batched_matmul.h"

#include <algorithm>
#include <utility>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/tasks.h"
#include "octavo/tensor/memory.h"

namespace octavo::cpu {
namespace {

/// Rows that share one packing of a panel.
constexpr int64_t kBlockRows = 512;
/// In nanoseconds, as the costs in tasks.h are.
constexpr double kMultiplyAddCost = 0.01;

}  // namespace

BatchedMatMul::BatchedMatMul(Isa isa, Sizes sizes, const Arithmetic& arithmetic, int threads)
    : sizes_(std::move(sizes)),
      tiles_(matrix_tiles(isa)),
      epilogue_(isa, arithmetic, sizes_.columns, {}),
      panels_(split_into_panels(sizes_.columns, tiles_.lanes, tiles_.max_vectors)),
      threads_(threads),
      panel_bytes_(round_up(
          std::max<int64_t>(sizes_.depth, 1) * panels_.front().vectors * tiles_.lanes * kStepBytes,
          kAlignment)),
      row_blocks_(ceil_div(sizes_.rows, kBlockRows)) {}

void BatchedMatMul::run(const LayerMemory& memory, const float* right, ThreadPool& pool) const {
  const int64_t pieces = std::ssize(sizes_.products) * row_blocks_ * std::ssize(panels_);
  const int64_t piece_work =
      std::min(sizes_.rows, kBlockRows) * static_cast<int64_t>(panel_bytes_) / kStepBytes;
  const double piece_cost = kMultiplyAddCost * static_cast<double>(piece_work);
  for_each_range(pool, pieces, piece_cost, [&](int64_t begin, int64_t end, int worker) {
    auto* packed = reinterpret_cast<float*>(memory.scratch + (worker * panel_bytes_));
    for (int64_t piece = begin; piece < end; ++piece) {
      run_piece(piece, memory, right, packed);
    }
  });
}

void BatchedMatMul::pack(const Panel& panel, const float* right, float* packed) const {
  const int64_t width = int64_t{panel.vectors} * tiles_.lanes;
  const int64_t depth = sizes_.depth;
  if (panel.channels < width || depth == 0)
    std::fill_n(packed, std::max<int64_t>(depth, 1) * width, 0.0F);
  if (sizes_.right_transposed) {
    for (int64_t channel = 0; channel < panel.channels; ++channel) {
      const float* from = right + ((panel.first_channel + channel) * depth);
      for (int64_t k = 0; k < depth; ++k) packed[(k * width) + channel] = from[k];
    }
  } else {
    for (int64_t k = 0; k < depth; ++k) {
      std::copy_n(right + (k * sizes_.columns) + panel.first_channel, panel.channels,
                  packed + (k * width));
    }
  }
}

void BatchedMatMul::run_piece(int64_t piece, const LayerMemory& memory, const float* right,
                              float* packed) const {
  const Panel& panel = panels_[piece % panels_.size()];
  const int64_t block = piece / std::ssize(panels_) % row_blocks_;
  const int64_t product = piece / std::ssize(panels_) / row_blocks_;
  const Pair& pair = sizes_.products[product];
  pack(panel, right + (pair.right * sizes_.depth * sizes_.columns), packed);

  static constexpr int64_t kOneSegment = 0;
  const auto* weights = reinterpret_cast<const std::byte*>(packed);
  const int64_t first_row = sizes_.rows * block / row_blocks_;
  const int64_t rows = (sizes_.rows * (block + 1) / row_blocks_) - first_row;
  const int64_t row_bytes = sizes_.depth * kStepBytes;
  const int64_t first_element = ((product * sizes_.rows) + first_row) * sizes_.columns;
  tiles_.float32({
      // A tile takes at least one step, so an empty sum multiplies the packed zeros by themselves.
      .input = row_bytes == 0
                   ? weights
                   : memory.input + (((pair.left * sizes_.rows) + first_row) * row_bytes),
      .pixel_step = row_bytes,
      .columns = rows,
      .pixels = rows,
      .offsets = {&kOneSegment, 1},
      .segment_bytes = std::max(row_bytes, kStepBytes),
      .live = {&kOneSegment, 1},
      .weights = weights,
      .vectors = panel.vectors,
      .epilogue = &epilogue_,
      .first_channel = panel.first_channel,
      .channels = panel.channels,
      .output_stride = sizes_.columns,
      .residual = memory.residual + (first_element * epilogue_.residual_size),
      .output = memory.output + (first_element * epilogue_.output_size),
  });
}

}  // namespace octavo::cpu
