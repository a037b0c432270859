// The vector vocabulary of scalar/simd.h on AVX2, FMA and F16C. A count says how many lanes to
// touch. Define KNAPPER_ISA first: the kernels with and without AVX-VNNI each need their own copy.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "kernels/kernels.h"

#define KNAPPER_INLINE inline __attribute__((always_inline))

#include "kernels/portable/parts.h"

namespace knapper::KNAPPER_ISA {

constexpr int kLanes = 8;
constexpr int kMaxVectors = 2;
constexpr int kByteLanes = 32;
constexpr int kDoubleLanes = 4;
using Floats = __m256;
using Doubles = __m256d;
using Ints = __m256i;
using Bytes = __m256i;

inline Floats splat(float x) { return _mm256_set1_ps(x); }
inline Ints splat(int32_t x) { return _mm256_set1_epi32(x); }
inline Floats load(const float* p) { return _mm256_loadu_ps(p); }
inline Ints load(const int32_t* p) { return _mm256_loadu_si256(reinterpret_cast<const Ints*>(p)); }
inline void store(float* p, Floats x) { _mm256_storeu_ps(p, x); }
inline void store(int32_t* p, Ints x) { _mm256_storeu_si256(reinterpret_cast<Ints*>(p), x); }

inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats abs(Floats x) { return _mm256_andnot_ps(splat(-0.0f), x); }
inline Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
// A bit for each lane in which any bit is set.
inline uint32_t nonzero_lanes(Ints x) {
  return _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(x, Ints{}))) ^ 0xff;
}
inline Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

inline Doubles load(const double* p) { return _mm256_loadu_pd(p); }
inline Doubles load_as_doubles(const float* p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
inline void store(double* p, Doubles x) { _mm256_storeu_pd(p, x); }
inline Doubles add_product(Doubles sum, Doubles a, double b) {
  return _mm256_fmadd_pd(a, _mm256_set1_pd(b), sum);
}

inline Floats round_to_half(Floats x) {
  return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
inline Floats to_floats(Ints x) { return _mm256_cvtepi32_ps(x); }
inline Ints round_to_ints(Floats x) { return _mm256_cvtps_epi32(x); }
inline Ints bits_of(Floats x) { return _mm256_castps_si256(x); }
inline Floats from_bits(Ints x) { return _mm256_castsi256_ps(x); }
inline Ints add(Ints a, Ints b) { return _mm256_add_epi32(a, b); }
inline Ints sub(Ints a, Ints b) { return _mm256_sub_epi32(a, b); }
inline Ints quarter(Ints x) { return _mm256_srai_epi32(x, 2); }
inline Ints to_exponent(Ints x) { return _mm256_slli_epi32(x, 23); }
inline Ints from_exponent(Ints x) { return _mm256_srai_epi32(x, 23); }

// sum + the products of each lane's two int16. The addition is in assembly to stop GCC from
// reordering a tile's sums and spilling them.
KNAPPER_INLINE Ints dot_i16(Ints sum, Ints a, Ints b) {
#ifdef KNAPPER_WITH_VNNI
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#else
  asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(a, b)));
#endif
  return sum;
}

inline Ints load_i8(const Byte* p) {
  return _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(p)));
}
inline Ints load_i8(const Byte* p, int64_t count) {
  return count >= kLanes ? load_i8(p) : _mm256_cvtepi8_epi32(load_part<__m128i, 8>(p, count));
}
inline Ints load_u8(const Byte* p, int64_t count) {
  return _mm256_cvtepu8_epi32(count >= kLanes ? _mm_loadl_epi64(reinterpret_cast<const __m128i*>(p))
                                              : load_part<__m128i, 8>(p, count));
}
inline Ints load_i16(const Byte* p, int64_t count) {
  return _mm256_cvtepi16_epi32(load_part<__m128i>(p, count * 2));
}
inline void store_i16(Byte* p, Ints x, int64_t count) {
  store_part<16>(p, _mm_packs_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)),
                 count * 2);
}
inline Floats load_f16(const Byte* p, int64_t count = kLanes) {
  return _mm256_cvtph_ps(load_part<__m128i>(p, count * 2));
}
inline Floats load_f32(const Byte* p, int64_t count) { return load_part<Floats>(p, count * 4); }
inline void store_f16(Byte* p, Floats x, int64_t count) {
  store_part<16>(p, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT), count * 2);
}
inline void store_f32(Byte* p, Floats x, int64_t count) { store_part<32>(p, x, count * 4); }

// A mask, for a count of up to kByteLanes.
inline Bytes first_bytes(int64_t count) {
  const Bytes places = _mm256_setr_epi64x(0x0706050403020100, 0x0f0e0d0c0b0a0908,
                                          0x1716151413121110, 0x1f1e1d1c1b1a1918);
  return _mm256_cmpgt_epi8(_mm256_set1_epi8(char(count)), places);
}
inline Bytes lowest_bytes() { return _mm256_set1_epi8(-128); }
inline Bytes max_bytes(Bytes a, const Byte* p) {
  return _mm256_max_epi8(a, load_part<Bytes>(p, kByteLanes));
}
inline void store_bytes(Byte* p, Bytes x, int64_t count) { store_part<32>(p, x, count); }

class CodeWriter {
 public:
  CodeWriter(int32_t zero_point, int32_t low, int32_t high)
      : zero_point_(_mm256_set1_epi16(int16_t(zero_point))),
        low_(_mm_set1_epi8(int8_t(low))),
        high_(splat(float(high - zero_point))) {}

  // Four codes of each in turn. The packs saturate, so only the upper bound compares floats.
  KNAPPER_INLINE __m128i packed(Floats a, Floats b) const {
    const Ints words = _mm256_adds_epi16(
        _mm256_packs_epi32(round_to_ints(min(a, high_)), round_to_ints(min(b, high_))),
        zero_point_);
    return _mm_max_epi8(
        _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)), low_);
  }

  template <int N>
  KNAPPER_INLINE void store(Byte* p, const Floats (&steps)[N], int64_t count) const {
    store_part<N * kLanes>(p, _mm_shuffle_epi32(packed(steps[0], steps[N - 1]), 0xd8), count);
  }

 private:
  Ints zero_point_;
  __m128i low_;
  Floats high_;
};

}  // namespace knapper::KNAPPER_ISA
