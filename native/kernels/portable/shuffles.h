// The byte shuffles of each family of processors. Include after a simd.h.
//
// A `Line` is 16 bytes, and `zip` interleaves the items of two. `Codes` are what a `Lookup` turns
// into their entries in a table of 256.
#pragma once

#include <cstring>

#include "kernels/kernels.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace knapper::KNAPPER_ISA::shuffles {

#if defined(__AVX2__)

using Line = __m128i;
using Codes = __m256i;

template <int Size>
KNAPPER_INLINE void zip(Line a, Line b, Line* to) {
  to[0] = Size == 1   ? _mm_unpacklo_epi8(a, b)
          : Size == 2 ? _mm_unpacklo_epi16(a, b)
                      : _mm_unpacklo_epi32(a, b);
  to[1] = Size == 1   ? _mm_unpackhi_epi8(a, b)
          : Size == 2 ? _mm_unpackhi_epi16(a, b)
                      : _mm_unpackhi_epi32(a, b);
}

KNAPPER_INLINE Codes shifted(Codes x, int8_t shift) {
  return _mm256_adds_epi8(x, _mm256_set1_epi8(shift));
}

// A shuffle reads 16 entries, and gives 0 for a negative index. With 16 taken off the index at each
// step, a code meets every part up to its own, so each part holds its difference from the last.
class Lookup {
 public:
  explicit Lookup(const Byte* table) {
    const auto* lines = reinterpret_cast<const Line*>(table);
    for (int i = 0; i < 16; ++i) {
      const Line before = i % 8 ? _mm_loadu_si128(lines + i - 1) : _mm_setzero_si128();
      parts_[i] = _mm256_broadcastsi128_si256(_mm_xor_si128(_mm_loadu_si128(lines + i), before));
    }
  }

  KNAPPER_INLINE Codes operator()(Codes x) const {
    Codes index = _mm256_and_si256(x, _mm256_set1_epi8(127));
    Codes low = _mm256_shuffle_epi8(parts_[0], index), high = _mm256_shuffle_epi8(parts_[8], index);
#pragma GCC unroll 8
    for (int i = 1; i < 8; ++i) {
      index = _mm256_subs_epi8(index, _mm256_set1_epi8(16));
      low = _mm256_xor_si256(low, _mm256_shuffle_epi8(parts_[i], index));
      high = _mm256_xor_si256(high, _mm256_shuffle_epi8(parts_[8 + i], index));
    }
    return _mm256_blendv_epi8(low, high, x);
  }

 private:
  Codes parts_[16];
};

#elif defined(__aarch64__)

using Line = uint8x16_t;
using Codes = uint8x16_t;

template <int Size>
KNAPPER_INLINE void zip(Line a, Line b, Line* to) {
  to[0] = Size == 1   ? vzip1q_u8(a, b)
          : Size == 2 ? Line(vzip1q_u16(uint16x8_t(a), uint16x8_t(b)))
                      : Line(vzip1q_u32(uint32x4_t(a), uint32x4_t(b)));
  to[1] = Size == 1   ? vzip2q_u8(a, b)
          : Size == 2 ? Line(vzip2q_u16(uint16x8_t(a), uint16x8_t(b)))
                      : Line(vzip2q_u32(uint32x4_t(a), uint32x4_t(b)));
}

KNAPPER_INLINE Codes shifted(Codes x, int8_t shift) {
  return Codes(vqaddq_s8(int8x16_t(x), vdupq_n_s8(shift)));
}

// An instruction reads 64 entries, and gives 0 for an index beyond them.
class Lookup {
 public:
  explicit Lookup(const Byte* table) { std::memcpy(parts_, table, sizeof parts_); }

  KNAPPER_INLINE Codes operator()(Codes x) const {
    const auto part = [&](int i) { return vqtbl4q_u8(parts_[i], x ^ vdupq_n_u8(Byte(64 * i))); };
    return (part(0) | part(1)) | (part(2) | part(3));
  }

 private:
  uint8x16x4_t parts_[4];
};

#else

struct Line {
  Byte bytes[16];
};
using Codes = Byte;

template <int Size>
KNAPPER_INLINE void zip(Line a, Line b, Line* to) {
  Byte both[32];
  for (int i = 0; i < 16; i += Size) {
    std::memcpy(both + 2 * i, a.bytes + i, Size);
    std::memcpy(both + 2 * i + Size, b.bytes + i, Size);
  }
  std::memcpy(to, both, sizeof both);
}

KNAPPER_INLINE Codes shifted(Codes x, int8_t shift) {
  const int sum = int8_t(x) + shift;
  return Codes(sum < -128 ? -128 : sum > 127 ? 127 : sum);
}

class Lookup {
 public:
  explicit Lookup(const Byte* table) : table_(table) {}
  Codes operator()(Codes x) const { return table_[x]; }

 private:
  const Byte* table_;
};

#endif

template <class Vector>
KNAPPER_INLINE Vector read(const Byte* p) {
  Vector x;
  std::memcpy(&x, p, sizeof x);
  return x;
}

template <class Vector>
KNAPPER_INLINE void write(Byte* p, Vector x) {
  std::memcpy(p, &x, sizeof x);
}

}  // namespace knapper::KNAPPER_ISA::shuffles
