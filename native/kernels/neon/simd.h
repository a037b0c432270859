// The vector vocabulary of scalar/simd.h on 64-bit Arm. A count says how many lanes to touch.
// Define KNAPPER_ISA first: the kernels with and without dot products each need their own copy.
#pragma once

#include <arm_neon.h>

#include <cstring>

#include "kernels/kernels.h"

#define KNAPPER_INLINE inline __attribute__((always_inline))

#include "kernels/portable/parts.h"

namespace knapper::KNAPPER_ISA {

constexpr int kLanes = 4;
constexpr int kMaxVectors = 4;
constexpr int kByteLanes = 16;
constexpr int kDoubleLanes = 2;
using Floats = float32x4_t;
using Doubles = float64x2_t;
using Ints = int32x4_t;
using Bytes = int8x16_t;

inline Floats splat(float x) { return vdupq_n_f32(x); }
inline Ints splat(int32_t x) { return vdupq_n_s32(x); }
inline Floats load(const float* p) { return vld1q_f32(p); }
inline Ints load(const int32_t* p) { return vld1q_s32(p); }
inline void store(float* p, Floats x) { vst1q_f32(p, x); }
inline void store(int32_t* p, Ints x) { vst1q_s32(p, x); }

inline Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline uint32_t nonzero_lanes(Ints x) {
  return vaddvq_u32(vtstq_s32(x, x) & uint32x4_t{1, 2, 4, 8});
}
inline Floats if_less(Floats a, Floats b, Floats yes, Floats no) {
  return vbslq_f32(vcltq_f32(a, b), yes, no);
}
// Arm's own minimum and maximum treat NaN differently.
inline Floats min(Floats a, Floats b) { return if_less(a, b, a, b); }
inline Floats max(Floats a, Floats b) { return if_less(b, a, a, b); }
inline Floats abs(Floats x) { return vabsq_f32(x); }
inline Floats sqrt(Floats x) { return vsqrtq_f32(x); }

inline Doubles load(const double* p) { return vld1q_f64(p); }
inline Doubles load_as_doubles(const float* p) { return vcvt_f64_f32(vld1_f32(p)); }
inline void store(double* p, Doubles x) { vst1q_f64(p, x); }
inline Doubles add_product(Doubles sum, Doubles a, double b) { return vfmaq_n_f64(sum, a, b); }

inline Floats round_to_half(Floats x) { return vcvt_f32_f16(vcvt_f16_f32(x)); }
inline Floats to_floats(Ints x) { return vcvtq_f32_s32(x); }
inline Ints round_to_ints(Floats x) { return vcvtnq_s32_f32(x); }
inline Ints bits_of(Floats x) { return vreinterpretq_s32_f32(x); }
inline Floats from_bits(Ints x) { return vreinterpretq_f32_s32(x); }
inline Ints add(Ints a, Ints b) { return Ints(uint32x4_t(a) + uint32x4_t(b)); }
inline Ints sub(Ints a, Ints b) { return Ints(uint32x4_t(a) - uint32x4_t(b)); }
inline Ints quarter(Ints x) { return vshrq_n_s32(x, 2); }
inline Ints to_exponent(Ints x) { return vshlq_n_s32(x, 23); }
inline Ints from_exponent(Ints x) { return vshrq_n_s32(x, 23); }

inline int16x8_t load_as_words(const Byte* p) { return vmovl_s8(load_part<int8x8_t>(p, 8)); }
inline Ints load_i8(const Byte* p, int64_t count = kLanes) {
  const int8x8_t bytes = vreinterpret_s8_u32(vdup_n_u32(load_part<uint32_t>(p, count)));
  return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}
inline Ints load_u8(const Byte* p, int64_t count) { return load_i8(p, count) & splat(0xff); }
inline Ints load_i16(const Byte* p, int64_t count) {
  return vmovl_s16(load_part<int16x4_t>(p, count * 2));
}
inline void store_i16(Byte* p, Ints x, int64_t count) { store_part<8>(p, vmovn_s32(x), count * 2); }
inline Floats load_f16(const Byte* p, int64_t count = kLanes) {
  return vcvt_f32_f16(vreinterpret_f16_s16(load_part<int16x4_t>(p, count * 2)));
}
inline Floats load_f32(const Byte* p, int64_t count) { return load_part<Floats>(p, count * 4); }
inline void store_f16(Byte* p, Floats x, int64_t count) {
  store_part<8>(p, vcvt_f16_f32(x), count * 2);
}
inline void store_f32(Byte* p, Floats x, int64_t count) { store_part<16>(p, x, count * 4); }

inline Bytes lowest_bytes() { return vdupq_n_s8(-128); }
inline Bytes max_bytes(Bytes a, const Byte* p) { return vmaxq_s8(a, load_part<Bytes>(p, 16)); }
inline void store_bytes(Byte* p, Bytes x, int64_t count) { store_part<16>(p, x, count); }

class CodeWriter {
 public:
  CodeWriter(int32_t zero_point, int32_t low, int32_t high)
      : zero_point_(vdupq_n_s16(int16_t(zero_point))),
        low_(vdupq_n_s8(int8_t(low))),
        high_(splat(float(high - zero_point))) {}

  // The narrowings saturate, so only the upper bound needs a float comparison.
  template <int N>
  KNAPPER_INLINE void store(Byte* p, const Floats (&steps)[N], int64_t count) const {
    const auto words = [&](int i) { return vqmovn_s32(round_to_ints(min(steps[i % N], high_))); };
    const auto codes = [&](int i) {
      return vqmovn_s16(vqaddq_s16(vcombine_s16(words(i), words(i + 1)), zero_point_));
    };
    store_part<N * kLanes>(p, vmaxq_s8(vcombine_s8(codes(0), codes(2)), low_), count);
  }

 private:
  int16x8_t zero_point_;
  Bytes low_;
  Floats high_;
};

// For portable/depthwise.h. Only the first four words of each operand count.
struct DepthwiseI8 {
  using Sum = int32_t;
  static constexpr int kSize = 1;
  static constexpr bool kPairsRows = false;
  static int16x4_t read(const Byte* p) { return vget_low_s16(load_as_words(p)); }
  static int16x4_t weights(const Sum* p) { return vmovn_s32(load(p)); }
  static Ints multiply_add(Ints sum, int16x4_t w, int16x4_t x) { return vmlal_s16(sum, w, x); }
};

}  // namespace knapper::KNAPPER_ISA
