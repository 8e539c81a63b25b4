// A data pipeline for training and evaluation. Ops and their arguments have the names and defaults
// of NVIDIA DALI's `fn` module; docs/pipeline.md lists them.
//
//     data::Definition train{.batch_size = 64};
//     const data::Port files = train.add({"readers.file", {}, {{"file_root", "images"}}});
//     const data::Port images = train.add({"decoders.image", {files}});
//     const data::Port crops = train.add({"random_resized_crop", {images}, {{"size", 224}}});
//     train.outputs = {crops, files.sibling(1)};
//
//     data::Pipeline pipeline(train);
//     while (const auto batches = pipeline.next()) { ... }
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "octavo/device.h"
#include "octavo/progress.h"
#include "octavo/tensor.h"

namespace octavo::data {

using octavo::to_string;  // Or the overloads here would hide it.

/// One output of a node.
struct Port {
  int node = 0;
  int output = 0;

  Port sibling(int other) const { return {node, other}; }
};

/// Numbers, words, or another node's output, which gives each sample its own value. A flag is 0 or
/// 1, a type is its NumPy name, and a filter or colour space is its DALI name without a prefix.
struct Argument {
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Argument(Number number) : value(std::vector{static_cast<double>(number)}) {}
  Argument(std::initializer_list<double> numbers) : value(std::vector(numbers)) {}
  Argument(std::vector<double> numbers) : value(std::move(numbers)) {}
  Argument(const char* word) : Argument(std::string(word)) {}
  Argument(std::string word) : value(std::vector{std::move(word)}) {}
  Argument(std::vector<std::string> words) : value(std::move(words)) {}
  Argument(Port port) : value(port) {}

  std::variant<std::vector<double>, std::vector<std::string>, Port> value;
};

/// Where a node runs. A mixed one takes its input from the host and leaves its result on the GPU.
enum class Placement : uint8_t { Cpu, Mixed, Gpu };
/// "cpu", "mixed" or "gpu".
std::string to_string(Placement placement);
Placement parse_placement(std::string_view word);

/// What an `external_source` is asked for.
struct FeedRequest {
  int64_t epoch = 0;
  int64_t first_sample = 0;  ///< In the epoch.
  int64_t samples = 0;       ///< The most to give.
};
/// Gives a batch as [output][sample], or nothing at the end of an epoch. It is called on the thread
/// that takes the batches, and the tensors are copied at once.
using Feed = std::function<std::optional<std::vector<std::vector<Tensor>>>(const FeedRequest&)>;

struct Node {
  std::string op;  ///< Such as "readers.file" or "resize".
  std::vector<Port> inputs;
  std::map<std::string, Argument> arguments;
  Placement device = Placement::Cpu;
  Feed feed;  ///< For "external_source".
};

/// What becomes of an epoch's last batch when too few samples are left for it.
enum class LastBatchPolicy : uint8_t { Fill, Drop, Partial };
/// "fill", "drop" or "partial".
std::string to_string(LastBatchPolicy policy);
LastBatchPolicy parse_last_batch_policy(std::string_view word);

struct Definition {
  int64_t batch_size = 1;
  int num_threads = 0;  ///< 0 means the CPUs that the process may use.
  int64_t seed = 0;
  int prefetch_queue_depth = 2;  ///< Batches that are made ahead.
  int device_id = 0;             ///< The GPU, for nodes that run on one.
  /// Default: Fill if the reader has `pad_last_batch`, else Partial.
  std::optional<LastBatchPolicy> last_batch_policy;
  /// Leave a sample that fails out of its batch and count it, instead of throwing.
  bool skip_errors = false;

  std::vector<Node> nodes;  ///< Each uses only earlier ones.
  std::vector<Port> outputs;

  /// Returns the node's first output.
  Port add(Node node) {
    nodes.push_back(std::move(node));
    return {static_cast<int>(nodes.size()) - 1};
  }
};

/// Versioned JSON. Throws UnsupportedError for a definition with a feed.
std::string serialize(const Definition& definition);
Definition parse_definition(std::string_view text);

/// One output for a batch of samples. It stays valid and unchanged for as long as it is held.
struct Batch {
  /// The samples along the first axis; or, if their shapes differ, their elements in a row.
  AnyTensor tensor;
  std::vector<Shape> ragged_shapes;  ///< Empty unless the shapes differ.
  std::string layout;                ///< Of a sample, such as "HWC". Empty if not known.
};

struct Skipped {
  int64_t count = 0;
  std::vector<std::string> reasons;  ///< The first hundred different ones.
};

/// Makes batches ahead on its own threads. They depend on the definition alone, and not on the
/// number of threads. Calls from several threads take turns. It also works after a fork.
///
/// While a call waits, it calls `progress` twenty times a second, which may throw to stop waiting.
class Pipeline {
 public:
  /// Checks the definition and lists its files.
  explicit Pipeline(Definition definition, const Progress& progress = {});
  static Pipeline deserialize(std::string_view text);
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  ~Pipeline();

  /// The epoch's next batch for each output; then nothing, once, and then the next epoch's. If a
  /// sample fails, this throws an error that names it, and the next call goes on after its batch.
  std::optional<std::vector<Batch>> next(const Progress& progress = {});
  /// A full batch, which runs on from one epoch into the next. Nothing only where a feed ends.
  std::optional<std::vector<Batch>> run(const Progress& progress = {});
  /// Drops what is left of an epoch that has begun, unless a checkpoint was taken or restored here,
  /// or there is a feed, whose samples would be lost. Returns how many batches `next` will now
  /// give, if that is known.
  std::optional<int64_t> begin_epoch();

  void set_last_batch_policy(LastBatchPolicy policy);
  /// The samples that the reader has in all shards, if there is a reader.
  std::optional<int64_t> epoch_size() const;
  /// The batches that `next` gives in an epoch, if there is a reader.
  std::optional<int64_t> batches_per_epoch() const;
  Skipped skipped() const;

  std::string serialize() const;
  /// The place after the last batch that was taken, as versioned JSON.
  std::string checkpoint();
  /// Throws InputError for a checkpoint of another pipeline, or of other data.
  void restore(std::string_view checkpoint);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo::data
