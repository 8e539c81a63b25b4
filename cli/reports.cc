#include "reports.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "octavo/base/names.h"
#include "octavo/base/printable.h"
#include "terminal.h"

namespace octavo::cli {
namespace {

/// Metadata can be a whole vocabulary; --json has it in full.
constexpr size_t kLongestValue = 300;

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string milliseconds(double ms) { return fmt::format("{:.{}f} ms", ms, ms < 1 ? 4 : 2); }

std::string bytes(size_t count) {
  const auto size = static_cast<double>(count);
  return size < 1e6 ? fmt::format("{:.1f} kB", size / 1e3) : fmt::format("{:.1f} MB", size / 1e6);
}

std::string tensor_table(std::string_view title, const std::vector<TensorInfo>& infos,
                         const std::map<std::string, PortScale>& scales = {}) {
  Table table(scales.empty() ? "<<<" : "<<<<");
  for (const TensorInfo& info : infos) {
    std::vector<std::string> cells = {info.name, to_string(info.dtype), to_string(info.shape)};
    if (const auto found = scales.find(info.name); found != scales.end()) {
      cells.push_back(
          fmt::format("scale {}, zero point {}", found->second.scale, found->second.zero_point));
    } else if (!scales.empty()) {
      cells.emplace_back();
    }
    table.add(std::move(cells));
  }
  return table.under(title);
}

std::string name_list(std::string_view title, const std::vector<std::string>& names) {
  Table table("<");
  for (const std::string& name : names) table.add({name});
  return table.under(fmt::format("{} ({})", title, names.size()));
}

std::string port_tables(const Model& model) {
  return tensor_table("Inputs", model.inputs(), model.input_scales()) +
         tensor_table("Outputs", model.outputs(), model.output_scales());
}

std::string layer_table(const std::vector<Layer>& layers, const std::optional<DeviceMap>& devices) {
  Table table(devices ? "<<<<" : "<<<");
  std::map<std::string, int> counts;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    std::vector<std::string> cells = {layer.op, layer.precision, layer.name};
    if (devices) cells.insert(cells.end() - 1, to_string(devices->layers[i]));
    table.add(std::move(cells));
    ++counts[layer.precision];
  }
  std::string summary;
  for (const auto& [precision, count] : counts) {
    summary += fmt::format("{}{} {}", summary.empty() ? "" : ", ", count, precision);
  }
  return table.under(fmt::format("Layers ({})", summary));
}

std::string measures(std::string_view title, const quantizer::Evaluation& evaluation) {
  Table table("<><");
  const auto add_accuracy = [&](const char* name, double quantizer::Accuracy::* share) {
    if (!evaluation.accuracy) return;
    const auto& reference = evaluation.reference_accuracy;
    table.add({name, percent((*evaluation.accuracy).*share),
               reference ? fmt::format("against {}", percent((*reference).*share)) : ""});
  };
  add_accuracy("top-1", &quantizer::Accuracy::top1);
  add_accuracy("top-5", &quantizer::Accuracy::top5);
  if (evaluation.agreement) {
    table.add({"agreement", percent(*evaluation.agreement), "on the top class"});
  }
  for (const quantizer::OutputQuality& output : evaluation.outputs) {
    const bool exact = output.sqnr >= quantizer::kExactSqnr;
    table.add({"SQNR", exact ? "exact" : fmt::format("{:.1f} dB", output.sqnr),
               output.output + (output.part.empty() ? "" : ", measured at " + output.part)});
  }
  return table.under(title);
}

std::string profile_tables(const Benchmark& benchmark) {
  struct Cost {
    double ms = 0;
    double ms_at_peak = 0;
  };
  const auto kernel = [&](const LayerTime& layer) {
    return (benchmark.device == Device::Cpu ? "" : to_string(layer.device) + ": ") + layer.kernel +
           (layer.tactic.empty() ? "" : ", " + layer.tactic);
  };
  double total_ms = 0;
  std::map<std::string, Cost> by_kernel;
  for (const LayerTime& layer : benchmark.layers) {
    total_ms += layer.median_ms;
    Cost& cost = by_kernel[kernel(layer)];
    cost = {cost.ms + layer.median_ms, cost.ms_at_peak + layer.ms_at_peak};
  }
  const auto share = [&](double ms) { return percent(total_ms > 0 ? ms / total_ms : 0); };
  const auto time = [&](double ms) { return fmt::format("{:.{}f} ms", ms, total_ms < 10 ? 4 : 3); };
  const auto of_peak = [](double ms, double ms_at_peak) {
    return ms_at_peak > 0 ? fmt::format("{:.0f}% of peak", 100 * ms_at_peak / ms) : "";
  };
  Table each(">>><<<");
  for (const LayerTime& layer : benchmark.layers) {
    each.add({time(layer.median_ms), share(layer.median_ms),
              of_peak(layer.median_ms, layer.ms_at_peak), layer.op, kernel(layer), layer.name});
  }
  std::vector<std::pair<std::string, Cost>> slowest(by_kernel.begin(), by_kernel.end());
  std::ranges::stable_sort(slowest, std::greater(), [](const auto& row) { return row.second.ms; });
  Table totals(">>><");
  for (const auto& [name, cost] : slowest) {
    totals.add({time(cost.ms), share(cost.ms), of_peak(cost.ms, cost.ms_at_peak), name});
  }
  return each.under("Layers, in running order") + totals.under("Kernels");
}

std::string tuning_text(const quantizer::NativeTuning& native) {
  const std::string title = "Tuned for " + native.isa;
  if (native.layers.empty()) return title + ": no layer gains enough time for its noise\n";
  std::map<std::string, int64_t> counts;
  for (const quantizer::TunedLayer& layer : native.layers) ++counts[layer.tuning];
  Table table("><");
  for (const auto& [tuning, count] : counts) table.add({counted(count, "layer"), tuning});
  return table.under(native.loss ? fmt::format("{}, at {:+.1f} dB", title, -*native.loss) : title);
}

}  // namespace

std::string to_text(const DeviceMap& devices) {
  if (devices.cpu_steps.empty()) return "Nothing is computed on the CPU during a call\n";
  Table table("<<");
  for (const DeviceMap::Step& step : devices.cpu_steps) table.add({step.op, step.name});
  return table.under(
      fmt::format("On the CPU in every call ({})", counted(std::ssize(devices.cpu_steps), "step")));
}

std::string integer_ports(const Model& model) {
  return model.input_scales().empty() && model.output_scales().empty() ? "" : port_tables(model);
}

std::string to_text(const Model& model, const std::optional<DeviceMap>& devices,
                    const std::vector<std::string>& signatures) {
  Table keys("<");
  for (const std::string& key : signatures) keys.add({key});
  Table metadata("<<");
  for (const auto& [key, value] : model.metadata()) {
    metadata.add(
        {key, value.size() > kLongestValue ? value.substr(0, kLongestValue) + "..." : value});
  }
  Table unsupported("<<<");
  for (const UnsupportedNode& node : model.unsupported()) {
    unsupported.add({node.op, node.name, node.reason});
  }
  return (signatures.size() > 1 ? keys.under("Signatures (--signature chooses one)") : "") +
         port_tables(model) + metadata.under("Metadata") + layer_table(model.layers(), devices) +
         (devices ? to_text(*devices) : "") +
         unsupported.under(
             "Unsupported: the model cannot run unless --inputs or --outputs cuts "
             "these off");
}

std::string to_text(const quantizer::Report& report) {
  Table floats("<<");
  for (const quantizer::FloatLayer& layer : report.float_layers) {
    floats.add({layer.name, layer.reason});
  }
  Table recovery("<><");
  for (const quantizer::RecoveryStep& step : report.recovery) {
    recovery.add({step.name, fmt::format("{:+.1f} dB", step.gain), step.kept ? "kept" : "dropped"});
  }
  const std::string basis =
      report.method == quantizer::Method::Auto || !report.ranges.measured.empty()
          ? "stored ranges"
          : fmt::format("{} (method: {})", counted(report.calibration_items, "sample"),
                        to_string(report.method));
  const std::string cost =
      report.relative_cost > 1
          ? fmt::format(", for a modelled {:.2f} times the cost", report.relative_cost)
          : "";
  const std::string checked_on =
      counted(report.check.items, report.check_held_out ? "held-out sample" : "calibration sample");
  return fmt::format("Quantized {} of {} with weights, from {}\n", report.integer_layers,
                     counted(report.integer_layers +
                                 std::ranges::count_if(report.float_layers,
                                                       &quantizer::FloatLayer::has_weights),
                             "layer"),
                     basis) +
         name_list("Missing from the ranges, and measured on the data", report.ranges.measured) +
         name_list("Unmatched in the ranges: the model has no such tensor",
                   report.ranges.unmatched) +
         recovery.under("Accuracy recovery") + (report.native ? tuning_text(*report.native) : "") +
         floats.under("Left in float" + cost) +
         (report.checked
              ? measures("Checked against the float model on " + checked_on, report.check)
              : "The result is unchecked: --data would measure it against the float model\n");
}

std::string to_text(const Ranges& ranges) {
  const std::map<std::string, float> scales = ranges.scales();
  const std::vector<Ranges::Tensor> tensors = ranges.tensors();
  Table table(">><");
  for (const auto& [name, low, high] : tensors) {
    table.add({fmt::format("{:.6g}", ranges.is_cache() ? scales.at(name) : low),
               fmt::format("{:.6g}", high), name});
  }
  Table about("<<");
  about.add({"format", ranges.format()});
  if (!ranges.is_cache()) {
    about.add({"model", ranges.model()});
    about.add({"samples", std::to_string(ranges.items())});
    if (!ranges.preprocessing().empty()) about.add({"preprocessing", ranges.preprocessing()});
  }
  return about.under(ranges.is_cache() ? "TensorRT cache" : "Statistics") +
         table.under(fmt::format(
             "{} ({})", counted(std::ssize(tensors), "tensor"),
             ranges.is_cache() ? "scale, and what it reaches" : "least and greatest value"));
}

std::string calibrated(const Ranges& ranges) {
  return fmt::format("Measured {} on {}\n", counted(std::ssize(ranges.tensors()), "tensor"),
                     counted(ranges.items(), "sample"));
}

std::string to_text(const quantizer::Evaluation& evaluation) {
  return measures("Measured on " + counted(evaluation.items, "sample"), evaluation);
}

std::string to_text(const Benchmark& benchmark) {
  Table table("<><");
  table.add({"latency", milliseconds(benchmark.median_ms),
             fmt::format("median; min {}, 90% {}, 99% {}", milliseconds(benchmark.min_ms),
                         milliseconds(benchmark.p90_ms), milliseconds(benchmark.p99_ms))});
  if (benchmark.median_with_copies_ms) {
    table.add({"with copies", milliseconds(*benchmark.median_with_copies_ms),
               "median, from inputs on the host to outputs there"});
  }
  if (const std::optional<MeasuredPeak>& peak = benchmark.peak) {
    table.add({"at peak", milliseconds(benchmark.ms_at_peak),
               fmt::format("for its products, at {:.0f} G a second in int8 and {:.0f} G in float32",
                           peak->int8 / 1e9, peak->float32 / 1e9)});
  }
  table.add({"throughput", fmt::format("{:.1f}", benchmark.items_per_second), "samples a second"});
  table.add({"load", milliseconds(benchmark.load_ms),
             fmt::format("then {} for the first call", milliseconds(benchmark.first_ms))});
  table.add(
      {"memory", bytes(benchmark.peak_memory_bytes),
       fmt::format("process peak; a call's activations take {}", bytes(benchmark.arena_bytes))});
  const std::string where =
      benchmark.device == Device::Cpu
          ? fmt::format("{} ({})", counted(benchmark.threads, "thread"), benchmark.isa)
          : fmt::format("{} (floats in {}), with inputs and outputs there",
                        printable(benchmark.gpu), to_string(benchmark.precision));
  return profile_tables(benchmark) +
         tensor_table(
             benchmark.sizes_assumed ? "Inputs (open sizes assumed; --shape sets them)" : "Inputs",
             benchmark.inputs) +
         table.under(fmt::format("Timed {} on {}", counted(benchmark.runs, "call"), where));
}

std::string to_text(const RunResult& result) {
  return tensor_table("Outputs for " + counted(result.items, "sample"), result.outputs);
}

std::string wrote(const std::filesystem::path& path) {
  return fmt::format("Wrote {} ({})\n", printable(path.string()),
                     bytes(std::filesystem::file_size(path)));
}

}  // namespace octavo::cli
