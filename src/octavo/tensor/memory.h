#pragma once

#include <cstddef>
#include <memory>

namespace octavo {

/// The alignment of every buffer: a cache line, and the widest vector.
inline constexpr size_t kAlignment = 64;

/// Uninitialized, aligned memory. Throws InputError for more than the machine could ever hold.
std::shared_ptr<std::byte> allocate(size_t bytes);

}  // namespace octavo
