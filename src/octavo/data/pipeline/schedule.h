// Which samples make up each batch.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "octavo/data/pipeline.h"

namespace octavo::data {

/// One use of a sample. With a seed, it decides every random choice that is made for it.
struct Draw {
  int64_t epoch = 0;
  int64_t entry = 0;   ///< Its place in the reader's data; without a reader, in the epoch.
  int64_t repeat = 0;  ///< Above 0 where it is used again to fill a batch.
};

struct Position {
  int64_t epoch = 0;
  int64_t offset = 0;  ///< Samples that have been taken in the epoch.
};

/// A reader's arguments of the same names, and its number of samples.
struct Order {
  int64_t size = 0;
  int64_t seed = 0;
  int64_t shard_id = 0;
  int64_t num_shards = 1;
  bool random_shuffle = false;
  bool shuffle_after_epoch = false;
  bool stick_to_shard = false;
  bool pad_last_batch = false;

  LastBatchPolicy default_policy() const {
    return pad_last_batch ? LastBatchPolicy::Fill : LastBatchPolicy::Partial;
  }
  bool operator==(const Order&) const = default;
};

/// In each epoch the shards together hold every sample once, whatever their seeds. A shard has the
/// same size in every epoch, and the sizes differ by at most one.
class Schedule {
 public:
  Schedule(Order order, int64_t batch_size);

  /// In the epoch. With Fill and Drop every shard has as many, so that no worker waits for another.
  int64_t batches_left(LastBatchPolicy policy, Position position = {}) const;

  /// The batch at `position`, which is moved past it. Empty at the end of an epoch, after which the
  /// position is the start of the next. Without a policy, batches run on from epoch to epoch.
  std::vector<Draw> take(Position& position, std::optional<LastBatchPolicy> policy);

 private:
  int64_t shard_start(int64_t shard) const;
  int64_t epoch_length(LastBatchPolicy policy) const;
  Draw draw_at(Position position);
  void arrange(int64_t epoch);

  Order order_;
  int64_t batch_size_;
  int64_t shard_size_;
  std::optional<int64_t> arranged_epoch_;
  std::vector<int64_t> entries_;  // The shard's, in that epoch's order.
};

}  // namespace octavo::data
