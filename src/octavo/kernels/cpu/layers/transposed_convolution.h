#pragma once

#include "octavo/kernels/cpu/layers/convolution.h"

namespace octavo::cpu {

/// The stride-1 convolution that gives every phase of a transposed one. Its output channels run as
/// (group, phase, channel).
Filters phase_filters(const Filters& filters);
/// Its sizes. The padding in `geometry` is what is cut from the start of the full result.
Geometry geometry_of_phases(const Spatial<WindowAxis>& window, Geometry geometry);

/// A transposed convolution, run as an ordinary one.
///
/// Outputs whose positions are equal modulo the stride (a phase) use the same taps. So a stride-1
/// convolution computes every phase as its own channels, and a copy interleaves them.
class TransposedConvolution {
 public:
  /// As for Convolution, but with no residual.
  TransposedConvolution(Isa isa, const Filters& filters, const Arithmetic& arithmetic);

  class Schedule {
   public:
    /// The padding in `geometry` is what is cut from the start of the full result.
    Schedule(const TransposedConvolution& layer, const Geometry& geometry, int threads);

    size_t scratch_bytes() const { return phase_bytes_ + phases_.scratch_bytes(); }
    void run(const LayerMemory& memory, ThreadPool& pool) const;

   private:
    void interleave_line(int64_t line, const std::byte* phases, std::byte* output) const;

    const TransposedConvolution* layer_;
    Geometry geometry_;
    Geometry phase_geometry_;
    Convolution::Schedule phases_;
    size_t phase_bytes_;
  };

 private:
  Spatial<WindowAxis> window_;
  int64_t groups_;
  int64_t group_outputs_;
  Convolution phases_;
};

}  // namespace octavo::cpu
