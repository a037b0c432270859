// For sets whose `dot_i16` sums the products of each lane's two int16. Include after a simd.h.
#pragma once

#include "kernels/portable/table.h"

namespace knapper::KNAPPER_ISA {

struct WordMath : WordSums {
  using WordSums::WordSums;
  static Ints weights(const Byte* p) { return load(reinterpret_cast<const int32_t*>(p)); }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) { return dot_i16(sum, w, x); }
};

}  // namespace knapper::KNAPPER_ISA
