// The vector vocabulary of scalar/simd.h on AVX-512. A count says how many lanes to touch.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "kernels/kernels.h"

#define KNAPPER_ISA avx512
#define KNAPPER_INLINE inline __attribute__((always_inline))

namespace knapper::avx512 {

constexpr int kLanes = 16;
constexpr int kMaxVectors = 4;
constexpr int kByteLanes = 64;
constexpr int kDoubleLanes = 8;
using Floats = __m512;
using Doubles = __m512d;
using Ints = __m512i;
using Bytes = __m512i;

inline __mmask64 first(int64_t count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }
inline __mmask16 lanes(int64_t count) { return static_cast<__mmask16>(first(count)); }

inline Floats splat(float x) { return _mm512_set1_ps(x); }
inline Ints splat(int32_t x) { return _mm512_set1_epi32(x); }
inline Floats load(const float* p) { return _mm512_loadu_ps(p); }
inline Ints load(const int32_t* p) { return _mm512_loadu_si512(p); }
inline void store(float* p, Floats x) { _mm512_storeu_ps(p, x); }
inline void store(int32_t* p, Ints x) { _mm512_storeu_si512(p, x); }

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
inline Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats abs(Floats x) { return _mm512_abs_ps(x); }
inline Floats sqrt(Floats x) { return _mm512_sqrt_ps(x); }
inline uint32_t nonzero_lanes(Ints x) { return _mm512_test_epi32_mask(x, x); }
inline Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}

inline Doubles load(const double* p) { return _mm512_loadu_pd(p); }
inline Doubles load_as_doubles(const float* p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
inline void store(double* p, Doubles x) { _mm512_storeu_pd(p, x); }
inline Doubles add_product(Doubles sum, Doubles a, double b) {
  return _mm512_fmadd_pd(a, _mm512_set1_pd(b), sum);
}

inline Floats round_to_half(Floats x) {
  return _mm512_cvtph_ps(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
inline Floats to_floats(Ints x) { return _mm512_cvtepi32_ps(x); }
inline Ints round_to_ints(Floats x) { return _mm512_cvtps_epi32(x); }
inline Ints bits_of(Floats x) { return _mm512_castps_si512(x); }
inline Floats from_bits(Ints x) { return _mm512_castsi512_ps(x); }
inline Ints add(Ints a, Ints b) { return _mm512_add_epi32(a, b); }
inline Ints sub(Ints a, Ints b) { return _mm512_sub_epi32(a, b); }
inline Ints quarter(Ints x) { return _mm512_srai_epi32(x, 2); }
inline Ints to_exponent(Ints x) { return _mm512_slli_epi32(x, 23); }
inline Ints from_exponent(Ints x) { return _mm512_srai_epi32(x, 23); }

// sum + the products of each lane's two int16. In assembly, since GCC copies the intrinsic's
// accumulator on every use.
KNAPPER_INLINE Ints dot_i16(Ints sum, Ints a, Ints b) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

KNAPPER_INLINE Ints dot_u8_i8(Ints sum, Ints unsigned_bytes, Ints signed_bytes) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
  return sum;
}

inline Ints load_i8(const Byte* p) {
  return _mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
}
inline Ints load_i8(const Byte* p, int64_t count) {
  return _mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8(lanes(count), p));
}
inline Ints load_u8(const Byte* p, int64_t count) {
  return _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(lanes(count), p));
}
inline Ints load_i16(const Byte* p, int64_t count) {
  return _mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16(lanes(count), p));
}
inline void store_i16(Byte* p, Ints x, int64_t count) {
  _mm256_mask_storeu_epi16(p, lanes(count), _mm512_cvtepi32_epi16(x));
}
inline Floats load_f16(const Byte* p) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)));
}
inline Floats load_f16(const Byte* p, int64_t count) {
  return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(lanes(count), p));
}
inline Floats load_f32(const Byte* p, int64_t count) {
  return _mm512_maskz_loadu_ps(lanes(count), p);
}
inline void store_f16(Byte* p, Floats x, int64_t count) {
  _mm256_mask_storeu_epi16(p, lanes(count), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
inline void store_f32(Byte* p, Floats x, int64_t count) {
  _mm512_mask_storeu_ps(p, lanes(count), x);
}

inline Bytes lowest_bytes() { return _mm512_set1_epi8(-128); }
inline Bytes max_bytes(Bytes a, const Byte* p) { return _mm512_max_epi8(a, _mm512_loadu_si512(p)); }
inline void store_bytes(Byte* p, Bytes x, int64_t count) {
  _mm512_mask_storeu_epi8(p, first(count), x);
}

class CodeWriter {
 public:
  CodeWriter(int32_t zero_point, int32_t low, int32_t high)
      : zero_point_(_mm512_set1_epi16(int16_t(zero_point))),
        low_(_mm512_set1_epi8(int8_t(low))),
        high_(splat(float(high - zero_point))) {}

  // The packs saturate, so only the upper bound needs a float comparison.
  template <int N>
  KNAPPER_INLINE void store(Byte* p, const Floats (&steps)[N], int64_t count) const {
    Ints q[N];
    for (int i = 0; i < N; ++i) q[i] = round_to_ints(min(steps[i], high_));
    const Ints front = _mm512_adds_epi16(_mm512_packs_epi32(q[0], q[1 % N]), zero_point_);
    const Ints back =
        N > 2 ? _mm512_adds_epi16(_mm512_packs_epi32(q[2 % N], q[3 % N]), zero_point_) : front;
    const Ints order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const Bytes codes =
        _mm512_max_epi8(_mm512_permutexvar_epi32(order, _mm512_packs_epi16(front, back)), low_);
    if constexpr (N == 1) {
      _mm_mask_storeu_epi8(p, lanes(count), _mm512_castsi512_si128(codes));
    } else if constexpr (N == 2) {
      _mm256_mask_storeu_epi8(p, __mmask32(first(count)), _mm512_castsi512_si256(codes));
    } else {
      store_bytes(p, codes, count < N * kLanes ? count : N * kLanes);
    }
  }

 private:
  Ints zero_point_, low_;
  Floats high_;
};

}  // namespace knapper::avx512
