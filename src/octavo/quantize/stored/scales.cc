#include "octavo/quantize/stored/scales.h"

#include <algorithm>
#include <optional>
#include <span>

#include "octavo/base/error.h"
#include "octavo/base/names.h"
#include "octavo/passes/movers.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/quantize/stored/source_names.h"

namespace octavo::quantizer {
namespace {

/// Products of smaller ones are no normal floats. A line that lost digits gives one, too.
constexpr float kLeastScale = 1e-18F;

/// The lines of a cache, by the values that they can serve.
class ScaleFinder {
 public:
  ScaleFinder(const NamedScales& scales, const Graph& graph) : graph_(graph) {
    for (const auto& [name, value] : source_names(graph)) {
      const auto line = scales.find(name);
      if (line == scales.end() || line->second < kLeastScale) continue;
      if (name == graph.value(value).name || !own_.contains(value)) own_[value] = line->second;
    }
    for (const auto& [value, scale] : own_) in_any_shape_.emplace(first_shape(graph, value), scale);
  }

  std::optional<float> find(ValueId value) const {
    for (;;) {
      if (const auto own = own_.find(value); own != own_.end()) return own->second;
      const ValueId first = first_shape(graph_, value);
      const auto other = in_any_shape_.find(first);
      if (other != in_any_shape_.end()) return other->second;
      const Node* node = graph_.producer(first);
      if (node == nullptr) return std::nullopt;
      if (moved_operands(*node).size() != 1 && !only_adds_zeros(graph_, *node) &&
          !is_capture(node)) {
        return std::nullopt;
      }
      value = node->inputs[0];
    }
  }

 private:
  const Graph& graph_;
  std::map<ValueId, float> own_;
  std::map<ValueId, float> in_any_shape_;  // By `first_shape`.
};

/// Whether TensorRT or its parser gave the name, to a tensor that no model's file has.
bool is_tensorrts_own(const std::string& name) {
  return name.find("(Unnamed ") != std::string::npos || name.starts_with("ONNXTRT_");
}

/// The share of the values, zeros aside, whose magnitude is beyond `reach`.
double clipped_share(const Histogram& histogram, double reach) {
  uint64_t all = 0;
  uint64_t beyond = 0;
  for (int bin = 0; bin < Histogram::kBins; ++bin) {
    all += histogram.bins()[bin];
    if (histogram.edge(bin) > reach || histogram.edge(bin + 1) < -reach)
      beyond += histogram.bins()[bin];
  }
  return static_cast<double>(beyond) / static_cast<double>(std::max<uint64_t>(all, 1));
}

void require_same_names(const NamedScales& scales, const MatchedScales& matched,
                        const Draft& draft) {
  constexpr size_t kFewLines = 8;
  std::vector<std::string> foreign = matched.unmatched;
  std::erase_if(foreign, is_tensorrts_own);
  const size_t known = scales.size() - matched.unmatched.size();
  const size_t needed = draft.gaps().size();
  const size_t found = matched.affines.size();
  // Unrelated models share names such as "input", and a family shares those of its first layers.
  const bool is_unrelated = known == 0 || (2 * found < needed && foreign.size() > found);
  const bool is_larger = foreign.size() >= kFewLines && 2 * foreign.size() > known;
  if (!is_unrelated && !is_larger) return;
  const std::vector<std::string>& examples = foreign.empty() ? matched.unmatched : foreign;
  fail(
      "the cache is from another model: {} of its {} names are no tensor of this one, such as {}, "
      "and it has {} of the {} scales that are needed. Give the very file that was calibrated, or "
      "calibrate again",
      matched.unmatched.size(), scales.size(),
      quoted_names(std::span(examples).first(std::min<size_t>(examples.size(), 3))), found, needed);
}

}  // namespace

MatchedScales match_scales(const NamedScales& scales, const Graph& source, const Draft& draft) {
  MatchedScales matched;
  const ScaleFinder finder(scales, draft.graph());
  for (const ValueId value : draft.gaps()) {
    if (const std::optional<float> scale = finder.find(value)) matched.affines[value] = {*scale};
  }
  const std::set<std::string> names = all_source_names(source);
  for (const auto& [name, scale] : scales) {
    if (!names.contains(name)) matched.unmatched.push_back(name);
  }
  require_same_names(scales, matched, draft);
  return matched;
}

NodeSet readers_of_nameless_values(const Draft& draft) {
  const Graph& graph = draft.graph();
  NamedScales fullest;
  for (const std::string& name : all_source_names(graph)) fullest[name] = 1;
  const ScaleFinder finder(fullest, graph);
  NodeSet readers;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const std::vector<bool>& reads = draft.placement().reads_quantized[id];
    for (size_t i = 0; i < reads.size(); ++i) {
      if (reads[i] && !finder.find(graph.nodes()[id].inputs[i])) readers.insert(id);
    }
  }
  return readers;
}

void require_plausible_scales(const Draft& draft, const data::Samples& samples, const Job& job) {
  // A calibrator may cut off most of a range, but only its rare values.
  constexpr double kMostClipped = 0.1;
  constexpr float kMostExcess = 8;
  Draft measured(draft.graph(), draft.options());
  measured.calibrate(samples, job, /*means=*/false);
  size_t far = 0;
  std::string example;
  for (const auto& [value, affine] : draft.tuning.given) {
    const Histogram& histogram = measured.statistics().histogram_of(draft.graph(), value);
    const float seen = histogram.range().reach();
    const float reach = affine.scale * static_cast<float>(draft.target().activation_max);
    if (seen == 0 ||
        (clipped_share(histogram, reach) <= kMostClipped && reach <= kMostExcess * seen))
      continue;
    if (far++ > 0) continue;
    example = fmt::format("'{}' reaches {:.3g} in the data, and {:.3g} in the cache",
                          draft.graph().value(value).name, seen, reach);
  }
  if (far < 2 || 3 * far < draft.tuning.given.size()) return;
  fail(
      "the cache is from another model, other weights or other preprocessing: {} of the {} scales "
      "that it gives are far from the data's. {}. Check the data, or calibrate again",
      far, draft.tuning.given.size(), example);
}

}  // namespace octavo::quantizer
