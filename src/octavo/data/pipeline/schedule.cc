#include "octavo/data/pipeline/schedule.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "octavo/base/integer.h"
#include "octavo/data/pipeline/random.h"

namespace octavo::data {
namespace {

// std::shuffle differs between standard libraries, and a checkpoint must not.
void shuffle(std::vector<int64_t>& entries, Random random) {
  for (int64_t left = std::ssize(entries); left > 1; --left) {
    std::swap(entries[left - 1], entries[random.below(left)]);
  }
}

}  // namespace

Schedule::Schedule(Order order, int64_t batch_size)
    : order_(order),
      batch_size_(batch_size),
      shard_size_(shard_start(order.shard_id + 1) - shard_start(order.shard_id)) {}

int64_t Schedule::shard_start(int64_t shard) const {
  return order_.size * shard / order_.num_shards;
}

int64_t Schedule::epoch_length(LastBatchPolicy policy) const {
  if (policy == LastBatchPolicy::Partial) return shard_size_;
  return policy == LastBatchPolicy::Fill
             ? round_up(ceil_div(order_.size, order_.num_shards), batch_size_)
             : order_.size / order_.num_shards / batch_size_ * batch_size_;
}

int64_t Schedule::batches_left(LastBatchPolicy policy, Position position) const {
  return ceil_div(std::max<int64_t>(epoch_length(policy) - position.offset, 0), batch_size_);
}

void Schedule::arrange(int64_t epoch) {
  std::vector<int64_t> all(order_.size);
  std::iota(all.begin(), all.end(), 0);
  // Shards must agree on this order, and often differ in their seeds, so it uses none.
  if (order_.shuffle_after_epoch || (order_.random_shuffle && order_.num_shards > 1)) {
    shuffle(all, {order_.shuffle_after_epoch ? epoch : 0});
  }
  const int64_t turn = order_.stick_to_shard ? 0 : shard_start(epoch % order_.num_shards);
  std::ranges::rotate(all, all.begin() + ((turn + shard_start(order_.shard_id)) % order_.size));
  entries_.assign(all.begin(), all.begin() + shard_size_);
  if (order_.random_shuffle) shuffle(entries_, {order_.seed, epoch, order_.shard_id});
  arranged_epoch_ = epoch;
}

Draw Schedule::draw_at(Position position) {
  const auto [epoch, offset] = position;
  if (arranged_epoch_ != epoch) arrange(epoch);
  if (offset < shard_size_) return {epoch, entries_[offset]};
  return {epoch, order_.pad_last_batch ? entries_.back() : entries_[offset % shard_size_], offset};
}

std::vector<Draw> Schedule::take(Position& position, std::optional<LastBatchPolicy> policy) {
  const int64_t length = epoch_length(policy.value_or(order_.default_policy()));
  const auto end_epoch = [&] { position = {position.epoch + 1, 0}; };
  std::vector<Draw> draws;
  while (std::ssize(draws) < batch_size_ && (!policy || position.offset < length)) {
    if (position.offset >= length) end_epoch();
    draws.push_back(draw_at(position));
    ++position.offset;
  }
  if (draws.empty() || (!policy && position.offset >= length)) end_epoch();
  return draws;
}

}  // namespace octavo::data
