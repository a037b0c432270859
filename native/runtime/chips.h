// What the C interface of each chip demands of memory.
#pragma once

#include <cstdint>
#include <string>

namespace knapper {

// The blocks of a matrix product's native layouts: A is [K/a, M, a], and B [N/n, K/k, n, k].
struct MatrixBlocks {
  int64_t a, n, k;
};

struct Chip {
  const char* name;
  int cores;
  // What these are multiples of, in bytes.
  int64_t picture_width, plane, convolved_channels, nhwc_channels;
  MatrixBlocks int8, float16, int4;  // zeros where it has no such product
  int64_t matrix_segment;            // a native B is cut into pieces of this many rows
};

// A chip that librknnrt doesn't serve gets no alignments.
Chip chip_named(const std::string& name);
// For a product without a model: the chip that KNAPPER_TARGET names, or else the RK3588.
// Rejects a name that it doesn't know.
Chip default_chip();
void check_cores(const Chip& chip, uint32_t mask);

}  // namespace knapper
