// The two ends of a 3x3 convolution by Winograd's F(2x2, 3x3), which takes 16 products where the
// direct way takes 36. Weights are transformed with a factor of 4, so integer sums stay exact.
// Include after a simd.h.
#pragma once

#include "kernels/portable/gemm.h"

namespace knapper::KNAPPER_ISA {

struct HalfPixels {
  static constexpr int kCount = kLanes, kSize = 2;
  static Floats read(const Byte* p) { return load_f16(p); }
};

// `Pixels` reads kCount stored channels of kSize bytes as one vector of the product's operands.
template <class Pixels>
void spread_tile(const Byte* const* pixels, int64_t channels, Byte* to, int64_t pitch) {
  using Vector = decltype(Pixels::read(nullptr));
  for (int64_t c = 0; c < channels; c += Pixels::kCount, to += sizeof(Vector)) {
    Vector rows[4][4];
#pragma GCC unroll 4
    for (int y = 0; y < 4; ++y) {
      const auto at = [&](int x) { return Pixels::read(pixels[4 * y + x] + c * Pixels::kSize); };
      const Vector second = at(1), third = at(2);
      rows[y][0] = at(0) - third;
      rows[y][1] = second + third;
      rows[y][2] = third - second;
      rows[y][3] = second - at(3);
    }
#pragma GCC unroll 4
    for (int x = 0; x < 4; ++x) {
      const auto put = [&](int y, Vector v) {
        std::memcpy(to + (4 * y + x) * pitch, &v, sizeof v);
      };
      put(0, rows[0][x] - rows[2][x]);
      put(1, rows[1][x] + rows[2][x]);
      put(2, rows[2][x] - rows[1][x]);
      put(3, rows[1][x] - rows[3][x]);
    }
  }
}

inline Floats add(Floats a, Floats b) { return a + b; }
inline Floats sub(Floats a, Floats b) { return a - b; }
inline Floats quarter(Floats x) { return x * splat(0.25f); }

template <class Sum>
void gather_tiles(const WinogradSums& task) {
  using Vector = decltype(splat(Sum()));
  constexpr int kWidth = kMaxVectors * kLanes, kTiles = 4;  // finished together
  const Sum* bias = static_cast<const Sum*>(task.bias) + task.channel;
  const int64_t pitch = task.point_pitch / sizeof(Sum);
  for (int64_t first = 0; first < task.tiles; first += kTiles) {
    const int tiles = int(smaller(kTiles, task.tiles - first));
    alignas(64) Sum sums[kTiles * 4 * kWidth];
    for (int tile = 0; tile < tiles; ++tile) {
      for (int c = 0; c < kWidth; c += kLanes) {
        const Sum* products = reinterpret_cast<const Sum*>(task.sums) + (first + tile) * kWidth + c;
        Vector halves[2][4];
#pragma GCC unroll 4
        for (int y = 0; y < 4; ++y) {
          const auto at = [&](int x) { return load(products + (4 * y + x) * pitch); };
          halves[0][y] = add(add(at(0), at(1)), at(2));
          halves[1][y] = sub(sub(at(1), at(2)), at(3));
        }
#pragma GCC unroll 2
        for (int x = 0; x < 2; ++x) {
          const Vector* h = halves[x];
          Sum* to = sums + (4 * tile + x) * kWidth + c;
          store(to, add(quarter(add(add(h[0], h[1]), h[2])), load(bias + c)));
          store(to + 2 * kWidth, add(quarter(sub(sub(h[1], h[2]), h[3])), load(bias + c)));
        }
      }
    }
    finish<kMaxVectors>(Tile<Sum>{sums, task.outputs + 4 * first, 4 * tiles, task.channel, kWidth},
                        *task.epilogue);
  }
}

template <class Math, class Pixels>
constexpr WinogradKernel small_winograd() {
  return {2, spread_tile<Pixels>, bare_gemm<Math>, gather_tiles<typename Math::Sum>};
}

}  // namespace knapper::KNAPPER_ISA
