#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "octavo/formats/tensorflow/scope.h"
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

/// Translates, on demand, the steps that some outputs depend on.
///
/// Steps that are reached only by control edges are run too, and pruned later. That shows which
/// branches are dead and which variables are written, and puts messages in their order.
class Importer {
 public:
  using Feeds = std::map<Edge, Binding>;

  /// The first three must outlive this, and `graph` must have reached the `outputs`. Each of
  /// `feeds` stands for its tensor, whatever makes that in the file.
  Importer(const FlatGraph& graph, const Weights& weights, Builder& builder, Feeds feeds,
           const Edges& outputs);

  /// One of the outputs. The result has a `value`.
  Binding read(Edge edge);
  /// To be called once, after `read`: makes `output` depend on Opaque nodes for the steps that
  /// write variables other than the `idle` ones, so that they are reported though nothing reads
  /// them.
  void attach_writes(Binding& output, const std::set<Edge>& idle);

  // For the readers of conditionals, loops and messages.

  const FlatGraph& graph() const { return graph_; }
  const Constructs& constructs() const { return constructs_; }
  Lists lists(const Site& site) const { return {site, may_join_}; }
  bool is_fed(Edge edge) const { return feeds_.contains(edge); }
  /// `FlatGraph::origin`, which stops where the model is cut.
  Edge origin(Edge edge) const {
    return graph_.origin(edge, [this](Edge passed) { return is_fed(passed); });
  }
  /// Runs what the edge needs. A dead one is refused.
  Binding evaluate(Scope& scope, Edge edge);
  /// With a `value` in the place of what is `stored`.
  Binding loaded(Binding binding);
  /// The same, and refused as `edge` if it is no tensor.
  Binding as_tensor(const Binding& binding, Edge edge);
  /// The result of an Opaque node that stands for the edge, and follows the `inputs`.
  Binding refusal(Edge edge, const Bindings& inputs, std::string_view reason);

 private:
  struct Visit;

  Scope& owner(Scope& scope, StepId id) const;
  Outcome& outcome_of(Scope& scope, StepId id) const { return owner(scope, id).outcomes[id]; }
  bool is_pending(Scope& scope, Edge edge) const;
  bool is_dead(Scope& scope, Edge edge) const;
  std::optional<Binding> condition_of(Scope& scope, Edge edge) const;
  Binding binding_of(Scope& scope, Edge edge);
  Bindings inputs_of(Scope& scope, const Step& step);

  void run(Scope& scope, Edge edge);
  void break_cycle(std::vector<Visit>& stack, const Outcome& running);
  std::optional<Edge> approach(Visit& visit);
  void build(Scope& scope, const Construct& construct, StepId end);
  std::optional<Edge> advance(Visit& visit);

  // In steps.cc.
  void finish(Scope& scope, StepId id);
  void finish_placeholder(Scope& scope, StepId id);
  void finish_forward(Scope& scope, StepId id);
  void finish_message(Scope& scope, StepId id);
  void finish_switch(Scope& scope, StepId id);
  void finish_merge(Scope& scope, StepId id);
  void finish_compute(Scope& scope, StepId id);
  /// Whether the step makes or takes noise in a way that can be followed.
  bool finish_noise(Scope& scope, StepId id, const Bindings& inputs);
  Bindings translate(const Site& site, const Step& step, const Bindings& inputs) const;
  Tensor read_stored(const Step& step);
  void refuse(Scope& scope, StepId id, const Bindings& inputs, std::string_view reason);

  const FlatGraph& graph_;
  const Weights& weights_;
  Builder& builder_;
  TensorDecoder decoder_;
  Feeds feeds_;
  Constructs constructs_;
  bool may_join_ = false;  ///< See Lists.
  Scope root_;
  std::map<StepId, Binding> loaded_;
  std::map<std::pair<Edge, std::string>, Binding> refusals_;
  std::set<StepId> writes_;
  /// Conditionals with a result that another of their results needs. Each gets an If of its own.
  std::set<const Construct*> split_;
  int depth_ = 0;
  int64_t steps_left_;
};

/// The outputs of each of the `ends`, which are some of a conditional's, on a computed `condition`.
std::vector<Bindings> read_branches(Importer& importer, Scope& scope, const Construct& construct,
                                    const std::vector<StepId>& ends, Term condition,
                                    bool is_silent);
/// The outputs of each of the loop's ends.
std::vector<Bindings> read_loop(Importer& importer, Scope& scope, const Construct& loop,
                                bool is_silent);
/// Adds an Assert, a Print or a PrintV2, whose inputs have been run.
void read_message(Importer& importer, Scope& scope, const Step& step, Term condition);

}  // namespace octavo::tensorflow
