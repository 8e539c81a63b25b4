#include "octavo/runtime/recycler.h"

#include <algorithm>

#include "octavo/tensor/memory.h"

namespace octavo {

Tensor Recycler::make(DType dtype, const Shape& shape) {
  constexpr size_t kLeastBytes = size_t{1} << 20;
  const size_t bytes = element_count(shape) * size_of(dtype);
  if (bytes < kLeastBytes) return {dtype, shape};
  auto block = std::ranges::find_if(blocks_, [&](const Block& each) {
    return each.is_free() && each.bytes >= bytes && each.bytes <= 2 * bytes;
  });
  if (block == blocks_.end()) {
    // So that changing sizes pile up no memory.
    std::erase_if(blocks_, [](const Block& each) { return each.is_free(); });
    block = blocks_.insert(blocks_.end(), {allocate(bytes), bytes});
  }
  return Tensor::borrow(dtype, shape, block->memory.get(), block->memory);
}

size_t Recycler::bytes() const {
  size_t total = 0;
  for (const Block& block : blocks_) total += block.bytes;
  return total;
}

}  // namespace octavo
