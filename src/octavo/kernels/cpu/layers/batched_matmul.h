#pragma once

#include <vector>

#include "octavo/base/thread_pool.h"
#include "octavo/kernels/cpu/layers/packing.h"

namespace octavo::cpu {

/// Float matrix products whose right side is known only in the call, as in attention. Each task
/// packs one panel of it and runs the matrix tile.
class BatchedMatMul {
 public:
  /// Which matrix of each side one product takes.
  struct Pair {
    int64_t left = 0;
    int64_t right = 0;
  };
  struct Sizes {
    std::vector<Pair> products;
    int64_t rows = 0;
    int64_t depth = 0;  ///< May be 0.
    int64_t columns = 0;
    bool right_transposed = false;
  };

  /// `arithmetic` has a float input.
  BatchedMatMul(Isa isa, Sizes sizes, const Arithmetic& arithmetic, int threads);

  size_t scratch_bytes() const { return threads_ * panel_bytes_; }
  void run(const LayerMemory& memory, const float* right, ThreadPool& pool) const;

 private:
  void pack(const Panel& panel, const float* right, float* packed) const;
  void run_piece(int64_t piece, const LayerMemory& memory, const float* right, float* packed) const;

  Sizes sizes_;
  MatrixTiles tiles_;
  Epilogue epilogue_;
  std::vector<Panel> panels_;
  int threads_;
  size_t panel_bytes_;
  int64_t row_blocks_;
};

}  // namespace octavo::cpu
