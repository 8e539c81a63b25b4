// Stands in for the file of this name in src, which has the contracts.
#pragma once

#include "octavo/kernels/cuda/kernel.cuh"
#include "octavo/kernels/cuda/tensor_view.h"

#define OCTAVO_HOPPER 1

namespace octavo::cuda {

using TensorMap = TensorView;
inline TensorMap make_tensor_map(const TensorView& view) { return view; }
inline void prefetch(const TensorMap& /*map*/) {}

inline uint32_t shared_address(const void* pointer) {
  return static_cast<const std::byte*>(pointer) - emulator::shared_memory();
}

class Barrier {
 public:
  void reset(int arrivals) {
    arrivals_ = missing_ = static_cast<uint8_t>(arrivals);
    bytes_ = 0;
    parity_ = 0;
  }
  void arrive() { update(1, 0); }
  void arrive_and_expect(int bytes) { update(1, bytes); }
  void receive(int bytes) { update(0, -bytes); }
  void wait(int parity) const {
    emulator::wait_until([=, this] { return parity_ != parity; });
  }

 private:
  void update(int arrivals, int bytes) {
    missing_ -= arrivals;
    bytes_ += bytes;
    if (missing_ != 0 || bytes_ != 0) return;
    missing_ = arrivals_;
    parity_ ^= 1;
  }

  int32_t bytes_;
  uint8_t arrivals_;
  uint8_t missing_;
  uint8_t parity_;
};

/// Where a byte of shared memory really is, in a matrix whose rows have `depth` bytes.
inline std::byte* swizzle(uint32_t address, int depth) {
  return emulator::shared_memory() + (address ^ ((address >> 3) & (depth - 16)));
}

inline void fetch_bytes(void* to, const void* from, int bytes, Barrier& done) {
  std::memcpy(to, from, bytes);
  done.receive(bytes);
}

/// `next_row` gives the index of each row in the tensor, or a negative number if it is outside.
template <class NextRow>
void fetch_box(void* to, const TensorMap& map, int channel, Barrier& done, NextRow next_row) {
  uint32_t address = shared_address(to);
  for (int row = 0; row < map.box_rows; ++row) {
    const int64_t source = next_row();
    for (int first = channel; first < channel + map.box_channels; first += 16, address += 16) {
      std::byte* part = swizzle(address, map.swizzled ? map.box_channels : 16);
      std::memset(part, 0, 16);
      if (source < 0 || first >= map.channels) continue;
      std::memcpy(part, static_cast<const std::byte*>(map.data) + (source * map.channels) + first,
                  16);
    }
  }
  done.receive(map.box_rows * map.box_channels);
}

inline void fetch_rows(void* to, const TensorMap& map, int channel, int row, Barrier& done) {
  fetch_box(to, map, channel, done, [&] { return row < map.count ? row++ : -1; });
}

inline void fetch_taps(void* to, const TensorMap& map, int channel, int x, int y, int image,
                       uint16_t right, uint16_t down, Barrier& done) {
  const auto moves_on = [](int& position, const TensorView::Walk& walk) {
    position = position < walk.last ? position + walk.stride : walk.first;
    return position != walk.first;
  };
  fetch_box(to, map, channel, done, [&] {
    const bool inside = image < map.count && y + down >= 0 && y + down < map.y.size &&
                        x + right >= 0 && x + right < map.x.size;
    const int64_t source = (((int64_t{image} * map.y.size) + y + down) * map.x.size) + x + right;
    if (!moves_on(x, map.x) && !moves_on(y, map.y)) ++image;
    return inside ? source : -1;
  });
}

inline uint64_t describe_matrix(const void* matrix, int depth) {
  return (shared_address(matrix) >> 4) | (static_cast<uint64_t>(depth) << 32);
}

inline void open_products() {}
inline void close_products() {}
template <int kPending>
void wait_for_products() {}
inline void pin(int32_t& /*sum*/) {}

template <int kColumns>
void start_product(int32_t (&sums)[kColumns / 2], uint64_t a, uint64_t b) {
  const auto part_of = [](uint64_t matrix, unsigned row, int part) {
    const auto depth = static_cast<int>(matrix >> 32);
    return swizzle((static_cast<uint32_t>(matrix + part) << 4) + (row * depth), depth);
  };
  for (unsigned sum = 0; sum < kColumns / 2; ++sum) {
    const unsigned row = (threadIdx.x % 128 / 32 * 16) + (threadIdx.x % 32 / 4) + (sum / 2 % 2 * 8);
    const unsigned column = (sum / 4 * 8) + (threadIdx.x % 4 * 2) + (sum % 2);
    for (int part = 0; part < 2; ++part) {
      const auto* inputs = reinterpret_cast<const uint32_t*>(part_of(a, row, part));
      const auto* weights = reinterpret_cast<const uint32_t*>(part_of(b, column, part));
      for (int word = 0; word < 4; ++word)
        sums[sum] = dot_bytes(inputs[word], weights[word], sums[sum]);
    }
  }
}

}  // namespace octavo::cuda
