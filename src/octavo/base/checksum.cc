#include "octavo/base/checksum.h"

#include <array>
#include <bit>
#include <cstring>

namespace octavo {
namespace {

constexpr auto kRemainders = [] {
  constexpr uint32_t kPolynomial = 0x82f63b78;
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t remainder = byte;
    for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder % 2 * kPolynomial);
    table[byte] = remainder;
  }
  return table;
}();

#ifdef __x86_64__
/// Takes the whole words off the front of `bytes`.
[[gnu::target("sse4.2")]] uint32_t add_words(uint64_t sum, std::string_view& bytes) {
  const size_t whole = bytes.size() / sizeof(uint64_t) * sizeof(uint64_t);
  for (size_t at = 0; at < whole; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof(word));
    sum = __builtin_ia32_crc32di(sum, word);
  }
  bytes.remove_prefix(whole);
  return sum;
}
#endif

}  // namespace

uint32_t crc32c(std::string_view bytes, uint32_t before) {
  uint32_t sum = ~before;
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) sum = add_words(sum, bytes);
#endif
  for (const uint8_t byte : bytes) sum = (sum >> 8) ^ kRemainders[(sum ^ byte) % 256];
  return ~sum;
}

uint32_t masked(uint32_t crc) { return std::rotr(crc, 15) + 0xa282ead8; }

}  // namespace octavo
