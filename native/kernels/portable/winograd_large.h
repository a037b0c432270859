// The two ends of an int8 3x3 convolution by Winograd's F(4x4, 3x3), which takes 36 products where
// the direct way takes 144. Both transforms fit int16, and the result is an exact multiple of the
// sum: up to 576 = 9 * 64 times it. That may wrap, but the 9 has an inverse modulo 2^32, so any sum
// below 2^25 comes back whole. Include after a simd.h.
#pragma once

#include "kernels/portable/gemm.h"

namespace knapper::KNAPPER_ISA {

template <class V, class Get, class Put>
KNAPPER_INLINE void spread_line(Get get, Put put) {
  const V a = get(0), b = get(1), c = get(2), d = get(3), e = get(4), f = get(5);
  const V even = e - c * 4, odd = d - b * 4, near = e - c, far = (d - b) * 2;
  put(0, (a - c) * 4 + near);
  put(1, even + odd);
  put(2, even - odd);
  put(3, near + far);
  put(4, near - far);
  put(5, f - d - (far + far));
}

template <class Pixels>
void spread_large_tile(const Byte* const* pixels, int64_t channels, Byte* to, int64_t pitch) {
  using V = decltype(Pixels::read(nullptr));
  for (int64_t c = 0; c < channels; c += Pixels::kCount, to += sizeof(V)) {
    V rows[6][6];
    for (int y = 0; y < 6; ++y) {
      spread_line<V>([&](int x) { return Pixels::read(pixels[6 * y + x] + c); },
                     [&](int x, V v) { rows[y][x] = v; });
    }
    for (int x = 0; x < 6; ++x) {
      spread_line<V>([&](int y) { return rows[y][x]; },
                     [&](int y, V v) { std::memcpy(to + (6 * y + x) * pitch, &v, sizeof v); });
    }
  }
}

using Wrapping = uint32_t __attribute__((vector_size(sizeof(Ints))));
using Signed = int32_t __attribute__((vector_size(sizeof(Ints))));

// It gives 24, 12, 6 and 6 times the four results.
template <class Get, class Put>
KNAPPER_INLINE void gather_line(Get get, Put put) {
  const Wrapping b = get(1), c = get(2), d = get(3), e = get(4);
  const Wrapping near_sum = b + c, near_gap = b - c, far_sum = d + e, far_gap = d - e;
  put(0, get(0) + near_sum * 4 + far_sum);
  put(1, near_gap + near_gap + far_gap);
  put(2, near_sum + far_sum);
  put(3, near_gap + far_gap + far_gap + get(5));
}

inline void gather_large_tiles(const WinogradSums& task) {
  constexpr int kTwos[] = {3, 2, 1, 1};
  constexpr uint32_t kNinth = 0x38e38e39;
  const int32_t* bias = static_cast<const int32_t*>(task.bias) + task.channel;
  for (int64_t tile = 0; tile < task.tiles; ++tile) {
    alignas(64) int32_t sums[16 * kPanelWidth];
    for (int c = 0; c < kPanelWidth; c += kLanes) {
      const Byte* products = task.sums + (tile * kPanelWidth + c) * 4;
      Wrapping rows[6][4];
#pragma GCC unroll 6
      for (int y = 0; y < 6; ++y) {
        const auto get = [&](int x) {
          const Byte* from = products + (6 * y + x) * task.point_pitch;
          return Wrapping(load(reinterpret_cast<const int32_t*>(from)));
        };
        gather_line(get, [&](int x, Wrapping v) { rows[y][x] = v; });
      }
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        const auto put = [&](int y, Wrapping v) {
          const Ints sum = Ints(Signed(v * kNinth) >> (kTwos[y] + kTwos[x]));
          store(sums + (4 * y + x) * kPanelWidth + c, add(sum, load(bias + c)));
        };
        gather_line([&](int y) { return rows[y][x]; }, put);
      }
    }
    finish<kMaxVectors>(
        Tile<int32_t>{sums, task.outputs + 16 * tile, 16, task.channel, kPanelWidth},
        *task.epilogue);
  }
}

template <class Math, class Pixels>
constexpr WinogradKernel large_winograd() {
  return {4, spread_large_tile<Pixels>, bare_gemm<Math>, gather_large_tiles};
}

}  // namespace knapper::KNAPPER_ISA
