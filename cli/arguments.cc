#include "arguments.h"

#include <functional>
#include <limits>
#include <map>

#include "command_line.h"
#include "octavo/base/error.h"
#include "octavo/formats/onnx/format.h"
#include "values.h"

namespace octavo::cli {
namespace {

constexpr int kMostInt = std::numeric_limits<int>::max();
constexpr int kOpsetWithChannelScales = 13;
constexpr const char* kAnyModel =
    "A .onnx, a .tflite, a SavedModel folder, a frozen .pb,\nor a Keras .keras or .h5";
constexpr const char* kCalibrationSamples =
    "How many to calibrate on, spread over the data.\nDefault: up to 256";

template <class Target>
Take text_into(Target& target) {
  return [&target](const std::string& text) { target = text; };
}

template <class Target>
std::function<void()> true_into(Target& target) {
  return [&target] { target = true; };
}

template <class Target>
Take integer_into(Target& target, int least, int most = kMostInt) {
  return [&target, least, most](const std::string& text) {
    target = static_cast<int>(parse_integer(text, least, most));
  };
}

template <class Target, class Parse>
Take parsed_into(Target& target, Parse parse) {
  return [&target, parse](const std::string& text) { target = parse(text); };
}

Take names_into(std::vector<std::string>& target) {
  return [&target](const std::string& text) {
    const std::vector<std::string> names = parse_names(text);
    target.insert(target.end(), names.begin(), names.end());
  };
}

template <class Value, class Parse>
Take assigned_in(std::map<std::string, Value>& target, const char* example, Parse parse) {
  return [&target, example, parse](const std::string& text) {
    const auto [name, value] = parse_assignment(text, example);
    if (!target.emplace(name, parse(value)).second) fail("'{}' is given twice", name);
  };
}

void add_command(CommandLine& line, Arguments& arguments, Command command, const std::string& name,
                 const std::string& summary, const std::string& example,
                 const std::string& models = kAnyModel) {
  line.command(name, summary, example, [&arguments, command] { arguments.command = command; });
  line.value("MODEL", " ", models, text_into(arguments.model), Use::Required);
  line.flag("--json", "Print the result as one JSON object", true_into(arguments.json));
}

void add_resource_options(CommandLine& line, Resources& resources) {
  line.value("--threads", "N", "Default: the CPUs that the process may use",
             integer_into(resources.threads, 0));
  line.value("--device", "cpu|cuda", "Where to compute. Default: cpu",
             parsed_into(resources.device, parse_device));
}

void add_precision_option(CommandLine& line, Resources& resources) {
  line.value("--precision", "fp32|fp16", "Of float layers; fp16 needs cuda. Default: the model's",
             parsed_into(resources.precision, parse_precision));
}

void add_shape_option(CommandLine& line, LoadOptions& load) {
  line.repeatable("--shape", "NAME=SIZES", "Pin an input's open sizes, as in x=1x3x224x224",
                  assigned_in(load.shapes, "x=1x3x224x224", parse_shape));
}

void add_load_options(CommandLine& line, Arguments& arguments) {
  LoadOptions& load = arguments.load;
  line.heading("Model");
  line.value("--signature", "KEY", "Of a SavedModel or .tflite. Default: serving_default",
             text_into(load.signature));
  add_shape_option(line, load);
  line.repeatable("--inputs", "NAME,...", "Start the graph at these tensors",
                  names_into(load.inputs));
  line.repeatable("--outputs", "NAME,...", "End the graph at these tensors",
                  names_into(load.outputs));
  line.flag("--allow-code", "Let a Keras file run the code that it holds (Lambda layers)",
            true_into(arguments.allow_code));
}

/// For the commands that have no data to set inputs with.
void add_constant_option(CommandLine& line, LoadOptions& load) {
  line.repeatable("--set", "NAME=VALUE", "Make an input of an ONNX or TensorFlow graph a constant",
                  assigned_in(load.set, "is_training=false", parse_scalar));
}

void add_output_options(CommandLine& line, Arguments& arguments, int oldest_opset) {
  line.value("-o,--output", "OUT", "The .onnx or .tflite file to write (required)",
             text_into(arguments.out), Use::Required);
  line.value("--opset", "N", "Its ONNX opset. Default: the lowest that holds the model",
             integer_into(arguments.save.opset, oldest_opset, onnx::kNewestOpset));
  line.value("--tensorrt-version", "V", "The TensorRT that must read it, as in 8.6",
             text_into(arguments.save.tensorrt_version));
}

void add_io_option(CommandLine& line, quantizer::Options& recipe, const std::string& help) {
  line.value("--io", "TYPE", "Of the inputs and outputs: float, int8, uint8 or int16.\n" + help,
             [&recipe](const std::string& text) {
               recipe.input_type = recipe.output_type = quantizer::parse_io(text);
             });
}

void add_data_options(CommandLine& line, Arguments& arguments, const std::string& samples_help,
                      std::optional<int64_t>& samples, const std::string& if_optional = "") {
  data::Options& options = arguments.data_options;
  line.heading("Data");
  line.value("--data", "DATA",
             fmt::format("A folder of images, a text list of 'name label' lines,\n"
                         "a .npy, a .npz, or a folder of those{}",
                         if_optional.empty() ? " (required)" : ".\n" + if_optional),
             text_into(arguments.data), if_optional.empty() ? Use::Required : Use::Optional);
  line.value("--samples", "N", samples_help, integer_into(samples, 1));
  line.repeatable("--set", "NAME=VALUE", "Give a scalar input one value in every call",
                  assigned_in(options.set, "rate=16000", std::identity()));
  line.repeatable("--state", "OUT=IN", "Feed an output to an input in the next call",
                  assigned_in(options.state, "new_state=state", std::identity()));

  line.heading("Images");
  line.value("--preprocess", "P",
             "torchvision, keras-tf, keras-caffe, yolo, unit (0..1), raw\n"
             "(0..255), or a Hugging Face or timm config file.\n"
             "Default: what quantize stored in the model",
             text_into(options.preprocess));
  line.value("--mean", "R,G,B", "What to subtract, in pixel units (0..255)",
             parsed_into(options.mean, parse_numbers));
  line.value("--std", "R,G,B", "What to divide by, in pixel units",
             parsed_into(options.std, parse_numbers));
  line.flag("--bgr", "Give the model blue first", true_into(options.bgr));
  line.value("--fit", "HOW", "To reach the model's size: crop, stretch or letterbox",
             text_into(options.fit));
}

void add_label_options(CommandLine& line, data::Options& options) {
  line.heading("Labels");
  line.value("--classes", "FILE", "The model's classes in order, one folder name a line",
             text_into(options.classes));
  line.value("--label-offset", "N", "Add N to each label, as for a background class",
             integer_into(options.label_offset, -kMostInt));
}

void add_recipe_options(CommandLine& line, quantizer::Options& recipe) {
  line.value("--method", "NAME",
             "How ranges are chosen: auto (default), minmax,\nentropy, percentile or mse",
             parsed_into(recipe.method, quantizer::parse_method));
  line.value("--effort", "fast|full", "Ranges only, or all accuracy recovery (default)",
             parsed_into(recipe.effort, quantizer::parse_effort));
  line.repeatable("--keep-float", "GLOB", "Leave the layers with such names in float",
                  [&recipe](const std::string& text) { recipe.keep_float.push_back(text); });
  line.flag("--strict", "Fail rather than leave a layer in float", true_into(recipe.strict));
  line.value("--activations", "int8|int16", "Weights are int8 with either. Default: int8",
             parsed_into(recipe.activations, quantizer::parse_activations));
}

void add_check_options(CommandLine& line, Arguments& arguments) {
  quantizer::Options& recipe = arguments.recipe;
  line.heading("Check");
  line.value("--min-sqnr", "DB",
             "The floor for every output against the float model.\nDefault: 15; 0 turns it off",
             parsed_into(recipe.min_sqnr, parse_number));
  line.value("--max-drop", "POINTS", "The top-1 accuracy that may be lost. Needs labels",
             parsed_into(recipe.max_drop, parse_number));
  line.value("--eval-data", "DATA", "What to check on. Default: samples held out of --data",
             text_into(arguments.eval_data));
}

void add_quantize(CommandLine& line, Arguments& arguments) {
  quantizer::Options& recipe = arguments.recipe;
  add_command(line, arguments, Command::Quantize, "quantize",
              "Make a checked INT8 model from a float one",
              "octavo quantize resnet50.onnx --data photos --preprocess torchvision -o int8.onnx");
  add_output_options(line, arguments, kOpsetWithChannelScales);
  add_resource_options(line, arguments.resources);
  add_data_options(line, arguments, kCalibrationSamples, recipe.samples,
                   "Required without --ranges");
  line.heading("Recipe");
  line.repeatable("--ranges", "FILE",
                  "Statistics from calibrate, or a TensorRT cache. Several\n.stats files merge. "
                  "Implies --effort fast",
                  [&arguments](const std::string& text) { arguments.ranges.emplace_back(text); });
  line.value(
      "--target", "NAME",
      "Whose rules the scales follow: onnx, native, tflite,\ntflite-micro or tensorrt. Default: by "
      "OUT's suffix",
      text_into(recipe.target));
  add_recipe_options(line, recipe);
  add_io_option(line, recipe, "Default: float, but int8 for Micro. Integers imply --strict");
  line.flag("--split-outputs", "Split an output whose parts cannot share one scale",
            true_into(recipe.split_outputs));
  add_check_options(line, arguments);
  line.value("--report", "FILE.html", "Write a page with the verdict, and layers ranked by harm",
             text_into(arguments.report));
  add_label_options(line, arguments.data_options);
  add_load_options(line, arguments);
}

void add_calibrate(CommandLine& line, Arguments& arguments) {
  add_command(line, arguments, Command::Calibrate, "calibrate",
              "Keep a model's statistics, or a TensorRT cache",
              "octavo calibrate resnet50.onnx --data photos --preprocess torchvision -o a.stats");
  line.value("-o,--output", "RANGES",
             "A .stats file for any method and target, or a .cache\nfor TensorRT (required)",
             text_into(arguments.out), Use::Required);
  line.value("--method", "NAME",
             "entropy (default for a .cache), minmax, percentile or mse.\nA .stats keeps it as the "
             "default for quantize",
             parsed_into(arguments.recipe.method, quantizer::parse_method));
  line.value("--tensorrt-version", "V", "For a .cache: the release that it names, as in 8.6.1",
             text_into(arguments.save.tensorrt_version));
  add_resource_options(line, arguments.resources);
  add_data_options(line, arguments, "How many to use, spread over the data. Default: up to 256",
                   arguments.data_options.samples);
  add_load_options(line, arguments);
}

void add_run(CommandLine& line, Arguments& arguments) {
  add_command(line, arguments, Command::Run, "run", "Save a model's outputs for some data",
              "octavo run int8.onnx --data photos -o outputs.npz");
  line.value("-o,--output", "OUT",
             "The .npz file to write: an array for each output, with\n"
             "the samples along its first axis (required)",
             text_into(arguments.out), Use::Required);
  add_resource_options(line, arguments.resources);
  add_precision_option(line, arguments.resources);
  add_data_options(line, arguments, "How many to use, spread over the data. Default: all",
                   arguments.data_options.samples);
  add_load_options(line, arguments);
}

void add_eval(CommandLine& line, Arguments& arguments) {
  add_command(line, arguments, Command::Eval, "eval",
              "Measure accuracy, or closeness to another model",
              "octavo eval int8.onnx --data labels.txt --against resnet50.onnx");
  line.value("--against", "FLOAT", "A model to compare with, for agreement and SQNR",
             text_into(arguments.against));
  add_resource_options(line, arguments.resources);
  add_precision_option(line, arguments.resources);
  add_data_options(line, arguments, "How many to use, spread over the data. Default: all",
                   arguments.data_options.samples);
  add_label_options(line, arguments.data_options);
  add_load_options(line, arguments);
}

void add_bench(CommandLine& line, Arguments& arguments) {
  BenchmarkOptions& options = arguments.benchmark;
  add_command(line, arguments, Command::Bench, "bench", "Measure latency, throughput and memory",
              "octavo bench int8.onnx --threads 1 --profile");
  line.flag("--profile", "Also time each layer, against this machine's peak",
            true_into(options.profile));
  line.value("--seconds", "S", "How long to time calls for. Default: 2",
             parsed_into(options.seconds, parse_number));
  line.value("--runs", "N", "Time exactly this many calls instead", integer_into(options.runs, 1));
  line.exclude("--runs", "--seconds");
  add_resource_options(line, options.resources);
  add_precision_option(line, options.resources);
  add_load_options(line, arguments);
  add_constant_option(line, arguments.load);
}

void add_inspect(CommandLine& line, Arguments& arguments) {
  add_command(line, arguments, Command::Inspect, "inspect",
              "List inputs, outputs, layers and what is unsupported", "octavo inspect int8.onnx",
              std::string(kAnyModel) + ".\nOr a .stats file, or a TensorRT cache");
  line.flag("--graph", "Print the whole graph, with shapes and scales", true_into(arguments.graph));
  line.value("--device", "cpu|cuda", "With cuda, show where each layer runs. Needs no GPU",
             parsed_into(arguments.resources.device, parse_device));
  add_precision_option(line, arguments.resources);
  add_load_options(line, arguments);
  add_constant_option(line, arguments.load);
}

void add_convert(CommandLine& line, Arguments& arguments) {
  add_command(line, arguments, Command::Convert, "convert",
              "Change a model's format, keeping its precision and scales",
              "octavo convert saved_model --weights fp16 -o half.tflite");
  add_output_options(line, arguments, onnx::kOldestOpset);
  line.value("--weights", "fp16|int8", "Store float weights smaller. Activations stay float",
             parsed_into(arguments.save.weights, parse_weights));
  add_io_option(line, arguments.recipe, "For a quantized model. Default: as they are");
  add_load_options(line, arguments);
  add_constant_option(line, arguments.load);
}

void add_accelerate(CommandLine& line, Arguments& arguments) {
  quantizer::Options& recipe = arguments.recipe;
  add_command(line, arguments, Command::Accelerate, "accelerate",
              "Run parts of a SavedModel on Octavo's engine",
              "octavo accelerate saved_model --data photos --preprocess keras-tf -o faster",
              "A SavedModel folder");
  line.value("-o,--output", "DIR", "The SavedModel folder to write (required)",
             text_into(arguments.out), Use::Required);
  line.value("--min-segment", "N", "The fewest ops that are worth a segment. Default: 3",
             integer_into(arguments.min_segment, 1));
  line.repeatable("--keep-in-tf", "OP_TYPE,...", "Leave these ops to TensorFlow, as in Conv2D",
                  names_into(arguments.keep_in_tf));
  add_resource_options(line, arguments.resources);
  add_precision_option(line, arguments.resources);
  add_data_options(line, arguments, kCalibrationSamples, recipe.samples,
                   "With it, segments are INT8");
  line.heading("Recipe");
  line.value("--target", "onnx|native", "Whose rules the scales follow. Default: onnx",
             text_into(recipe.target));
  add_recipe_options(line, recipe);
  add_check_options(line, arguments);
  add_label_options(line, arguments.data_options);
  line.heading("Model");
  line.value("--signature", "KEY", "The one to accelerate; the others are kept. Default: all",
             text_into(arguments.load.signature));
  add_shape_option(line, arguments.load);
}

/// Makes "--mean 1 2 3" mean "--mean 1,2,3". A greedy option would swallow a MODEL after it.
std::vector<std::string> join_number_lists(const std::vector<std::string>& words) {
  std::vector<std::string> joined;
  for (const std::string& word : words) {
    const std::string option = joined.size() >= 2 ? joined[joined.size() - 2] : "";
    const bool numeric = word.find_first_not_of("0123456789.,+-eE") == std::string::npos;
    if (numeric && (option == "--mean" || option == "--std")) {
      joined.back() += ',' + word;
    } else {
      joined.push_back(word);
    }
  }
  return joined;
}

}  // namespace

Arguments parse_arguments(const std::vector<std::string>& words) {
  Arguments arguments;
  CommandLine line(join_number_lists(words));
  for (const auto add : {add_quantize, add_calibrate, add_run, add_eval, add_bench, add_inspect,
                         add_convert, add_accelerate}) {
    add(line, arguments);
  }
  if (const auto help = line.parse()) return {.help = *help};
  if (arguments.command == Command::Help) {
    fail(
        "expected a command: quantize, calibrate, run, eval, bench, inspect, convert or "
        "accelerate; see 'octavo --help'");
  }
  return arguments;
}

}  // namespace octavo::cli
