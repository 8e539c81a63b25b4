#include "octavo/quantize/recovery/survey.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "octavo/backends/choice/compile.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/bodies/records.h"
#include "octavo/quantize/recovery/backward.h"
#include "octavo/quantize/recovery/sensitivity.h"

namespace octavo::quantizer {
namespace {

/// How far a channel went on one side of 0.
struct Reach {
  double most = 0;
  // Of each sample's furthest.
  double mean = 0;
  double mean_square = 0;

  void add(double furthest, int64_t samples) {
    furthest = std::max(furthest, 0.0);
    most = std::max(most, furthest);
    mean += furthest / static_cast<double>(samples);
    mean_square += furthest * furthest / static_cast<double>(samples);
  }

  /// How far it may go on other samples. Moments say more about that than `most` does, and a
  /// channel that only a few samples light up may go much further than they did.
  double likely() const {
    constexpr double kDeviations = 4;
    constexpr double kPowerOfRarity = 0.3;
    if (most == 0) return 0;
    const double deviation = std::sqrt(std::max(mean_square - (mean * mean), 0.0));
    return (mean + (kDeviations * deviation)) *
           std::pow(mean_square / (mean * mean), kPowerOfRarity);
  }
};

struct Extent {
  Reach below;
  Reach above;
};

const op::Unary* bounded_clip(const Graph& graph, ValueId value) {
  const op::Unary* clip = as_unary(graph.producer(value), UnaryKind::Clip);
  return clip != nullptr && clip->alpha == 0 && std::isfinite(clip->beta) ? clip : nullptr;
}

bool is_free(const Channels& channels) {
  return std::ranges::max(channels.strands) != kPinned ||
         (!channels.gates.empty() && std::ranges::max(channels.gates) != kPinned);
}

class Surveyor {
 public:
  Surveyor(const Draft& draft, const ChannelMap& map)
      : draft_(draft), graph_(draft.graph()), map_(map), consumers_(graph_.consumers()) {
    const std::vector<bool> quantized = draft.placement().quantized(graph_);
    for (const auto& [value, channels] : map.values) {
      const bool is_rounded = quantized[value] && draft.placement().origin[value] == value;
      if (is_rounded) rounded_.push_back(value);
      if (is_rounded ||
          (bounded_clip(graph_, value) != nullptr && !map.has(value, Bridge::Entry))) {
        extents_[value].resize(channels.strands.size());
      }
    }
    for (const NodeId id : draft.placement().weighted) {
      const Node& node = graph_.nodes()[id];
      if (takes_factors(graph_, node) && map.values.contains(node.inputs[0]) &&
          map.values.at(node.inputs[0]).axis == channel_axis(graph_, node)) {
        layers_.push_back(&node);
      }
    }
  }

  bool has_work() const {
    return std::ranges::any_of(rounded_, [&](ValueId v) { return is_free(map_.values.at(v)); });
  }

  Survey run(const data::Samples& samples, const Job& job) && {
    measure_extents(samples, job);
    measure_gains(samples, job);
    bound_factors();
    for (size_t i = 0; i < rounded_.size(); ++i) add_tensor(rounded_[i], answer(i));
    const std::vector<double> by_strand = energies_from_extents();
    for (size_t i = 0; i < layers_.size(); ++i) {
      const size_t first = rounded_.size() + (2 * i);
      const Channels& input = map_.values.at(layers_[i]->inputs[0]);
      add_weights(*layers_[i], answer(first),
                  answers_.empty() ? factors_of({input.axis, input.strands}, by_strand)
                                   : answer(first + 1));
    }
    return std::move(survey_);
  }

 private:
  void measure_extents(const data::Samples& given, const Job& job) {
    struct Gauge {
      std::vector<Extent>& extents;
      size_t highest;  // Indices among the outputs.
      size_t lowest;
      float depth;
    };
    Graph instrumented = graph_;
    std::vector<Gauge> gauges;
    for (auto& [value, extents] : extents_) {
      const auto add = [&, v = value](op::Reduce::Kind kind) {
        return add_channel_output(instrumented, kind, v, map_.values.at(v).axis);
      };
      if (graph_.fact(value).rank() < 2) continue;
      const size_t highest = add(op::Reduce::Kind::Max);
      gauges.push_back({extents, highest,
                        is_non_negative(graph_, value) ? highest : add(op::Reduce::Kind::Min),
                        useful_depth(draft_, consumers_, value)});
    }
    const Opened opened(instrumented, given, kRecordedRuns, job.pool);
    const data::Samples& samples = opened.samples();
    const Plan plan = compile_for(opened.graph(), {.device = job.device});
    run_samples(std::array{&plan}, samples, job, "equalizing", [&](const Visit& visit) -> Commit {
      return [&, outputs = visit.contexts[0]->run(visit.sample.inputs)] {
        for (const Gauge& gauge : gauges) {
          const auto highest = outputs[gauge.highest].values<float>();
          const auto lowest = outputs[gauge.lowest].values<float>();
          for (size_t c = 0; c < gauge.extents.size(); ++c) {
            if (!std::isfinite(highest[c] - lowest[c])) continue;
            gauge.extents[c].above.add(highest[c], samples.size());
            gauge.extents[c].below.add(std::min(-lowest[c], gauge.depth), samples.size());
          }
        }
      };
    });
  }

  /// The gains of each rounded value; then for each layer, its gains and its input's mean squares.
  void measure_gains(const data::Samples& samples, const Job& job) {
    const auto questions = [&](Gradients& gradients) {
      const auto elements = [&](ValueId value) {
        const Fact& fact = gradients.fact(gradients.value(value));
        return all_constant(fact.dims) ? static_cast<double>(element_count(fact.shape())) : 1;
      };
      std::vector<ValueId> answers;
      for (const ValueId value : rounded_) {
        answers.push_back(gradients.gains(value, map_.values.at(value).axis));
        survey_.elements[value] = elements(value);
      }
      survey_.multiplications = 0;
      for (const Node* layer : layers_) {
        const WeightGrid grid(graph_, *layer);
        const int axis = channel_axis(graph_, *layer);
        const ValueId x = gradients.value(layer->inputs[0]);
        const double places =
            elements(layer->inputs[0]) / static_cast<double>(grid.members * grid.groups);
        const ValueId sums = add_sums(gradients, gradients.binary(BinaryKind::Mul, x, x), axis);
        answers.push_back(gradients.gains(layer->output(), axis));
        answers.push_back(gradients.binary(BinaryKind::Div, sums, gradients.scalar(places)));
        survey_.multiplications +=
            elements(layer->output()) * static_cast<double>(grid.members * grid.taps);
      }
      return answers;
    };
    answers_ = ask_gradients(graph_, questions, samples, job, "equalizing");
  }

  /// Empty for a model that is too large to be weighed.
  std::vector<double> answer(size_t index) const {
    return answers_.empty() ? std::vector<double>() : answers_[index];
  }

  void bound_factors() {
    constexpr double kMostFactor = 256;
    survey_.bounds.assign(map_.strands, {1 / kMostFactor, kMostFactor});
    survey_.bounds[kPinned] = {};
    for (const auto& [value, extents] : extents_) {
      const op::Unary* clip = bounded_clip(graph_, value);
      if (clip == nullptr || map_.has(value, Bridge::Entry)) continue;
      for (size_t c = 0; c < extents.size(); ++c) {
        Bounds& bounds = survey_.bounds[map_.values.at(value).strands[c]];
        const Reach& reach = extents[c].above;
        const double room = reach.most > 0 ? clip->beta / std::max(reach.likely(), reach.most) : 1;
        bounds.most = std::clamp(room, 1.0, bounds.most);
        if (room <= 1) bounds.least = 1;
      }
    }
  }

  void add_tensor(ValueId value, std::vector<double> gains) {
    const float depth = useful_depth(draft_, consumers_, value);
    const op::Unary* clip = bounded_clip(graph_, value);
    RoundedTensor tensor{map_.values.at(value)};
    std::vector<double> live;
    for (const Extent& extent : extents_.at(value)) {
      double below = std::min<double>(extent.below.likely(), depth);
      double above = std::min(extent.above.likely(), clip != nullptr ? clip->beta : HUGE_VAL);
      if (draft_.target().symmetric) above = 2 * std::max(above, std::exchange(below, 0));
      tensor.below.push_back(below);
      tensor.above.push_back(above);
      if (below + above > 0) live.push_back(below + above);
      if (std::isfinite(depth)) {
        survey_.floors[value].push_back(static_cast<float>(-std::max(below, extent.below.most)));
      }
    }
    if (live.empty()) return;
    std::ranges::sort(live);
    const double usual = live[live.size() * 3 / 4];
    const auto width = [&](size_t c) { return tensor.below[c] + tensor.above[c]; };

    // The few samples that gave the gains say little about a channel that they left dark, so each
    // is taken to matter a little. Without gains, all matter alike.
    constexpr double kLeastShare = 0.02;
    gains.resize(tensor.above.size());
    double shares = 0;
    for (size_t c = 0; c < gains.size(); ++c) {
      if (width(c) == 0) tensor.above[c] = usual;
      shares += gains[c] * width(c) * width(c);
    }
    const double least_share =
        (answers_.empty() ? 1 : kLeastShare * shares) / static_cast<double>(gains.size());
    const double steps = draft_.target().steps();
    for (size_t c = 0; c < gains.size(); ++c) {
      const double size = answers_.empty() ? width(c) : std::max(width(c), usual);
      tensor.gains.push_back((gains[c] + (least_share / (size * size))) / (12 * steps * steps));
    }
    survey_.model.tensors.push_back(std::move(tensor));
  }

  void add_weights(const Node& layer, const std::vector<double>& gains,
                   const std::vector<double>& energies) {
    constexpr int64_t kMostRows = 128;
    // A weight's error repeats at every pixel, so it does more harm than unrelated errors would,
    // even after fitting.
    constexpr double kWeightOfWeights = 2;
    const WeightGrid grid(graph_, layer);
    if (grid.members == 1 || map_.has(layer.inputs[0], Bridge::Exit)) return;
    const Channels& input = map_.values.at(layer.inputs[0]);
    const auto values = graph_.constant(layer.inputs[1])->values<float>();
    const double steps = draft_.target().weight_max;
    const int64_t rows = grid.outputs / grid.groups;
    const std::vector<int64_t> chosen = data::spread(rows, kMostRows);
    const double scale = kWeightOfWeights * static_cast<double>(grid.taps * rows) /
                         static_cast<double>(chosen.size()) / (12 * steps * steps);
    for (int64_t group = 0; group < grid.groups; ++group) {
      const auto part = [&](const auto& list) {
        const auto first = list.begin() + (list.empty() ? 0 : group * grid.members);
        return std::vector(first, first + (list.empty() ? 0 : grid.members));
      };
      RoundedWeights& weights = survey_.model.weights.emplace_back(
          RoundedWeights{{input.axis, part(input.strands), part(input.gates)}, part(energies)});
      for (const int64_t row : chosen) {
        const int64_t output = (group * rows) + row;
        double signal = 0;
        for (int64_t member = 0; member < grid.members; ++member) {
          float size = 0;
          for (const float weight : values.subspan(grid.offset(output, member), grid.taps)) {
            size = std::max(size, std::abs(weight));
            signal += weights.energies[member] * weight * weight;
          }
          weights.sizes.push_back(size);
        }
        const double share = signal > 0 ? 1 / (signal * static_cast<double>(grid.outputs)) : 0;
        weights.gains.push_back(scale * (answers_.empty() ? share : gains[output]));
      }
    }
  }

  /// For each strand, a stand-in for its mean square: that of the furthest that it goes.
  std::vector<double> energies_from_extents() const {
    std::vector<double> by_strand(map_.strands);
    for (const RoundedTensor& tensor : survey_.model.tensors) {
      for (size_t c = 0; c < tensor.above.size(); ++c) {
        by_strand[tensor.channels.strands[c]] = std::pow(tensor.below[c] + tensor.above[c], 2);
      }
    }
    return by_strand;
  }

  const Draft& draft_;
  const Graph& graph_;
  const ChannelMap& map_;
  std::vector<std::vector<NodeId>> consumers_;
  std::vector<ValueId> rounded_;
  std::vector<const Node*> layers_;
  std::map<ValueId, std::vector<Extent>> extents_;
  std::vector<std::vector<double>> answers_;
  Survey survey_;
};

}  // namespace

std::optional<Survey> survey_channels(const Draft& draft, const ChannelMap& map,
                                      const data::Samples& samples, const Job& job) {
  Surveyor surveyor(draft, map);
  if (!surveyor.has_work()) return std::nullopt;
  return std::move(surveyor).run(samples, job);
}

}  // namespace octavo::quantizer
