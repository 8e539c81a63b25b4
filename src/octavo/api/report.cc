#include "octavo/api/report.h"

#include <algorithm>
#include <cmath>

#include "octavo/api/files.h"
#include "octavo/api/report_samples.h"
#include "octavo/api/report_style.h"
#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/base/names.h"
#include "octavo/data/preprocess/recipe.h"

namespace octavo {
namespace {

using quantizer::NodeDiagnosis;
using quantizer::Outcome;
using quantizer::TensorDiagnosis;
using report::folded_list;
using report::Html;
using report::html;
using report::name;

constexpr size_t kLongestMessage = 2000;

Html percent(double share) {
  return share > 0 && share < 0.0005 ? html("&lt;0.1%") : html("{:.1f}%", 100 * share);
}

Html limits(const quantizer::Options& options) {
  Html met;
  if (options.min_sqnr > 0)
    met += html("Every output meets the floor of {} dB. ", options.min_sqnr);
  if (options.max_drop) met += html("Top-1 drops by no more than {} points.", *options.max_drop);
  return met.markup().empty() ? html("No limit was set, so judge it by the figures below.") : met;
}

Html verdict(const Outcome& outcome) {
  const quantizer::Report& report = outcome.report;
  const auto banner = [](std::string_view state, const Html& title, const Html& body) {
    return html("<header class=\"{}\"><h1>{}</h1>\n{}</header>\n", state, title, body);
  };
  if (!outcome.failure.empty()) {
    return banner("failed", html("Failed"),
                  html("<p>No model was written: {}.</p>{}",
                       report::shortened(outcome.failure, kLongestMessage),
                       outcome.draft.demands().strict
                           ? html("<p>Without strict, the cheapest layers that mend it would stay "
                                  "in float.</p>")
                           : Html()));
  }
  if (!report.checked) {
    return banner("unchecked", html("Unchecked"),
                  html("<p>The model was made from stored ranges and never run. Give data to "
                       "compare it with the float model.</p>"));
  }
  Html body = html("<p>{}</p>", limits(outcome.draft.options()));
  if (report.relative_cost > 1) {
    body += html("<p>That took float layers, for a modelled {:.2f} times the cost of a call.</p>",
                 report.relative_cost);
  }
  if (report.float_layers.empty()) return banner("passed", html("Passed"), body);
  return banner("mixed",
                html("Passed with {} in float", counted(std::ssize(report.float_layers), "layer")),
                body);
}

Html figures(const Outcome& outcome) {
  constexpr size_t kShown = 12;
  const quantizer::Evaluation& check = outcome.report.check;
  std::vector<Html> rows;
  const auto add_share = [&](std::string_view what, double share) {
    rows.push_back(html("<span>{}</span><b>{}</b>", what, percent(share)));
  };
  if (check.accuracy) add_share("Top-1", check.accuracy->top1);
  if (check.reference_accuracy) add_share("Top-1 in float", check.reference_accuracy->top1);
  if (check.agreement) add_share("Agreement on the top class", *check.agreement);
  std::vector<quantizer::OutputQuality> outputs = check.outputs;
  std::ranges::stable_sort(outputs, {}, &quantizer::OutputQuality::sqnr);
  const double floor = outcome.draft.options().min_sqnr;
  for (const quantizer::OutputQuality& output : outputs) {
    rows.push_back(html("<span>SQNR of {}{}</span><b class=\"{}\">{:.1f} dB</b>",
                        name(output.output),
                        output.part.empty() ? Html() : html(" at {}", name(output.part)),
                        floor > 0 && output.sqnr < floor ? "missed" : "met", output.sqnr));
  }
  return html(
      "<section><h2>Against the float model</h2>\n{}<p class=\"note\">On {}.</p></section>\n",
      folded_list("figures", rows, kShown),
      counted(check.items,
              outcome.report.check_held_out ? "held-out sample" : "calibration sample"));
}

Html describe(const data::Recipe& recipe) {
  const auto numbers = [](const std::vector<double>& values) {
    Html list;
    for (const double value : values) list += html(" {:g}", value);
    return list;
  };
  const Html kept = recipe.box == recipe.kept
                        ? Html()
                        : html(" to {} of {}", recipe.kept.width, recipe.box.width);
  return html("{}{}, {}, {}<br>mean{}<br>std{}", data::name_of(recipe.fit), kept,
              data::name_of(recipe.filter), recipe.bgr ? "BGR" : "RGB", numbers(recipe.mean),
              numbers(recipe.std));
}

Html settings(const Outcome& outcome, const std::optional<data::Recipe>& preprocessing) {
  constexpr size_t kNamesShown = 5;
  const quantizer::Report& report = outcome.report;
  const quantizer::Target& target = outcome.draft.target();
  Html rows;
  const auto add = [&](std::string_view term, const Html& value) {
    rows += html("<dt>{}<dd>{}\n", term, value);
  };
  const auto add_names = [&](std::string_view term, const std::vector<std::string>& names) {
    std::vector<Html> items(names.size());
    std::ranges::transform(names, items.begin(), name);
    if (!names.empty()) add(term, folded_list("names", items, kNamesShown));
  };
  add("Target", html("{}, with {} activations", target.name, to_string(target.activation_type)));
  add("Integer layers", html("{}", report.integer_layers));
  add("Method",
      Html::text(report.method == quantizer::Method::Auto ? "the scales of a TensorRT cache"
                                                          : to_string(report.method)));
  if (report.calibration_items > 0) {
    add("Calibrated on", Html::text(counted(report.calibration_items, "sample")));
  }
  if (preprocessing) add("Preprocessing", describe(*preprocessing));
  Html steps;
  for (const quantizer::RecoveryStep& step : report.recovery) {
    steps += html("<div>{} <b>{:+.1f} dB</b>, {}</div>", step.name, step.gain,
                  step.kept ? "kept" : "dropped");
  }
  if (!report.recovery.empty()) add("Recovery", steps);
  if (report.native) {
    add("Tuned for", Html::text(report.native->isa));
    std::vector<Html> layers;
    for (const quantizer::TunedLayer& layer : report.native->layers) {
      layers.push_back(html("{} ({})", name(layer.name), layer.tuning));
    }
    if (!layers.empty()) add("Tuned layers", folded_list("layers", layers, kNamesShown));
  }
  add_names("Ranges measured", report.ranges.measured);
  add_names("Ranges unmatched", report.ranges.unmatched);
  return html("<section><h2>How it was made</h2>\n<dl>{}</dl></section>\n", rows);
}

Html histogram(const TensorDiagnosis& tensor) {
  constexpr int64_t kHeight = 20;
  const double top = std::log1p(static_cast<double>(std::ranges::max(tensor.columns)));
  Html outline;
  for (const uint64_t column : tensor.columns) {
    const auto count = static_cast<double>(column);
    const double height = count == 0 ? 0 : std::ceil((kHeight - 1) * std::log1p(count) / top);
    outline += html("V{}h1", kHeight - std::lround(height));
  }
  const quantizer::Range shown = tensor.shown();
  const double unit = static_cast<double>(tensor.columns.size()) / (double{shown.high} - shown.low);
  return html(
      R"(<svg role="img" aria-label="Histogram" viewBox="0 0 {0} {1}" preserveAspectRatio="none">)"
      R"(<rect x="{2:.1f}" width="{3:.1f}" height="{1}"/><path d="M0 {1}{4}V{1}z"/></svg>)"
      R"(<div class="ends"><span>{5:.3g}</span>{7}<span>{6:.3g}</span></div>)",
      tensor.columns.size(), kHeight, (double{tensor.chosen.low} - shown.low) * unit,
      (double{tensor.chosen.high} - tensor.chosen.low) * unit, outline, shown.low, shown.high,
      tensor.affine ? html("<span>clipped {}%</span>", report::number(100 * tensor.clipped))
                    : Html());
}

Html describe(const TensorDiagnosis& tensor) {
  Html numbers = html("not rounded");
  if (tensor.affine) {
    numbers = html("range {:.3g} to {:.3g}, scale {:.3g}, zero point {}", tensor.chosen.low,
                   tensor.chosen.high, tensor.affine->scale, tensor.affine->zero_point);
  }
  return html("<div class=\"tensor\">{}{}</div>",
              tensor.columns.empty() ? Html() : histogram(tensor), numbers);
}

Html describe(const NodeDiagnosis& node, const quantizer::Target& target) {
  const auto share = [](std::string_view what, double value) {
    return html("{}<i style=\"--share:{:.0f}%\"></i><b>{}</b>", what, 100 * value, percent(value));
  };
  Html kind = node.integer ? html(R"(<span class="precision">{}</span> )",
                                  target.is_wide() ? "int16" : "int8")
                           : html(R"(<span class="precision float">float</span> )");
  kind += Html::text(node.op);
  if (node.tensor) {
    kind += html(", {} {}", node.tensor->is_input ? "reads" : "gives", name(node.tensor->name));
  }
  const Html reason = node.reason.empty() ? Html()
                                          : html(R"(<p class="note float">{}</p>)",
                                                 report::shortened(node.reason, kLongestMessage));
  return html(R"(<div><b>{}</b><p class="note">{}</p>{}</div><div class="shares">{}{}</div>{})",
              name(node.name), kind, reason, share("noise", node.noise_share),
              share("cost", node.cost_share), node.tensor ? describe(*node.tensor) : Html());
}

Html layers(const Outcome& outcome) {
  constexpr size_t kFloatsShown = 6;
  constexpr size_t kShown = 15;
  std::vector<Html> in_float;
  std::vector<Html> ranked;
  for (const NodeDiagnosis& node : diagnose(outcome)) {
    (node.reason.empty() ? ranked : in_float).push_back(describe(node, outcome.draft.target()));
  }
  Html sections;
  if (!in_float.empty()) {
    sections += html("<h2>Layers in float</h2>\n{}", folded_list("layers", in_float, kFloatsShown));
  }
  sections += html(
      "<h2>Layers by harm</h2>\n<p class=\"note\">{} The cost is modelled. Each histogram has the "
      "logarithm of the counts in calibration, without zeros, and the chosen range is "
      "shaded.</p>\n{}",
      outcome.report.checked
          ? "A layer's share of the outputs' noise is measured on a few samples, with its weights "
            "rounded to nearest."
          : "With no data, a layer's share of the noise is only a guess from the size of its "
            "steps.",
      folded_list("layers", ranked, kShown));
  return sections;
}

}  // namespace

void require_report_writable(const std::filesystem::path& path) {
  if (suffix_of(path) != ".html" && suffix_of(path) != ".htm") {
    fail("cannot write '{}': the name of a report must end in .html", path.string());
  }
  const OutputFile never_committed(path);
}

void write_report(const Outcome& outcome, const std::string& preprocessing,
                  const std::filesystem::path& path) {
  std::optional<data::Recipe> recipe;
  if (!preprocessing.empty()) recipe = data::recipe_from_json(preprocessing);
  Html body = html("{}<div class=\"summary\">{}{}</div>\n", verdict(outcome),
                   outcome.report.checked ? figures(outcome) : Html(), settings(outcome, recipe));
  body += layers(outcome);
  if (outcome.samples != nullptr) {
    body += report::show_samples(*outcome.samples, outcome.draft.graph().input_infos(),
                                 recipe && recipe->bgr);
  }
  const Html page = html(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Octavo quantization report</title>
<style>{}</style>
</head>
<body>
{}</body>
</html>
)",
                         Html(report::kStyle), body);
  OutputFile file(path);
  file.write(page.markup());
  file.commit();
}

}  // namespace octavo
