#pragma once

#include <cstdint>
#include <string_view>

namespace octavo {

/// The Castagnoli CRC of `bytes`, continued from that of what came before them.
uint32_t crc32c(std::string_view bytes, uint32_t before = 0);

/// The form in which TensorFlow's files store a CRC.
uint32_t masked(uint32_t crc);

}  // namespace octavo
