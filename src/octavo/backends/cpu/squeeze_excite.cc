// Squeeze-and-excite as one step. It takes a sample at a time, which then stays in cache between
// its mean and its gating. What lies between those is lowered as anywhere else.
#include <algorithm>
#include <memory>

#include "octavo/backends/cpu/chain.h"
#include "octavo/backends/cpu/layer_group.h"
#include "octavo/kernels/cpu/codec.h"
#include "octavo/kernels/cpu/gating.h"
#include "octavo/kernels/cpu/tasks.h"
#include "octavo/passes/query.h"

namespace octavo::cpu {
namespace {

constexpr size_t kMostStages = 12;
constexpr size_t kMostStageInputs = 8;

/// A step between the mean and the gate, for one sample.
struct Stage {
  Kernel kernel;
  Operands operands;  ///< One input has no constant, and is the result of the stage before.
};

struct Excitation {
  Isa isa;
  Affine squeezed;  ///< x as the mean reads it,
  Affine gated;     ///< and as the product does.
  Affine output;
  std::optional<Affine> mean;
  std::optional<Affine> gate;
  std::vector<Stage> stages;  ///< In running order.
};

/// Whether the value has a row for each sample of `x`, of constant sizes.
bool has_sample_rows(const Fact& value, const Fact& x) {
  return value.rank() >= 2 && same(value.dims[0], x.dims[0]) &&
         std::all_of(value.dims.begin() + 1, value.dims.end(),
                     [](const Dim& size) { return size.is_constant(); });
}

Fact one_sample_of(const Fact& fact) {
  Fact sample{fact.dtype, fact.dims};
  sample.dims[0] = 1;
  return sample;
}

/// Whether the node takes the mean of each of x's channels.
bool is_squeeze(const Lowering& lowering, const Node& node, ValueId x) {
  const auto* reduce = node.as<op::Reduce>();
  if (reduce == nullptr || reduce->kind != op::Reduce::Kind::Mean) return false;
  const Source source = lowering.source(node.inputs[0]);
  const int rank = lowering.graph().fact(x).rank();
  return source.value == x && source.quantization && std::ssize(reduce->axes) == rank - 2 &&
         reduce->axes.front() == 1 && reduce->axes.back() == rank - 2;
}

/// The mean, if one line of layers, views and elementwise ops leads from it to `value`.
const Node* find_squeeze(const Lowering& lowering, ValueId value, ValueId x) {
  const Graph& graph = lowering.graph();
  for (size_t nodes = 0; nodes < kMostStages * kMostTabulatedNodes; ++nodes) {
    const Node* node = graph.producer(value);
    if (node == nullptr || !has_sample_rows(graph.fact(value), graph.fact(x))) return nullptr;
    if (is_squeeze(lowering, *node, x)) return node;
    if (!is_elementwise(*node) && !is_reshaping(*node) && !node->is<op::Conv, op::MatMul>()) break;
    const auto computed =
        std::ranges::find_if(node->inputs, [&](ValueId input) { return !is_stored(graph, input); });
    if (computed == node->inputs.end()) break;
    value = *computed;
  }
  return nullptr;
}

/// Puts the step that ends at `root` before the other stages, and gives the value that it reads.
std::optional<ValueId> add_stage(const Lowering& lowering, const Node& root,
                                 std::vector<Stage>& stages) {
  const Graph& graph = lowering.graph();
  if (is_reshaping(root)) return root.inputs[0];
  std::optional<Step> step = lower_layer(lowering, root);
  if (step && !has_weights(graph, *step->principal)) return std::nullopt;
  if (!step) step = lower_elementwise(lowering, root);
  if (!step || step->inputs.size() > kMostStageInputs) return std::nullopt;
  const Fact& output = graph.fact(root.output());
  Operands operands{.outputs = {one_sample_of(output)}};
  std::optional<ValueId> computed;
  for (const ValueId input : step->inputs) {
    const Fact& fact = graph.fact(input);
    if (is_stored(graph, input)) {
      if (fact.rank() == output.rank() && !fact.dims[0].is(1)) return std::nullopt;
      operands.inputs.push_back(Fact::of(stored_constant(graph, input)));
    } else {
      if (computed || fact.rank() != output.rank() || !has_sample_rows(fact, output)) {
        return std::nullopt;
      }
      computed = input;
      operands.inputs.push_back(one_sample_of(fact));
    }
  }
  if (step->kernel) stages.insert(stages.begin(), {std::move(step->kernel), std::move(operands)});
  return computed;
}

std::optional<Excitation> match(const Lowering& lowering, const Source& x, const Source& gate,
                                Affine output) {
  const Graph& graph = lowering.graph();
  const Dims& dims = graph.fact(x.value).dims;
  if (!x.quantization || dims.size() < 3 || !dims.back().is_constant()) return std::nullopt;
  Dims gate_dims(dims.size(), 1);
  gate_dims.front() = dims.front();
  gate_dims.back() = dims.back();
  if (!same(graph.fact(gate.value).dims, gate_dims)) return std::nullopt;
  const Node* squeeze = find_squeeze(lowering, gate.value, x.value);
  if (squeeze == nullptr) return std::nullopt;

  Excitation found{.isa = lowering.isa(),
                   .squeezed = lowering.source(squeeze->inputs[0]).quantization.value_or(Affine()),
                   .gated = *x.quantization,
                   .output = output,
                   .gate = gate.quantization};
  for (ValueId value = gate.value; found.stages.size() <= kMostStages;) {
    const Node* root = graph.producer(value);
    if (root == nullptr || !has_sample_rows(graph.fact(value), graph.fact(x.value))) break;
    if (const Sink sink = lowering.sink(*root); sink.node == squeeze) {
      found.mean = sink.quantization;
      return found;
    }
    const std::optional<ValueId> before = add_stage(lowering, *root, found.stages);
    if (!before) break;
    value = *before;
  }
  return std::nullopt;
}

/// An Excitation made ready for one shape. It must outlive this.
class Schedule {
 public:
  Schedule(const Excitation& excitation, const Shape& shape, int threads)
      : excitation_(&excitation),
        kernels_(gating_kernels(excitation.isa)),
        mean_(excitation.isa, excitation.mean),
        gate_(excitation.isa, excitation.gate),
        samples_(shape.front()),
        pixels_(element_count(std::span(shape).subspan(1, shape.size() - 2))),
        channels_(shape.back()),
        by_samples_(samples_ % threads == 0 || samples_ >= int64_t{4} * threads) {
    constexpr int64_t kLeastPartBytes = 48'000;
    const int64_t sharers = by_samples_ ? 1 : threads;
    parts_ = std::max(std::clamp<int64_t>(pixels_ * channels_ / kLeastPartBytes, 1, sharers),
                      ceil_div(pixels_, GatingKernels::kMostPixels));
    size_t stage_scratch = 0;
    int64_t widest = channels_;
    for (const Stage& stage : excitation.stages) {
      launches_.push_back(stage.kernel(stage.operands));
      stage_scratch = std::max(stage_scratch, launches_.back().scratch_bytes);
      widest = std::max(widest, element_count(stage.operands.outputs[0].shape()));
    }
    sums_ = scratch_.add<int32_t>(parts_ * part_stride());
    floats_ = scratch_.add<float>(channels_ + GatingKernels::kSpareChannels);
    for (auto& row : rows_) row = scratch_.add<std::byte>(widest * int64_t{sizeof(int64_t)});
    stage_scratch_ = scratch_.add<std::byte>(static_cast<int64_t>(stage_scratch));
  }

  size_t scratch_bytes(int threads) const { return scratch_.bytes(threads); }

  Work work() const {
    Work work;
    for (const Launch& launch : launches_) {
      work.integer_products += samples_ * launch.work.integer_products;
      work.float_products += samples_ * launch.work.float_products;
    }
    return work;
  }

  void run(const Call& call) const {
    if (by_samples_) {
      return call.pool.parallel_for(
          samples_, [&](int64_t sample, int worker) { run_sample(call, sample, worker, *alone_); });
    }
    for (int64_t sample = 0; sample < samples_; ++sample) run_sample(call, sample, 0, call.pool);
  }

 private:
  int64_t part_stride() const { return round_up(channels_, 16) + GatingKernels::kSpareChannels; }

  void run_sample(const Call& call, int64_t sample, int worker, ThreadPool& pool) const {
    const auto start = [&](int64_t part) { return (sample * pixels_) + (pixels_ * part / parts_); };
    const auto pixels_of = [&](int64_t part) {
      return GatingKernels::Pixels{call.input<uint8_t>() + (start(part) * channels_),
                                   start(part + 1) - start(part), channels_};
    };
    int32_t* sums = scratch_.get(sums_, call.scratch, worker);
    pool.parallel_for(parts_, [&](int64_t part, int /*worker*/) {
      kernels_.sum(pixels_of(part), sums + (part * part_stride()));
    });
    const float* gates = excite(sums, call.scratch, worker);
    pool.parallel_for(parts_, [&](int64_t part, int /*worker*/) {
      kernels_.gate(pixels_of(part), excitation_->gated.zero_point, gates,
                    excitation_->output.zero_point,
                    call.output<uint8_t>() + (start(part) * channels_));
    });
  }

  /// From the parts' sums to the factors that GatingKernels::gate takes.
  const float* excite(const int32_t* sums, std::byte* scratch, int worker) const {
    const Excitation& excitation = *excitation_;
    const Patch all = Patch::run(0, channels_);
    float* floats = scratch_.get(floats_, scratch, worker);
    std::byte* from = scratch_.get(rows_[0], scratch, worker);
    std::byte* to = scratch_.get(rows_[1], scratch, worker);
    kernels_.average({sums, parts_, part_stride(), channels_, pixels_}, excitation.squeezed,
                     mean_.stage(from, all, floats).data);
    mean_.commit(floats, from, all);

    for (size_t index = 0; index < launches_.size(); ++index, std::swap(from, to)) {
      const std::vector<Fact>& facts = excitation.stages[index].operands.inputs;
      std::array<const std::byte*, kMostStageInputs> inputs{};
      std::ranges::transform(facts, inputs.begin(), [&](const Fact& fact) -> const std::byte* {
        return fact.constant ? fact.constant->data() : from;
      });
      launches_[index].run({std::span(inputs).first(facts.size()),
                            {&to, 1},
                            scratch_.get(stage_scratch_, scratch, worker),
                            *alone_});
    }
    kernels_.prepare_gates(gate_.read(from, all, floats).data, channels_,
                           excitation.gated.scale / excitation.output.scale, floats);
    return floats;
  }

  const Excitation* excitation_;
  GatingKernels kernels_;
  Codec mean_;
  Codec gate_;
  int64_t samples_;
  int64_t pixels_;
  int64_t channels_;
  bool by_samples_;    // Whether threads take whole samples.
  int64_t parts_ = 1;  // Of a sample's pixels.
  std::vector<Launch> launches_;
  std::shared_ptr<ThreadPool> alone_ = std::make_shared<ThreadPool>(1);
  WorkerScratch scratch_;
  WorkerScratch::Array<int32_t> sums_;
  WorkerScratch::Array<float> floats_;
  std::array<WorkerScratch::Array<std::byte>, 2> rows_;
  WorkerScratch::Array<std::byte> stage_scratch_;
};

}  // namespace

std::optional<Step> lower_squeeze_excite(const Lowering& lowering, const Node& root) {
  const Sink sink = lowering.sink(root);
  if (!sink.quantization || !is_binary(*sink.node, BinaryKind::Mul)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Source x = lowering.source(sink.node->inputs[side]);
    const Source gate = lowering.source(sink.node->inputs[1 - side]);
    std::optional<Excitation> found = match(lowering, x, gate, *sink.quantization);
    if (!found) continue;
    auto kernel = [excitation = std::make_shared<const Excitation>(std::move(*found))](
                      const Operands& operands) {
      const Schedule schedule(*excitation, operands.inputs[0].shape(), operands.threads);
      return Launch{.run = [schedule](const Call& call) { schedule.run(call); },
                    .scratch_bytes = schedule.scratch_bytes(operands.threads),
                    .may_overwrite = 0,
                    .work = schedule.work()};
    };
    return Step{"squeeze-excite int8", {x.value}, std::move(kernel), sink.node};
  }
  return std::nullopt;
}

}  // namespace octavo::cpu
