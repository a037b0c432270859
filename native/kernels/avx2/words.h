// Reads int8 pixels as int16, for Winograd's tiles and depthwise layers.
#pragma once

#include "kernels/avx2/simd.h"

namespace knapper::KNAPPER_ISA {

struct BytePixels {
  using Words = int16_t __attribute__((vector_size(32)));
  static constexpr int kCount = 16, kSize = 1;
  static Words read(const Byte* p) {
    return Words(_mm256_cvtepi8_epi16(load_part<__m128i>(p, 16)));
  }
};

// A lane's two words hold two rows, or one row and a weight of zero.
struct DepthwiseI8 {
  using Sum = int32_t;
  static constexpr int kSize = 1;
  static constexpr bool kPairsRows = true;
  static Ints read(const Byte* p) { return load_i8(p); }
  static Ints read(const Byte* upper, const Byte* lower) {
    const auto bytes = [](const Byte* p) {
      return _mm_loadl_epi64(reinterpret_cast<const __m128i*>(p));
    };
    return _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes(upper), bytes(lower)));
  }
  static Ints weights(const Sum* p) { return load(p); }
  static Ints weights(const Sum* upper, const Sum* lower) {
    return _mm256_or_si256(load(upper), _mm256_slli_epi32(load(lower), 16));
  }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) { return dot_i16(sum, w, x); }
};

}  // namespace knapper::KNAPPER_ISA
