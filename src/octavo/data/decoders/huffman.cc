#include "octavo/data/decoders/huffman.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "octavo/tensor/memory.h"

namespace octavo::data {
namespace {

constexpr int kWindow = 11;  // Bits for each look-up.
constexpr int kMaxLength = 16;
constexpr int kMaxSize = 11;  // Of the number after a code.
constexpr int kLast = HuffmanScan::kCoefficients - 1;
constexpr int kStop = HuffmanScan::kCoefficients;  // A step that leaves any block.
// More than the ten blocks of a unit can take, so that the end is checked once for each unit.
constexpr size_t kSlack = 4096;

/// Where each coefficient of the zigzag lies in its block.
constexpr auto kPlaces = [] {
  std::array<uint8_t, HuffmanScan::kCoefficients> places{};
  size_t next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 == 0 ? diagonal - i : i;
      if (row < 8 && diagonal - row < 8) places.at(next++) = (row * 8) + diagonal - row;
    }
  }
  return places;
}();

/// At `mask + bits`: the number that those bits stand for. It is negative if the first is 0.
constexpr auto kNumbers = [] {
  std::array<int16_t, 2 << kMaxSize> numbers{};
  for (int size = 1; size <= kMaxSize; ++size) {
    const int mask = (1 << size) - 1;
    for (int bits = 0; bits <= mask; ++bits) {
      numbers.at(mask + bits) = static_cast<int16_t>(bits > mask / 2 ? bits : bits - mask);
    }
  }
  return numbers;
}();

/// Two codes, each with the number after it; or one, which then stands for both.
struct Pair {
  uint8_t bits = 0;      // To the end of the second number. 0 if the code is too long to look up.
  uint8_t step = kStop;  // Along the zigzag to the second, plus kStop if it ends the block.
  uint8_t first_bits = 0;
  uint8_t first_step = 0;
  uint16_t mask = 0;
  uint16_t first_mask = 0;
};

/// The end of a block counts as one more coefficient of 0, and a run of zeros as its last.
Pair single(int length, int symbol, bool is_ac) {
  const int size = is_ac ? symbol % 16 : symbol;
  if (size > kMaxSize) throw IrregularScan();
  const bool ends = size == 0 && symbol != 0xf0;
  const auto bits = static_cast<uint8_t>(length + size);
  const auto step = static_cast<uint8_t>(ends ? 1 : (symbol / 16) + 1);
  const auto mask = static_cast<uint16_t>((1 << size) - 1);
  return {bits, static_cast<uint8_t>(ends ? step + kStop : step), bits, step, mask, mask};
}

}  // namespace

std::vector<int64_t> unstuff(std::string_view& data, std::byte* into) {
  constexpr uint8_t kFirstRestart = 0xd0;
  std::vector<int64_t> starts = {0};
  char* const start = reinterpret_cast<char*>(into);
  for (char* to = start;; data.remove_prefix(2)) {
    const size_t run = data.copy(to, data.find('\xff'));
    to += run;
    data.remove_prefix(run);
    const uint8_t marker = data.size() < 2 ? UINT8_MAX : data[1];
    if (marker == 0) {
      *to++ = '\xff';
      continue;
    }
    const bool restarts = marker == kFirstRestart + ((starts.size() - 1) % 8);
    starts.push_back((to - start) * 8);
    if (!restarts) return starts;
  }
}

/// The stream from some bit on. A refill leaves at least 56 bits, enough for a Pair and the next
/// look-up.
class HuffmanScan::Bits {
 public:
  Bits(const std::byte* start, int64_t position) : next_(start + (position / 8)) {
    refill();
    drop(position % 8);
  }

  int64_t position(const std::byte* start) const { return ((next_ - start) * 8) - count_; }
  uint64_t peek(int count) const { return held_ >> (64 - count); }
  /// The number whose bits, under `mask`, end `end` bits from here.
  int16_t number(int end, uint32_t mask) const {
    return kNumbers[(std::rotl(held_, end) & mask) + mask];
  }

  void drop(uint64_t count) {
    held_ <<= count;
    count_ -= count;
  }
  void refill() {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof(word));
    held_ |= __builtin_bswap64(word) >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
  }

 private:
  const std::byte* next_;
  uint64_t held_ = 0;
  uint64_t count_ = 0;
};

class HuffmanScan::Codes {
 public:
  Codes(const HuffmanTable& table, bool is_ac) : table_(table), is_ac_(is_ac) {
    Pair* next = pairs_.data();
    for_each_short_code(kWindow, [&](int length, const Pair& code) {
      Pair* const end = next + (1 << (kWindow - length));
      const int room = is_ac && code.step < kStop ? std::max(kWindow - code.bits, 0) : 0;
      // Whatever the first number is, the same codes may follow it.
      Pair* const start = next;
      for_each_short_code(room, [&](int second_length, const Pair& second) {
        Pair both = code;
        both.bits += second.bits;
        both.step += second.step;
        both.mask = second.mask;
        next = std::fill_n(next, 1 << (room - second_length), both);
      });
      next = std::fill_n(next, start + (1 << room) - next, code);
      while (next < end) next = std::copy(start, next, next);
    });
  }

  bool is_for(const HuffmanTable& table) const {
    return table.counts.data() == table_.counts.data();
  }

  /// Looks up before it refills, so that neither waits for the other.
  const Pair& look_up(Bits& bits) const {
    const Pair& pair = pairs_[bits.peek(kWindow)];
    bits.refill();
    return pair;
  }

  /// For the 16 bits that start with a code that is too long to look up.
  [[gnu::noinline]] Pair search(uint64_t bits) const {
    uint64_t first = 0;  // The first code of this length.
    size_t shorter = 0;
    for (int length = 1; length <= kMaxLength; ++length) {
      const uint64_t index = (bits >> (kMaxLength - length)) - first;
      const size_t count = table_.counts[length - 1];
      if (index < count) return single(length, table_.symbols[shorter + index], is_ac_);
      first = (first + count) * 2;
      shorter += count;
    }
    throw IrregularScan();
  }

  int16_t read_dc(Bits& bits) const {
    Pair code = look_up(bits);
    if (code.bits == 0) [[unlikely]] {
      code = search(bits.peek(kMaxLength));
    }
    const int16_t difference = bits.number(code.bits, code.mask);
    bits.drop(code.bits);
    return difference;
  }

  template <bool kKeep>
  void read_ac(Bits& bits, int16_t* block) const {
    const auto take = [&](const Pair& pair, size_t from, size_t to) {
      if constexpr (kKeep) {
        block[kPlaces[from + pair.first_step]] = bits.number(pair.first_bits, pair.first_mask);
        block[kPlaces[to]] = bits.number(pair.bits, pair.mask);
      }
      bits.drop(pair.bits);
    };
    for (size_t at = 0; at < kLast;) {
      const Pair* pair = &look_up(bits);
      for (size_t to = 0; (to = at + pair->step) < kLast; at = to, pair = &look_up(bits)) {
        take(*pair, at, to);
      }
      Pair last = *pair;
      if (last.bits == 0) [[unlikely]] {
        last = search(bits.peek(kMaxLength));
      }
      // After the last coefficient, what looked like a second code is the next block's.
      if (at + last.first_step == kLast) {
        last = {last.first_bits, last.first_step, last.first_bits,
                last.first_step, last.first_mask, last.first_mask};
      }
      const size_t to = at + (last.step % kStop);
      if (to > kLast) throw IrregularScan();
      take(last, at, to);
      at += last.step;
    }
  }

 private:
  /// In the order of their bits.
  template <class Visit>
  void for_each_short_code(int longest, const Visit& visit) const {
    const uint8_t* symbol = table_.symbols.data();
    for (int length = 1; length <= longest; ++length) {
      for (int left = table_.counts[length - 1]; left > 0; --left) {
        visit(length, single(length, *symbol++, is_ac_));
      }
    }
  }

  HuffmanTable table_;
  bool is_ac_;
  std::array<Pair, 1 << kWindow> pairs_;
};

HuffmanScan::HuffmanScan(std::string_view data, std::span<const ScanBlock> blocks,
                         int64_t restart_interval)
    : restart_interval_(restart_interval == 0 ? INT64_MAX : restart_interval) {
  for (const ScanBlock& block : blocks) {
    parts_.push_back({block.component, codes_for(block.dc, false), codes_for(block.ac, true)});
  }
  bytes_ = allocate(data.size() + kSlack);
  starts_ = unstuff(data, bytes_.get());
  std::fill_n(bytes_.get() + (starts_.back() / 8), kSlack, std::byte{0});
}

HuffmanScan::~HuffmanScan() = default;

const HuffmanScan::Codes* HuffmanScan::codes_for(const HuffmanTable& table, bool is_ac) {
  for (const auto& codes : codes_) {
    if (codes->is_for(table)) return codes.get();
  }
  return codes_.emplace_back(std::make_unique<Codes>(table, is_ac)).get();
}

template <bool kKeep>
void HuffmanScan::read_units(int64_t count, Block* const* blocks) {
  const std::byte* const start = bytes_.get();
  Bits bits(start, position_);
  for (; count > 0; --count) {
    for (const Part& part : parts_) {
      const uint32_t dc = predictions_[part.component] += part.dc->read_dc(bits);
      int16_t* block = kKeep ? **blocks++ : nullptr;
      if constexpr (kKeep) block[0] = static_cast<int16_t>(dc);
      part.ac->read_ac<kKeep>(bits, block);
    }
    position_ = bits.position(start);
    if (position_ > starts_[interval_ + 1]) throw IrregularScan();
  }
}

void HuffmanScan::decode(int64_t unit, Block* const* blocks) {
  if (unit - (interval_ * restart_interval_) >= restart_interval_) {
    interval_ = unit / restart_interval_;
    if (interval_ + 1 >= std::ssize(starts_)) throw IrregularScan();
    position_ = starts_[interval_];
    next_unit_ = interval_ * restart_interval_;
    predictions_ = {};
  }
  if (unit > next_unit_) read_units<false>(unit - next_unit_, nullptr);
  read_units<true>(1, blocks);
  next_unit_ = unit + 1;
}

}  // namespace octavo::data
