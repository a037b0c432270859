#pragma once

#include <cstddef>
#include <cstdint>

namespace knapper {

// The CRC-32 of zlib, continued from `crc`.
uint32_t crc32(uint32_t crc, const unsigned char* data, size_t size);

}  // namespace knapper
