#include "octavo/quantize/stored/statistics.h"

#include <algorithm>
#include <cmath>

#include "octavo/base/error.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/quantize/ranges.h"
#include "octavo/quantize/recovery/channels.h"
#include "octavo/quantize/stored/source_digest.h"
#include "octavo/quantize/stored/source_names.h"

namespace octavo::quantizer {
namespace {

std::map<Key, const Histogram*> histograms_by_key(const StoredStatistics& stored) {
  std::map<Key, const Histogram*> histograms;
  for (const StoredStatistics::Tensor& tensor : stored.tensors) {
    histograms[tensor.key] = &tensor.histogram;
  }
  return histograms;
}

/// The keys of a graph's values, where each that has one of these names takes its key.
std::vector<Key> keys_by_name(const Graph& graph, const StoredStatistics::Names& names) {
  std::map<ValueId, Key> named;
  for (const auto& [name, value] : source_names(graph)) {
    const auto found = names.find(name);
    if (found == names.end()) continue;
    const ValueId first = first_shape(graph, value);
    // Among its other names may be that of a padded copy.
    if (name == graph.value(value).name || !named.contains(first)) named[first] = found->second;
  }
  return keys_of(
      graph, [&](ValueId value, Key own) { return named.contains(value) ? named.at(value) : own; });
}

/// The steps that have no name follow from the keys of one form alone, so this tries each.
std::vector<Key> stored_keys(const StoredStatistics& stored, const Draft& draft) {
  const auto histograms = histograms_by_key(stored);
  const std::set<ValueId> values = draft.values_to_probe();
  const auto gaps = [&](const std::vector<Key>& keys) {
    const auto lacks_means = [&](NodeId id) {
      const Node& layer = draft.graph().nodes()[id];
      return layer.is<op::Conv, op::MatMul>() && !stored.sums.contains(means_key(layer, keys));
    };
    return std::pair(
        std::ranges::count_if(values, [&](ValueId v) { return !histograms.contains(keys[v]); }),
        std::ranges::count_if(draft.placement().weighted, lacks_means));
  };
  std::vector<Key> best = keys_of(draft.graph());
  for (const StoredStatistics::Names& names : stored.forms) {
    if (const auto [tensors, means] = gaps(best); tensors + means == 0) break;
    std::vector<Key> keys = keys_by_name(draft.graph(), names);
    if (gaps(keys) < gaps(best)) best = std::move(keys);
  }
  return best;
}

std::string_view difference(Fingerprint a, Fingerprint b) {
  if (a.structure == b.structure)
    return "another model, with the same architecture but other weights";
  return a.weights == b.weights
             ? "another model, with the same weights but other ops, inputs or outputs"
             : "another model, with a different architecture";
}

/// Throws unless the parts with these numbers can be added up.
void require_mergeable(const StoredStatistics& a, size_t a_number, const StoredStatistics& b,
                       size_t b_number) {
  if (a.model != b.model) {
    if (a.source != 0 && a.source == b.source) {
      fail(
          "parts {} and {} of the statistics are of one file, but with other shapes or outputs, or "
          "from other releases; calibrate all alike",
          a_number, b_number);
    }
    fail("beside part {} of the statistics, part {} belongs to {}; merge only those of one model",
         a_number, b_number, difference(a.model, b.model));
  }
  if (a.method != b.method) {
    fail(
        "part {} of the statistics has the method '{}', but part {} '{}'; calibrate all with the "
        "same one",
        a_number, to_string(a.method), b_number, to_string(b.method));
  }
  if (a.preprocessing != b.preprocessing) {
    const auto describe = [](const std::string& text) {
      return text.empty() ? "arrays" : "images prepared as " + text;
    };
    fail(
        "part {} of the statistics is of {}, but part {} of {}; calibrate all with the same "
        "preprocessing",
        a_number, describe(a.preprocessing), b_number, describe(b.preprocessing));
  }
}

void require_distinct(const StoredStatistics& a, size_t a_number, const StoredStatistics& b,
                      size_t b_number) {
  const auto size = [](const SeenSamples* samples) { return samples->items.size(); };
  const auto [fewer, more] = std::ranges::minmax({&a.samples, &b.samples}, {}, size);
  // Blank samples turn up in any shard.
  const bool tells = fewer->varies() || fewer->items.size() == more->items.size();
  if (tells && std::ranges::includes(more->items, fewer->items)) {
    fail(
        "parts {} and {} of the statistics count the same {} samples; give each shard once, and "
        "not also a merge that holds it",
        a_number, b_number, fewer->items.size());
  }
}

/// A tensor that either lacks, as after a NaN, is known of only some samples, and is dropped.
void add(StoredStatistics& total, const StoredStatistics& part) {
  total.samples.merge(part.samples);
  // Files that differ in their metadata hold one model. Any order must pick the same one.
  if (part.source > total.source) {
    total.source = part.source;
    total.forms = part.forms;
    total.cache_lines = part.cache_lines;
  }
  const auto theirs = histograms_by_key(part);
  std::erase_if(total.tensors, [&](const auto& tensor) { return !theirs.contains(tensor.key); });
  for (StoredStatistics::Tensor& tensor : total.tensors) {
    tensor.histogram.merge(*theirs.at(tensor.key));
  }
  std::erase_if(total.sums, [&](const auto& entry) { return !part.sums.contains(entry.first); });
  for (auto& [key, sums] : total.sums) sums.merge(part.sums.at(key));
}

}  // namespace

StoredStatistics merge(const std::vector<const StoredStatistics*>& parts, bool may_repeat) {
  for (size_t b = 0; b < parts.size(); ++b) {
    for (size_t a = 0; a < b; ++a) {
      require_mergeable(*parts[a], a + 1, *parts[b], b + 1);
      if (!may_repeat) require_distinct(*parts[a], a + 1, *parts[b], b + 1);
    }
  }
  StoredStatistics total = *parts.at(0);
  for (size_t i = 1; i < parts.size(); ++i) add(total, *parts[i]);
  std::ranges::sort(total.samples.items);
  return total;
}

void require_same_model(const StoredStatistics& stored, const Graph& source) {
  const Fingerprint own = fingerprint_of(flattened_source(source));
  if (own == stored.model || (stored.source != 0 && stored.source == source_digest(source))) return;
  fail(
      "the statistics belong to {}; calibrate this one. If it is the same file, load it with the "
      "same inputs, signature and constants",
      difference(stored.model, own));
}

Statistics statistics_for(const StoredStatistics& stored, const Draft& draft) {
  stored.samples.require_variety("");
  const Graph& graph = draft.graph();
  const std::vector<Key> keys = stored_keys(stored, draft);
  const auto histograms = histograms_by_key(stored);
  Statistics statistics{std::ssize(stored.samples.items)};
  for (const ValueId value : draft.values_to_probe()) {
    const auto found = histograms.find(keys[value]);
    if (found != histograms.end()) statistics.histograms.emplace(value, *found->second);
  }
  for (const NodeId id : draft.placement().weighted) {
    const Node& layer = graph.nodes()[id];
    const auto found = stored.sums.find(means_key(layer, keys));
    if (found == stored.sums.end() || !layer.is<op::Conv, op::MatMul>()) continue;
    std::vector<double> means = found->second.means();
    // The input's own size may be open.
    const WeightGrid grid(graph, layer);
    if (!means.empty() && std::ssize(means) != grid.groups * grid.members) {
      fail("the statistics are damaged: they have {} channels for {}; calibrate again",
           means.size(), describe(layer));
    }
    statistics.input_means[id] = std::move(means);
  }
  return statistics;
}

bool counts(const StoredStatistics& stored, const data::Sample& sample, const Graph& graph) {
  return std::ranges::any_of(
      SeenSamples::of(sample, graph.input_infos()).items,
      [&](uint64_t item) { return std::ranges::binary_search(stored.samples.items, item); });
}

NamedScales cache_scales(const StoredStatistics& stored, Method method) {
  stored.samples.require_variety("");
  const Target& target = find_target("tensorrt");
  const auto histograms = histograms_by_key(stored);
  NamedScales scales;
  for (const auto& [name, key] : stored.cache_lines) {
    const auto found = histograms.find(key);
    if (found == histograms.end()) continue;
    const Range range = choose_range(*found->second, {-HUGE_VALF, HUGE_VALF}, method, target);
    // A tensor that was always zero has no scale, which a cache says with 0.
    scales[name] = range == Range{} ? 0 : affine_for(range, target).scale;
  }
  return scales;
}

}  // namespace octavo::quantizer
