#include "octavo/data/pipeline/program.h"

#include <map>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/names.h"
#include "octavo/data/gpu/collector.h"
#include "octavo/data/gpu/placement.h"

namespace octavo::data {
namespace {

constexpr int64_t kMaxShards = 1 << 20;
constexpr int64_t kMaxFeedOutputs = 1024;

const std::map<std::string, Reader (*)(Arguments&)>& reader_makers() {
  static const std::map<std::string, Reader (*)(Arguments&)> makers = {
      {"readers.file", ops::file_reader},
      {"readers.numpy", ops::numpy_reader},
      {"readers.tfrecord", ops::tfrecord_reader},
      {"readers.webdataset", ops::webdataset_reader},
  };
  return makers;
}

const std::map<std::string, Operator (*)(Arguments&)>& operator_makers() {
  static const std::map<std::string, Operator (*)(Arguments&)> makers = {
      {"cast", ops::cast},
      {"color_twist", ops::color_twist},
      {"copy", ops::copy},
      {"crop", ops::crop},
      {"crop_mirror_normalize", ops::crop_mirror_normalize},
      {"decoders.image", ops::decode},
      {"decoders.image_random_crop", ops::decode_random_crop},
      {"flip", ops::flip},
      {"pad", ops::pad},
      {"random.coin_flip", ops::coin_flip},
      {"random.uniform", ops::uniform},
      {"random_resized_crop", ops::random_resized_crop},
      {"resize", ops::resize},
      {"rotate", ops::rotate},
      {"tfrecord.feature", ops::tfrecord_feature},
  };
  return makers;
}

Order read_order(Arguments& arguments) {
  arguments.accept_hints({"dont_use_mmap", "initial_fill", "lazy_init", "prefetch_queue_depth",
                          "read_ahead", "tensor_init_bytes"});
  const int64_t shards = arguments.integer("num_shards", 1, 1, kMaxShards);
  return {.seed = arguments.own_seed().value_or(arguments.scope().seed),
          .shard_id = arguments.integer("shard_id", 0, 0, shards - 1),
          .num_shards = shards,
          .random_shuffle = arguments.flag("random_shuffle", false),
          .shuffle_after_epoch = arguments.flag("shuffle_after_epoch", false),
          .stick_to_shard = arguments.flag("stick_to_shard", false),
          .pad_last_batch = arguments.flag("pad_last_batch", false)};
}

class Compiler {
 public:
  Compiler(const Definition& definition, const Progress& progress)
      : definition_(definition),
        scope_{definition.seed, [this](Port port) { return slot_of(port); }, progress} {}

  Program compile() && {
    for (const Node& node : definition_.nodes) with_context(node.op, [&] { add(node); });
    if (definition_.outputs.empty()) fail("the pipeline has no outputs");
    for (const Port port : definition_.outputs) {
      const Slot slot = slot_of(port);
      program_.outputs.push_back(
          {slot, is_on_gpu(definition_, port) ? gpu_collectors() : host_collectors()});
    }
    return std::move(program_);
  }

 private:
  Slot slot_of(Port port) const {
    if (port.node < 0 || port.node + 1 >= std::ssize(first_slots_) || port.output < 0 ||
        first_slots_[port.node] + port.output >= first_slots_[port.node + 1]) {
      fail("there is no output {} of an earlier node {}", port.output, port.node);
    }
    return first_slots_[port.node] + port.output;
  }

  void add(const Node& node) {
    Arguments arguments(node, scope_);
    arguments.accept_hints({"bytes_per_sample_hint", "preserve"});
    if (node.op == "external_source") {
      add_feed(node, arguments);
    } else if (reader_makers().contains(node.op)) {
      add_reader(node, arguments);
    } else {
      add_step(node, arguments);
    }
    arguments.finish();
    check_placement(definition_, node);
    first_slots_.push_back(program_.slots);
  }

  void add_feed(const Node& node, Arguments& arguments) {
    if (!node.feed) fail("it has no source");
    const size_t outputs = arguments.integer("num_outputs", 1, 1, kMaxFeedOutputs);
    std::vector<std::string> layouts = arguments.words("layout");
    if (layouts.size() > outputs) fail("it has {} outputs and {} layouts", outputs, layouts.size());
    layouts.resize(outputs, layouts.size() == 1 ? layouts.front() : "");
    program_.feeds.push_back({node.feed, program_.slots, outputs, std::move(layouts)});
    program_.slots += outputs;
  }

  void add_reader(const Node& node, Arguments& arguments) {
    Order order = read_order(arguments);
    Reader reader = reader_makers().at(node.op)(arguments);
    order.size = reader.size;
    if (order.size < order.num_shards) {
      fail("it has {} samples, too few for num_shards={}", order.size, order.num_shards);
    }
    if (program_.order && *program_.order != order) {
      fail(
          "readers in one pipeline go in step, so they need the same number of samples ({} and {} "
          "here) and the same seed, shuffling and sharding",
          program_.order->size, order.size);
    }
    program_.order = order;
    const Slot first = std::exchange(program_.slots, program_.slots + reader.outputs);
    program_.readers.push_back({std::move(reader), first});
  }

  void add_step(const Node& node, Arguments& arguments) {
    const auto maker = operator_makers().find(node.op);
    if (maker == operator_makers().end()) {
      std::vector<std::string> names;
      for (const auto& [name, make] : reader_makers()) names.push_back(name);
      for (const auto& [name, make] : operator_makers()) names.push_back(name);
      unsupported("there is no such op; the nearest are {}", nearest_names(node.op, names));
    }
    Operator op = maker->second(arguments);
    if (node.device != Placement::Cpu && !node.inputs.empty()) {
      op = placed_on_gpu(std::move(op), node.device, slot_of(node.inputs.front()));
    }
    if (op.surveyed) program_.rounds.emplace_back();
    program_.rounds.back().push_back(
        {node.op, std::move(op), program_.slots++, static_cast<int>(first_slots_.size()) - 1});
  }

  const Definition& definition_;
  Arguments::Scope scope_;
  Program program_;
  std::vector<Slot> first_slots_ = {0};  // For each node so far, and for the one to come.
};

}  // namespace

Program compile(const Definition& definition, const Progress& progress) {
  return Compiler(definition, progress).compile();
}

}  // namespace octavo::data
