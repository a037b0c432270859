// The bulk of a CRC-32, by carry-less multiplication.
#pragma once

#include <cstddef>

namespace knapper {

constexpr size_t kFoldSize = 256;

// Replaces the kFoldSize bytes of `state` with ones that leave the same remainder as `state`
// followed by `blocks` times kFoldSize bytes of `data`.
using CrcFolder = void (*)(unsigned char* state, const unsigned char* data, size_t blocks);

// The fastest on this CPU, or null if it has none.
CrcFolder crc_folder();

}  // namespace knapper
