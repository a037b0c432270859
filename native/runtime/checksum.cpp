#include "runtime/checksum.h"

#include <array>
#include <cstring>

#include "kernels/crc_folding.h"

namespace knapper {
namespace {

constexpr int kSlices = 16;
using Tables = std::array<std::array<uint32_t, 256>, kSlices>;

// tables[n][b] is the remainder of byte b followed by n zero bytes.
Tables make_tables() {
  Tables tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) {
        remainder = (remainder >> 1) ^ (remainder & 1 ? 0xedb88320u : 0);
      }
      table[byte] = remainder;
    }
  }
  return tables;
}

uint32_t crc32_by_table(uint32_t crc, const unsigned char* data, size_t size) {
  static const Tables tables = make_tables();
  crc = ~crc;
  for (; size >= kSlices; size -= kSlices, data += kSlices) {
    uint32_t next = 0;
    for (int i = kSlices - 1; i >= 0; --i) {
      next ^= tables[kSlices - 1 - i][data[i] ^ (i < 4 ? (crc >> 8 * i) & 0xff : 0)];
    }
    crc = next;
  }
  for (; size; --size) crc = (crc >> 8) ^ tables[0][(crc ^ *data++) & 0xff];
  return ~crc;
}

}  // namespace

uint32_t crc32(uint32_t crc, const unsigned char* data, size_t size) {
  static const CrcFolder fold = crc_folder();
  const size_t blocks = size / kFoldSize;
  if (!fold || blocks < 2) return crc32_by_table(crc, data, size);
  unsigned char state[kFoldSize];
  std::memcpy(state, data, kFoldSize);
  for (int i = 0; i < 4; ++i) state[i] ^= ~crc >> 8 * i;
  fold(state, data + kFoldSize, blocks - 1);
  crc = crc32_by_table(~0u, state, kFoldSize);
  return crc32_by_table(crc, data + blocks * kFoldSize, size % kFoldSize);
}

}  // namespace knapper
