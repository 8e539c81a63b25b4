#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "octavo/formats/common/term.h"
#include "octavo/formats/tensorflow/flat_graph.h"
#include "octavo/formats/tensorflow/noise.h"
#include "octavo/formats/tensorflow/tensors.h"
#include "octavo/formats/tensorflow/variables.h"

namespace octavo::tensorflow {

/// Where a model's constants and variables get their values.
struct Weights {
  bool is_mapped = false;  ///< See TensorDecoder.
  Variables* variables = nullptr;
  std::map<std::string, Tensor> captures;  ///< By the name of a placeholder.

  /// Whether a caller must supply the step's value.
  bool needs_feeding(const Step& step) const;
};

/// What a tensor of the file stands for.
struct Binding {
  static constexpr int kNone = -1;
  ValueId value = kNone;
  /// In place of `value`: a constant or variable, which is read only if an op needs it.
  StepId stored = kNone;
  bool is_known = true;        ///< False for the result of an Opaque node: its Fact is a guess.
  bool is_handle = false;      ///< A resource variable itself, through which an op could write it.
  std::optional<Noise> noise;  ///< What is known of an Opaque node's random numbers.
  StepId transform = kNone;    ///< The RFFT whose complex result an Opaque node stands for.
};

/// Translates, on demand, the steps that a tensor depends on.
///
/// Steps that are reached only by control edges are run too, and pruned later. That shows which
/// branches are dead, which assertions always fail, and which variables are written.
class Importer {
 public:
  /// All three must outlive this, and `graph` must have reached whatever is asked for.
  Importer(const FlatGraph& graph, const Weights& weights, Builder& builder);

  /// Makes `binding` stand for the tensor, whatever makes it in the file.
  void feed(Edge edge, Binding binding) { feeds_[edge] = binding; }
  /// The result has a `value`.
  Binding read(Edge edge);

  /// To be called once, after `read`: makes one of `outputs` depend on the Opaque nodes that must
  /// be reported though nothing reads them.
  void attach_refusals(std::vector<Binding>& outputs);

 private:
  struct Outcome {
    enum class State : uint8_t { Waiting, Running, Live, Dead };
    State state = State::Waiting;
    std::vector<Binding> outputs;
    bool is_opaque = false;    ///< Its one binding stands for every output.
    std::optional<int> taken;  ///< The one live output of a Switch on a constant.
    /// The computed condition of the branch that the step is in.
    std::optional<Binding> condition;
  };

  void run(StepId root);
  bool is_dead(Edge edge) const;
  bool is_back_edge(const Step& step, Edge edge) const;
  std::optional<Binding> condition_of(Edge edge) const;
  void finish(StepId id);
  Binding binding_of(Edge edge);
  std::vector<Binding> inputs_of(const Step& step);
  Binding loaded(Binding binding);
  Tensor read_stored(const Step& step);

  void finish_placeholder(StepId id);
  void finish_forward(StepId id);
  void finish_assert(StepId id);
  void finish_switch(StepId id);
  void finish_merge(StepId id);
  void finish_compute(StepId id);
  /// Whether the step makes or takes noise in a way that can be followed.
  bool finish_noise(StepId id, const std::vector<Binding>& inputs);
  std::vector<Binding> translate(const Step& step, const std::vector<Binding>& inputs);

  Binding add_opaque(Edge edge, const std::vector<Binding>& inputs, std::string_view reason);
  void refuse(StepId id, const std::vector<Binding>& inputs, std::string_view reason);
  void attach(Binding& output, StepId cause, const std::vector<Binding>& inputs,
              std::string reason);

  const FlatGraph& graph_;
  const Weights& weights_;
  Builder& builder_;
  TensorDecoder decoder_;
  std::map<Edge, Binding> feeds_;
  std::vector<Outcome> outcomes_;
  std::map<StepId, Binding> loaded_;
  std::vector<StepId> writes_;
  Edges back_edges_;
};

}  // namespace octavo::tensorflow
