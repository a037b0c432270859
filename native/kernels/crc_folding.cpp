#include "kernels/crc_folding.h"

#ifdef KNAPPER_X86_KERNELS
#include <immintrin.h>

#include <cstdint>
#include <cstring>

namespace knapper {
namespace {

// x^exponent modulo the polynomial, in the CRC's reversed bit order. A product of two reversed
// numbers comes out one bit short, which the shift makes up for.
constexpr int64_t power_of_x(size_t exponent) {
  uint32_t remainder = 0x80000000u;
  for (; exponent; --exponent) remainder = (remainder >> 1) ^ (remainder & 1 ? 0xedb88320u : 0);
  return int64_t(remainder) << 1;
}

// These carry each half of a 128-bit lane one block further along the message.
constexpr int64_t kLow = power_of_x(8 * kFoldSize + 32), kHigh = power_of_x(8 * kFoldSize - 32);

__attribute__((target("pclmul"))) void fold_128(unsigned char* state, const unsigned char* data,
                                                size_t blocks) {
  const __m128i powers = _mm_set_epi64x(kHigh, kLow);
  __m128i lanes[kFoldSize / 16];
  std::memcpy(lanes, state, kFoldSize);
  for (; blocks; --blocks) {
    for (__m128i& lane : lanes) {
      lane = _mm_clmulepi64_si128(lane, powers, 0x00) ^ _mm_clmulepi64_si128(lane, powers, 0x11) ^
             _mm_loadu_si128(reinterpret_cast<const __m128i*>(data));
      data += sizeof lane;
    }
  }
  std::memcpy(state, lanes, kFoldSize);
}

__attribute__((target("avx512f,vpclmulqdq"))) void fold_512(unsigned char* state,
                                                            const unsigned char* data,
                                                            size_t blocks) {
  const __m512i powers = _mm512_set4_epi64(kHigh, kLow, kHigh, kLow);
  __m512i lanes[kFoldSize / 64];
  std::memcpy(lanes, state, kFoldSize);
  for (; blocks; --blocks) {
    for (__m512i& lane : lanes) {
      __builtin_prefetch(data + 4096);  // the CPU's own prefetching stops at the end of a page
      lane = _mm512_clmulepi64_epi128(lane, powers, 0x00) ^
             _mm512_clmulepi64_epi128(lane, powers, 0x11) ^ _mm512_loadu_si512(data);
      data += sizeof lane;
    }
  }
  std::memcpy(state, lanes, kFoldSize);
}

}  // namespace

CrcFolder crc_folder() {
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq")) return fold_512;
  return __builtin_cpu_supports("pclmul") ? fold_128 : nullptr;
}

}  // namespace knapper
#else
knapper::CrcFolder knapper::crc_folder() { return nullptr; }
#endif
