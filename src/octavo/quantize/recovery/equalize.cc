#include "octavo/quantize/recovery/equalize.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "octavo/passes/builder.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/recovery/survey.h"

namespace octavo::quantizer {
namespace {

/// Bridges that can only be built together, since their values have strands in common.
struct Project {
  std::set<Strand> strands;
  double time = 0;
  double saving = 0;  ///< Of noise.
};

// Times are in nanoseconds, on a current x86 core. Only their ratios count.
constexpr double kTimeOfMultiplication = 0.004;
constexpr double kTimeOfRoundedElement = 0.1;
constexpr double kTimeOfBridgedElement = 0.25;
constexpr double kTimeOfStep = 1000;

std::vector<Project> projects_of(const ChannelMap& map, const Survey& survey,
                                 const std::vector<double>& factors) {
  std::vector<Project> projects;
  std::vector<int> owners(map.strands, kNoGroup);
  for (const auto& [value, bridge] : map.bridges) {
    const std::vector<Strand>& strands = map.values.at(value).strands;
    const auto elements = survey.elements.find(value);
    Project project{{strands.begin(), strands.end()}, kTimeOfStep};
    if (elements != survey.elements.end()) project.time += kTimeOfBridgedElement * elements->second;
    project.strands.erase(kPinned);
    std::set<int> earlier;
    for (const Strand strand : project.strands) earlier.insert(owners[strand]);
    earlier.erase(kNoGroup);
    for (const int other : earlier) {
      project.strands.merge(std::exchange(projects[other].strands, {}));
      project.time += projects[other].time;
    }
    for (const Strand strand : project.strands) owners[strand] = static_cast<int>(projects.size());
    projects.push_back(std::move(project));
  }
  const std::vector<double> savings = noise_saved(survey.model, factors, owners, projects.size());
  for (size_t i = 0; i < projects.size(); ++i) projects[i].saving = savings[i];
  std::erase_if(projects, [](const Project& project) { return project.strands.empty(); });
  return projects;
}

/// The best factors. Bridges are left out, the least useful first, for as long as that lowers
/// noise * time ^ `thrift`.
std::vector<double> choose_factors(const ChannelMap& map, const Survey& survey, double thrift) {
  std::vector<double> factors = best_factors(survey.model, survey.bounds);
  std::vector<Project> projects = projects_of(map, survey, factors);
  double noise = predict_noise(survey.model, factors);
  double time = kTimeOfMultiplication * survey.multiplications;
  for (const auto& [value, elements] : survey.elements) {
    time += kTimeOfStep + (kTimeOfRoundedElement * elements);
  }
  for (const Project& project : projects) time += project.time;
  std::ranges::stable_sort(projects, std::greater{},
                           [](const Project& project) { return project.saving / project.time; });
  size_t built = projects.size();
  for (; built > 0; --built) {
    const Project& last = projects[built - 1];
    if ((noise + last.saving) * std::pow(1 - (last.time / time), thrift) > noise) break;
    noise += last.saving;
    time -= last.time;
  }
  if (built == projects.size()) return factors;
  std::vector<Bounds> bounds = survey.bounds;
  for (const Project& project : std::span(projects).subspan(built)) {
    for (const Strand strand : project.strands) bounds[strand] = {};
  }
  return best_factors(survey.model, bounds);
}

/// `layer`'s weights divided by the factors of their input channels, and times those of their
/// outputs. An empty list stands for ones.
Tensor scaled_weights(const Graph& graph, const Node& layer, std::vector<float> before,
                      std::vector<float> after) {
  const WeightGrid grid(graph, layer);
  before.resize(grid.members * grid.groups, 1);
  after.resize(grid.outputs, 1);
  Tensor result = graph.constant(layer.inputs[1])->clone();
  const auto weights = result.values<float>();
  for (int64_t output = 0; output < grid.outputs; ++output) {
    const float* divisors = &before[grid.first_input(output)];
    for (int64_t member = 0; member < grid.members; ++member) {
      const float factor = after[output] / divisors[member];
      for (float& weight : weights.subspan(grid.offset(output, member), grid.taps))
        weight *= factor;
    }
  }
  return result;
}

class Equalizer {
 public:
  Equalizer(const Graph& graph, const ChannelMap& map, const Survey& survey,
            std::vector<double> factors)
      : graph_(graph),
        map_(map),
        survey_(survey),
        factors_(std::move(factors)),
        consumers_(graph.consumers()),
        copier_(graph) {}

  Graph run() {
    for (const Port& input : graph_.inputs()) add_entry(input.value, input.name);
    for (const Node& node : graph_.nodes()) {
      const std::vector<float> before =
          node.inputs.empty() || map_.has(node.inputs[0], Bridge::Exit)
              ? std::vector<float>()
              : factors_of(node.inputs[0]);
      if (takes_factors(graph_, node)) {
        add_layer(node, before);
      } else if (!before.empty() && gate_reach(graph_, consumers_, node)) {
        add_gate(node, before);
      } else {
        copier_.copy(node);
      }
      add_entry(node.output(), node.name);
    }
    return copier_.finish();
  }

 private:
  /// For each channel of the value, or none if all are 1.
  std::vector<float> factors_of(ValueId value) const {
    const auto found = map_.values.find(value);
    if (found == map_.values.end()) return {};
    const std::vector<double> factors = quantizer::factors_of(found->second, factors_);
    if (std::ranges::count(factors, 1.0) == std::ssize(factors)) return {};
    return {factors.begin(), factors.end()};
  }

  void multiply(ValueId value, const std::vector<float>& factors, const std::string& name) {
    Shape shape(graph_.fact(value).rank() - map_.values.at(value).axis, 1);
    shape[0] = std::ssize(factors);
    copier_.set_scope(name);
    const ValueId constant = copier_.constant(Tensor::of(shape, factors));
    copier_.map(value, copier_.binary(BinaryKind::Mul, copier_.mapped(value), constant));
  }

  void add_entry(ValueId value, const std::string& name) {
    if (!map_.has(value, Bridge::Entry)) return;
    const std::vector<float> factors = factors_of(value);
    if (!factors.empty()) multiply(value, factors, name + "_scaled");
  }

  void add_layer(const Node& layer, const std::vector<float>& before) {
    const ValueId result = layer.output();
    std::vector<float> after =
        map_.has(result, Bridge::Entry) ? std::vector<float>() : factors_of(result);
    std::vector<ValueId> inputs = copier_.mapped_inputs(layer);
    const auto replace = [&](size_t i, const Tensor& tensor) {
      inputs[i] = copier_.constant(tensor, graph_.value(layer.inputs[i]).name);
    };
    if (!before.empty() || !after.empty()) replace(1, scaled_weights(graph_, layer, before, after));
    if (!after.empty() && inputs.size() > 2) {
      Tensor bias = graph_.constant(layer.inputs[2])->clone();
      for (size_t c = 0; c < after.size(); ++c) bias.values<float>()[c] *= after[c];
      replace(2, bias);
    }
    copier_.copy(layer, layer.op, std::move(inputs));
    if (after.empty()) return;
    if (const auto floors = survey_.floors.find(result); floors != survey_.floors.end()) {
      // Behind the factors, the activation's flat tail no longer shows that the range may end
      // there.
      float lowest = 0;
      for (size_t c = 0; c < after.size(); ++c)
        lowest = std::min(lowest, floors->second[c] * after[c]);
      if (lowest < 0) {
        copier_.map(result,
                    copier_.unary(UnaryKind::Clip, copier_.mapped(result), lowest, HUGE_VALF));
      }
    }
    if (!map_.has(result, Bridge::Exit)) return;
    for (float& factor : after) factor = 1 / factor;
    multiply(result, after, layer.name + "_restored");
  }

  void add_gate(const Node& node, const std::vector<float>& factors) {
    const bool is_hard = as_unary(&node, UnaryKind::HardSwish) != nullptr;
    std::vector<float> weights;
    weights.reserve(factors.size());
    for (const float factor : factors) weights.push_back((is_hard ? 1.0F / 6 : 1) / factor);
    const std::vector<float> bias(factors.size(), is_hard ? 0.5F : 0);
    const Layout layout =
        map_.values.at(node.inputs[0]).axis == 1 ? Layout::ChannelsFirst : Layout::ChannelsLast;
    const ValueId x = copier_.mapped(node.inputs[0]);
    copier_.set_scope(node.name + "_gate");
    const ValueId plain = add_channel_layer(copier_, x, weights, bias, layout);
    if (is_hard) {
      copier_.copy(node, op::Binary{BinaryKind::Mul},
                   {x, copier_.unary(UnaryKind::Clip, plain, 0, 1)});
    } else {
      copier_.copy(node, node.op, {plain});
    }
  }

  const Graph& graph_;
  const ChannelMap& map_;
  const Survey& survey_;
  std::vector<double> factors_;  // By strand.
  std::vector<std::vector<NodeId>> consumers_;
  GraphCopier copier_;
};

}  // namespace

std::optional<Graph> equalize(const Draft& draft, const data::Samples& samples, const Job& job) {
  const ChannelMap map = follow_channels(draft);
  const std::optional<Survey> survey = survey_channels(draft, map, samples, job);
  if (!survey) return std::nullopt;
  // With 4, a model may take 6% longer for each decibel. A model of integer operators rounds more
  // tensors, and may have no float layer to fall back on.
  const double thrift = draft.target().integer_operators ? 1 : 4;
  std::vector<double> factors = choose_factors(map, *survey, thrift);
  const std::vector<double> ones(factors.size(), 1);
  constexpr double kMostNoiseLeft = 0.98;
  if (!(predict_noise(survey->model, factors) <
        kMostNoiseLeft * predict_noise(survey->model, ones))) {
    return std::nullopt;
  }
  return Equalizer(draft.graph(), map, *survey, std::move(factors)).run();
}

}  // namespace octavo::quantizer
