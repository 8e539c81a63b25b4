#pragma once

#include <memory>
#include <set>
#include <string>

#include "octavo/quantize/comparison.h"
#include "octavo/quantize/float_nodes.h"
#include "octavo/quantize/recipe.h"

namespace octavo::quantizer {

/// A prepared float graph, what is known of it, and the choices made so far: all that a quantized
/// graph is built from. A copy is cheap, so a choice can be tried on one.
class Draft {
 public:
  /// It has no statistics yet. `options` must outlive this.
  Draft(Graph prepared, const Options& options);

  const Options& options() const { return *options_; }
  const Target& target() const { return *target_; }
  const Demands& demands() const { return demands_; }
  const Graph& graph() const { return *graph_; }
  const FloatNodes& in_float() const { return in_float_; }
  const Placement& placement() const { return placement_; }
  const Statistics& statistics() const { return *statistics_; }

  /// Whether the parts of a concatenated output might have to share a scale, or be split.
  bool minds_output_parts() const;
  /// The computed values whose statistics a recipe needs.
  std::set<ValueId> values_to_probe() const;
  /// Those of them that have none yet.
  std::set<ValueId> gaps() const;

  /// Measures the gaps, and with `means` also what `Tuning::correct_biases` needs.
  void calibrate(const data::Samples& samples, const Job& job, bool means);
  /// Takes statistics that were measured elsewhere. Once there is no gap, layers whose input has no
  /// range stay in float.
  void adopt(Statistics statistics);
  /// Takes the statistics of a few samples, which leave in float only what they never reach.
  void adopt_for_trial(Statistics statistics);
  /// Takes exact parameters for some values, in place of statistics.
  void adopt(const std::map<ValueId, Affine>& given);

  /// Throws InputError if the demands forbid it, or nothing is left to quantize.
  void keep_in_float(const NodeSet& nodes, const std::string& reason);
  /// The same to meet the limits. The report then also names the nodes that have no weights.
  void raise(const NodeSet& nodes, const std::string& reason);

  /// By origin, as the recipe takes them.
  std::map<ValueId, Range> ranges() const;
  Recipe recipe(ThreadPool& pool) const;
  /// The graph with Quantize and Dequantize nodes, and float inputs and outputs. It is flat if
  /// this draft's is.
  Graph build(ThreadPool& pool) const { return build(placement_, pool); }
  /// `placement` quantizes no value that this draft's does not.
  Graph build(const Placement& placement, ThreadPool& pool) const;

  Tuning tuning;

 private:
  /// Gives whether no gap is left. What no sample reached is then in float.
  bool take(Statistics statistics);

  const Options* options_;
  const Target* target_;
  Demands demands_;
  std::shared_ptr<const Graph> graph_;
  FloatNodes in_float_;
  Placement placement_;
  std::shared_ptr<const Statistics> statistics_;
};

/// Measures a quantized graph on `job`'s device, without reporting progress.
Evaluation trial(Graph quantized, Comparison& comparison, const Job& job);

}  // namespace octavo::quantizer
