// The types and layouts of C = A B, checked against what a chip can do.
#pragma once

#include "runtime/chips.h"
#include "runtime/matrix/matrix.h"

namespace knapper {

// Numbered as in rknn_matmul_api.h.
struct ProductRequest {
  int32_t m, k, n, type, b_layout, b_quantization, ac_layout, ac_quantization, group_size;
};

struct ProductForm {
  ProductForm(const ProductRequest& request, const Chip& chip);

  // From [K, N] to B's native layout, whatever layout the product takes.
  void make_native(const Byte* normal, Byte* native) const;

  Matrix a, b, c, native_b;
  int64_t group;    // how many rows of B share a scale
  bool per_column;  // each column of B has its own
};

}  // namespace knapper
