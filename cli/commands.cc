#include "commands.h"

#include <new>
#include <optional>
#include <system_error>

#include "arguments.h"
#include "octavo/api/json.h"
#include "octavo/base/error.h"
#include "reports.h"
#include "signals.h"
#include "terminal.h"

namespace octavo::cli {
namespace {

constexpr int kFailure = 2;

// Each command returns what goes to stdout, so that a failure leaves nothing there.

template <class Result>
std::string show(const Arguments& arguments, const Result& result) {
  return arguments.json ? to_json(result) : to_text(result);
}

/// What a command that writes a file adds to its text.
std::string show_output(const Arguments& arguments) {
  return arguments.json ? "" : wrote(arguments.out);
}

void refuse_overwriting_inputs(const Arguments& arguments) {
  const auto refuse = [&](const std::filesystem::path& input, std::string_view role) {
    std::error_code missing;
    if (std::filesystem::equivalent(input, arguments.out, missing)) {
      fail("cannot write '{}': it is the {}; give -o another name", arguments.out.string(), role);
    }
  };
  refuse(arguments.model, "input model");
  refuse(arguments.data, "data");
  if (arguments.eval_data) refuse(*arguments.eval_data, "data");
}

Model load_for_saving(const Arguments& arguments) {
  without_interruption([&] { require_savable(arguments.out); });
  return load(arguments.model, arguments.load);
}

std::string save(const Arguments& arguments, const Model& model) {
  without_interruption([&] { model.save(arguments.out, arguments.save); });
  return show_output(arguments);
}

std::string quantize_command(const Arguments& arguments, const Progress& progress) {
  const Model model =
      quantize(load_for_saving(arguments), {arguments.data, arguments.data_options},
               {arguments.recipe, arguments.eval_data, arguments.resources, progress});
  const std::string saved = save(arguments, model);
  return show(arguments, model.report().value()) + saved;
}

std::string convert_command(const Arguments& arguments) {
  const Model model = load_for_saving(arguments);
  const std::string saved = save(arguments, model);
  return arguments.json ? to_json(model, /*with_graph=*/false) : saved;
}

std::string run_command(const Arguments& arguments, const Progress& progress) {
  const Engine engine(load(arguments.model, arguments.load), arguments.resources);
  RunResult result;
  without_interruption([&] {
    result = run_to_file(engine, {arguments.data, arguments.data_options}, arguments.out, progress);
  });
  return show(arguments, result) + show_output(arguments);
}

std::string eval_command(const Arguments& arguments, const Progress& progress) {
  const Model model = load(arguments.model, arguments.load);
  EvaluateOptions options{.resources = arguments.resources, .progress = progress};
  if (arguments.against) options.against = load(*arguments.against, arguments.load);
  return show(arguments, evaluate(model, {arguments.data, arguments.data_options}, options));
}

std::string bench_command(const Arguments& arguments, const Progress& progress) {
  BenchmarkOptions options = arguments.benchmark;
  options.progress = progress;
  return show(arguments, benchmark(arguments.model, options));
}

std::string inspect_command(const Arguments& arguments) {
  const Model model = load(arguments.model, arguments.load);
  const Resources& resources = arguments.resources;
  std::optional<DeviceMap> devices;
  // A model that cannot run has no map, and the list of what stops it is what the user needs.
  if ((resources.device != Device::Cpu || resources.precision == Precision::Fp16) &&
      model.unsupported().empty()) {
    devices = model.device_map(resources);
  }
  if (arguments.json) return to_json(model, arguments.graph, devices);
  if (!arguments.graph) return to_text(model, devices);
  return printable_lines(model.text()) + (devices ? to_text(*devices) : "");
}

std::string execute(const Arguments& arguments) {
  refuse_overwriting_inputs(arguments);
  ProgressDisplay display;
  const Progress progress = [&](std::string_view stage, int64_t done, int64_t total) {
    throw_if_interrupted();
    display.update(stage, done, total);
  };
  switch (arguments.command) {
    case Command::Quantize: return quantize_command(arguments, progress);
    case Command::Convert: return convert_command(arguments);
    case Command::Run: return run_command(arguments, progress);
    case Command::Eval: return eval_command(arguments, progress);
    case Command::Bench: return bench_command(arguments, progress);
    case Command::Inspect: return inspect_command(arguments);
    case Command::Help: break;
  }
  return arguments.help;
}

}  // namespace

int run(const std::vector<std::string>& words) {
  handle_signals();
  reserve_standard_streams();
  try {
    print_result(execute(parse_arguments(words)));
    return 0;
  } catch (const std::bad_alloc&) {
    print_message("octavo: error: out of memory; use smaller shapes or fewer threads\n");
  } catch (const std::exception& error) {
    print_message(fmt::format("octavo: error: {}\n", printable_lines(error.what())));
  }
  return kFailure;
}

}  // namespace octavo::cli
