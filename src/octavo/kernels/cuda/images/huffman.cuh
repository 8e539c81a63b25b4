// Reads a JPEG's coded data into coefficients, with a block of threads for each file.
//
// The data is one chain of codes, but a decoder that starts at a wrong place soon falls into step
// with the right one. So each thread skims a piece from a guessed state, and then again from the
// state in which the piece before it ended, until no state changes. The first piece's state is
// known, so then all are right. Sums over the pieces tell each thread its first block and its DC
// levels, and a last pass writes the coefficients. Restart intervals need only that pass.
#pragma once

#include "octavo/kernels/cuda/images/jpeg.h"
#include "octavo/kernels/cuda/images/tasks.cuh"

namespace octavo::cuda {

inline constexpr int kPieces = 512;
/// A decoder takes a few thousand bits to fall into step, so shorter pieces only add rounds.
inline constexpr int kLeastPieceBits = 1024;
/// Data that never falls into step costs a round for each piece. After so many bits in a row, and
/// so many rounds, the CPU is quicker.
inline constexpr int kMostSerialBits = 1 << 20;
inline constexpr int kLeastRounds = 8;
/// Codes of up to this many bits are looked up.
inline constexpr int kQuickBits = 10;

/// The blocks of `task.units`, in the file's order. Each is 64 coefficients in zigzag order, until
/// its 64 samples take the first half of their place.
__device__ __forceinline__ int16_t* blocks_of(const DecodeJpeg& task) {
  return reinterpret_cast<int16_t*>(task.into + task.blocks_offset());
}

/// What a code means.
struct Symbol {
  static constexpr int kNoCode = HuffmanTable::kLongestCode + 1;

  __device__ static Symbol of(int length, int size, int advance) {
    return {static_cast<uint16_t>(length | (size << 5) | (advance << 9))};
  }
  __device__ int length() const { return packed & 31; }
  /// The bits of the coefficient, which follow the code.
  __device__ int size() const { return (packed >> 5) & 15; }
  /// The places in the block that it covers. Its coefficient has the last.
  __device__ int advance() const { return packed >> 9; }

  uint16_t packed;
};

/// For the next 16 bits, which begin with no code of fewer than `shortest`.
__device__ inline Symbol search(const HuffmanTable& table, bool is_dc, int32_t bits, int shortest) {
  for (int n = shortest - 1; n < HuffmanTable::kLongestCode; ++n) {
    if (bits >= table.limits[n]) continue;
    const int symbol = table.symbols[(bits >> (15 - n)) + table.offsets[n]];
    const int size = symbol & 15;
    const int zeros = symbol >> 4;
    const bool ends_block = !is_dc && size == 0 && zeros != 15;
    return Symbol::of(n + 1, size, ends_block ? 64 : zeros + 1);
  }
  return Symbol::of(Symbol::kNoCode, 0, 1);
}

struct Codebooks {
  __device__ void fill(const DecodeJpeg& task) {
    const int count = 2 * task.frame.components;
    const auto* from = reinterpret_cast<const uint32_t*>(task.tables->huffman.data());
    for (unsigned i = threadIdx.x; i < count * sizeof(HuffmanTable) / 4; i += kPieces) {
      reinterpret_cast<uint32_t*>(tables)[i] = from[i];
    }
    __syncthreads();
    for (int i = static_cast<int>(threadIdx.x); i < count << kQuickBits; i += kPieces) {
      const int table = i >> kQuickBits;
      quick[i] = search(tables[table], table % 2 == 0, (i << (16 - kQuickBits)) & 0xFFFF, 1);
    }
    __syncthreads();
  }

  __device__ Symbol find(int table, uint32_t bits) const {
    const Symbol symbol = quick[(table << kQuickBits) + (bits >> (32 - kQuickBits))];
    if (symbol.length() <= kQuickBits) return symbol;
    return search(tables[table], table % 2 == 0, static_cast<int32_t>(bits >> 16), kQuickBits + 1);
  }

  HuffmanTable tables[6];
  Symbol quick[6 << kQuickBits];
};

/// All that decides how the data goes on.
struct Cursor {
  int32_t bit;
  int32_t block;  ///< In the unit.
  int32_t place;  ///< In the block.

  __device__ bool operator==(const Cursor& other) const {
    return bit == other.bit && block == other.block && place == other.place;
  }
};

/// What the symbols so far add up to.
struct alignas(16) Tally {
  int32_t units;
  int32_t luma;  ///< The DC levels, each coded as a difference from the one before.
  int32_t blue;
  int32_t red;
};

/// Takes one symbol at a time.
class Reader {
 public:
  __device__ Reader(const DecodeJpeg& task, const Codebooks& books, Cursor from, Tally before)
      : cursor(from),
        tally(before),
        books_(books),
        luma_blocks_(task.frame.luma_blocks()),
        unit_blocks_(task.frame.unit_blocks()),
        words_(reinterpret_cast<const uint32_t*>(task.from)),
        high_(big_endian(words_[from.bit >> 5])),
        low_(big_endian(words_[(from.bit >> 5) + 1])),
        next_(words_[(from.bit >> 5) + 2]) {}

  /// Calls `found(index, value)` if the symbol has a coefficient, for that index in the unit.
  /// Returns false for one that no encoder writes, and moves on all the same.
  template <class Found>
  __device__ __forceinline__ bool step(const Found& found) {
    const auto bits =
        static_cast<uint32_t>((((uint64_t{high_} << 32) | low_) << (cursor.bit & 31)) >> 32);
    const int component = max(cursor.block - luma_blocks_ + 1, 0);
    const bool is_dc = cursor.place == 0;
    const Symbol symbol = books_.find((2 * component) + (is_dc ? 0 : 1), bits);
    skip(symbol.length() + symbol.size());

    int32_t value = signed_value(bits << symbol.length(), symbol.size());
    if (is_dc && component == 0) value = tally.luma += value;
    if (is_dc && component == 1) value = tally.blue += value;
    if (is_dc && component == 2) value = tally.red += value;
    cursor.place += symbol.advance();
    const bool fits = cursor.place <= 64;
    if (fits && value != 0) found((cursor.block * 64) + cursor.place - 1, value);
    if (cursor.place >= 64) end_block();
    return symbol.length() != Symbol::kNoCode && (fits || value == 0);
  }

  Cursor cursor;
  Tally tally;

 private:
  __device__ static uint32_t big_endian(uint32_t word) { return __byte_perm(word, 0, 0x0123); }

  /// Of the first `size` bits. A negative one is stored as its complement, and so begins with 0.
  __device__ static int32_t signed_value(uint32_t bits, int size) {
    const auto magnitude = static_cast<int32_t>((bits >> 1) >> (31 - size));
    return static_cast<int32_t>(bits) < 0 ? magnitude : magnitude + 1 - (1 << size);
  }

  __device__ void skip(int count) {
    const bool crosses = (cursor.bit & 31) + count >= 32;
    cursor.bit += count;
    if (!crosses) return;
    high_ = low_;
    low_ = big_endian(next_);
    next_ = words_[(cursor.bit >> 5) + 2];
  }

  __device__ void end_block() {
    cursor.place = 0;
    if (++cursor.block < unit_blocks_) return;
    cursor.block = 0;
    ++tally.units;
  }

  const Codebooks& books_;
  int32_t luma_blocks_;
  int32_t unit_blocks_;
  const uint32_t* words_;
  uint32_t high_;
  uint32_t low_;
  uint32_t next_;  // Loaded early, to hide the wait.
};

/// The symbols that begin before `end_bit`, in a run of units that has `last_bit` and `end_unit` as
/// its bounds.
struct Piece {
  Cursor from;
  Tally before;
  int32_t end_bit;
  int32_t last_bit;
  int32_t end_unit;
};

__device__ inline void write_piece(const DecodeJpeg& task, const Codebooks& books,
                                   const Piece& piece) {
  const JpegWindow kept = task.units;
  const int32_t units_across = task.frame.units_across();
  const int32_t unit_size = task.frame.unit_blocks() * 64;
  int16_t* const blocks = blocks_of(task);
  Reader reader(task, books, piece.from, piece.before);
  int32_t unit = piece.before.units;
  int32_t row = unit / units_across;
  int32_t column = unit % units_across;
  const auto place_of_unit = [&]() -> int16_t* {
    const int32_t y = row - kept.top;
    const int32_t x = column - kept.left;
    if (y < 0 || y >= kept.height || x < 0 || x >= kept.width) return nullptr;
    return blocks + (int64_t{(y * kept.width) + x} * unit_size);
  };

  int16_t* coefficients = place_of_unit();
  bool regular = true;
  while (reader.cursor.bit < piece.end_bit && unit < piece.end_unit) {
    regular &= reader.step([&](int index, int32_t value) {
      if (coefficients) coefficients[index] = static_cast<int16_t>(value);
    });
    if (reader.tally.units == unit) continue;
    ++unit;
    if (++column == units_across) {
      column = 0;
      ++row;
    }
    coefficients = place_of_unit();
  }
  // Whatever follows the last unit is padding.
  const bool ran_out = piece.before.units < piece.end_unit &&
                       (reader.cursor.bit > piece.last_bit ||
                        (piece.end_bit == piece.last_bit && unit < piece.end_unit));
  if (!regular || ran_out) *task.irregular = 1;
}

__device__ inline void read_intervals(const DecodeJpeg& task, const Codebooks& books) {
  for (auto i = static_cast<int32_t>(threadIdx.x); i < task.intervals; i += kPieces) {
    write_piece(task, books,
                {.from = {i == 0 ? 0 : task.interval_ends[i - 1], 0, 0},
                 .before = {i * task.interval_units, 0, 0, 0},
                 .end_bit = task.interval_ends[i],
                 .last_bit = task.interval_ends[i],
                 .end_unit = min((i + 1) * task.interval_units, task.frame.units())});
  }
}

__device__ inline void read_pieces(const DecodeJpeg& task, const Codebooks& books) {
  __shared__ Cursor ends[kPieces];
  __shared__ Tally tallies[kPieces];
  __shared__ int32_t last_unsettled_round;

  const auto me = static_cast<int32_t>(threadIdx.x);
  const int32_t bits = task.interval_ends[0];
  const int32_t piece_bits = max((bits / kPieces) + 1, kLeastPieceBits);
  const bool has_piece = me * piece_bits < bits;
  Piece piece{.from = {me * piece_bits, 0, 0},
              .before = {},
              .end_bit = min((me + 1) * piece_bits, bits),
              .last_bit = bits,
              .end_unit = task.frame.units()};
  if (me == 0) last_unsettled_round = 0;

  bool is_new = has_piece;
  for (int32_t round = 1;; ++round) {
    if (is_new) {
      Reader reader(task, books, piece.from, {});
      while (reader.cursor.bit < piece.end_bit) reader.step([](int, int32_t) {});
      ends[me] = reader.cursor;
      tallies[me] = reader.tally;
    }
    __syncthreads();
    is_new = has_piece && me > 0 && !(ends[me - 1] == piece.from);
    if (is_new) {
      piece.from = ends[me - 1];
      atomicMax(&last_unsettled_round, round);
    }
    __syncthreads();
    if (last_unsettled_round != round) break;
    if (round >= max(kMostSerialBits / piece_bits, kLeastRounds)) {
      *task.irregular = 1;
      return;
    }
  }

  if (!has_piece) return;
  for (int32_t i = 0; i < me; ++i) {
    const Tally tally = tallies[i];
    piece.before.units += tally.units;
    piece.before.luma += tally.luma;
    piece.before.blue += tally.blue;
    piece.before.red += tally.red;
  }
  write_piece(task, books, piece);
}

__global__ void __launch_bounds__(kPieces, 2) read_coefficients(const DecodeJpegs job) {
  __shared__ Codebooks books;
  begin_kernel();
  const DecodeJpeg& task = job.tasks[blockIdx.x];
  auto* const zeros = reinterpret_cast<uint4*>(blocks_of(task));
  const int32_t count = task.block_count() * 8;
  for (auto i = static_cast<int32_t>(threadIdx.x); i < count; i += kPieces) zeros[i] = {};
  books.fill(task);
  task.intervals > 1 ? read_intervals(task, books) : read_pieces(task, books);
}

}  // namespace octavo::cuda
