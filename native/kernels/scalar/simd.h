// The vector vocabulary with one lane. It defines what every other instruction set must compute.
#pragma once

#include <cmath>
#include <cstring>

#include "kernels/kernels.h"

#define KNAPPER_ISA scalar
#define KNAPPER_INLINE inline

namespace knapper::scalar {

constexpr int kLanes = 1;
constexpr int kMaxVectors = 1;
constexpr int kByteLanes = 1;
constexpr int kDoubleLanes = 1;
using Floats = float;
using Doubles = double;
using Ints = int32_t;
using Bytes = int8_t;

inline Floats splat(float x) { return x; }
inline Ints splat(int32_t x) { return x; }
inline Floats load(const float* p) { return *p; }
inline Ints load(const int32_t* p) { return *p; }
inline void store(float* p, Floats x) { *p = x; }

inline Floats fma(Floats a, Floats b, Floats c) { return std::fmaf(a, b, c); }
// Both give their second argument when either is NaN.
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
inline Floats abs(Floats x) { return std::fabs(x); }
inline Floats sqrt(Floats x) { return std::sqrt(x); }
inline Floats if_less(Floats a, Floats b, Floats yes, Floats no) { return a < b ? yes : no; }

inline Doubles load(const double* p) { return *p; }
inline Doubles load_as_doubles(const float* p) { return *p; }
inline void store(double* p, Doubles x) { *p = x; }
// Only for exact results, so it may or may not be fused.
inline Doubles add_product(Doubles sum, Doubles a, double b) { return sum + a * b; }

inline Floats round_to_half(Floats x) { return half_to_float(float_to_half(x)); }
inline Floats to_floats(Ints x) { return static_cast<float>(x); }
inline Ints round_to_ints(Floats x) { return static_cast<int32_t>(std::lrintf(x)); }
inline Ints bits_of(Floats x) {
  Ints bits;
  std::memcpy(&bits, &x, 4);
  return bits;
}
inline Floats from_bits(Ints bits) {
  Floats x;
  std::memcpy(&x, &bits, 4);
  return x;
}
// Integer arithmetic wraps.
inline Ints add(Ints a, Ints b) { return Ints(uint32_t(a) + uint32_t(b)); }
inline Ints sub(Ints a, Ints b) { return Ints(uint32_t(a) - uint32_t(b)); }
inline Ints to_exponent(Ints x) { return Ints(uint32_t(x) << 23); }
inline Ints from_exponent(Ints x) { return x >> 23; }

inline Ints load_i8(const Byte* p, int64_t = 1) { return static_cast<int8_t>(*p); }
inline Ints load_u8(const Byte* p, int64_t = 1) { return *p; }
inline Ints load_i16(const Byte* p, int64_t) {
  int16_t x;
  std::memcpy(&x, p, 2);
  return x;
}
inline void store_i16(Byte* p, Ints x, int64_t) {
  const int16_t word = int16_t(x);
  std::memcpy(p, &word, 2);
}
inline Floats load_f16(const Byte* p, int64_t = 1) {
  uint16_t bits;
  std::memcpy(&bits, p, 2);
  return half_to_float(bits);
}
inline Floats load_f32(const Byte* p, int64_t = 1) {
  float x;
  std::memcpy(&x, p, 4);
  return x;
}
inline void store_f16(Byte* p, Floats x, int64_t) {
  const uint16_t bits = float_to_half(x);
  std::memcpy(p, &bits, 2);
}
inline void store_f32(Byte* p, Floats x, int64_t) { std::memcpy(p, &x, 4); }

// Requantization: round to nearest even, add the zero point, stop at low and high. NaN gives high.
class CodeWriter {
 public:
  CodeWriter(int32_t zero_point, int32_t low, int32_t high)
      : zero_point_(zero_point), low_(float(low - zero_point)), high_(float(high - zero_point)) {}

  template <int N>
  void store(Byte* p, const Floats (&steps)[N], int64_t) const {
    *p = static_cast<Byte>(round_to_ints(max(min(steps[0], high_), low_)) + zero_point_);
  }

 private:
  int32_t zero_point_;
  float low_, high_;
};

inline Bytes lowest_bytes() { return -128; }
inline Bytes max_bytes(Bytes a, const Byte* p) { return int8_t(*p) > a ? int8_t(*p) : a; }
inline void store_bytes(Byte* p, Bytes x, int64_t) { *p = static_cast<Byte>(x); }

}  // namespace knapper::scalar
