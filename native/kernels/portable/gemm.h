// The register-tiled matrix product behind convolutions. Each step broadcasts four bytes of every
// row against a few vectors of weights; `Math` says what those bytes are. Include after a simd.h.
#pragma once

#include "kernels/portable/epilogue.h"

namespace knapper::KNAPPER_ISA {

constexpr int kPanelWidth = kMaxVectors * kLanes;
constexpr int64_t kCacheLine = 64;

template <class Word>
KNAPPER_INLINE auto splat_word(const Byte* p) {
  Word word;
  std::memcpy(&word, p, 4);
  return splat(word);
}

struct HalfMath {
  using Sum = float;
  static constexpr int kDepth = 1, kWeightBytes = kLanes * 2;
  HalfMath(const GemmTask&) {}
  Floats start(const GemmTask& task, int, int64_t channel) const {
    return load(static_cast<const float*>(task.bias) + channel);
  }
  static Floats weights(const Byte* p) { return load_f16(p); }
  static Floats multiply_add(Floats sum, Floats w, Floats x) { return fma(w, x, sum); }
};

struct FloatMath : HalfMath {
  using HalfMath::HalfMath;
  static constexpr int kWeightBytes = kLanes * 4;
  static Floats weights(const Byte* p) { return load(reinterpret_cast<const float*>(p)); }
};

template <class Math, int Rows, int N>
void multiply_tile(const GemmTask& task, const Math& math, int first_row, int64_t channel,
                   const Byte* weights, const Byte* ahead) {
  using Sum = typename Math::Sum;
  using Vector = decltype(splat(Sum()));
  Vector sums[Rows][N];
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < N; ++v) sums[r][v] = math.start(task, first_row + r, channel + v * kLanes);
  }
  const Byte* rows[Rows];
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) rows[r] = task.rows[first_row + r];

  const int64_t bytes = (task.length + Math::kDepth - 1) / Math::kDepth * 4;
  const int64_t* segment = task.segment_offsets;
  const int64_t* const last = segment + task.segments;
  do {
    int64_t at = *segment;
    const int64_t end = at + bytes;
    do {
      Vector w[N];
#pragma GCC unroll 4
      for (int v = 0; v < N; ++v) w[v] = Math::weights(weights + v * Math::kWeightBytes);
      weights += N * Math::kWeightBytes;
      __builtin_prefetch(ahead, 0, 2);
      ahead += kCacheLine / 2;
#pragma GCC unroll 16
      for (int r = 0; r < Rows; ++r) {
        const Vector x = splat_word<Sum>(rows[r] + at);
#pragma GCC unroll 4
        for (int v = 0; v < N; ++v) sums[r][v] = Math::multiply_add(sums[r][v], w[v], x);
      }
    } while ((at += 4) != end);
  } while (++segment != last);

  alignas(64) Sum spilled[Rows * N * kLanes];
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < N; ++v) store(spilled + (r * N + v) * kLanes, sums[r][v]);
  }
  const int64_t count = smaller(N * kLanes, task.end_channel - channel);
  finish<N>(Tile<Sum>{spilled, task.outputs + first_row, Rows, channel, count}, *task.epilogue);
}

template <class Math>
void gemm(const GemmTask& task) {
  const Math math(task);
  const int64_t steps = task.segments * ((task.length + Math::kDepth - 1) / Math::kDepth);
  const Byte* panel = task.panels;
  for (int64_t channel = task.first_channel; channel < task.end_channel; channel += kPanelWidth) {
    with_count<kMaxVectors>((task.end_channel - channel + kLanes - 1) / kLanes, [&](auto vectors) {
      constexpr int N = vectors.value;
      constexpr int kRows = N == kMaxVectors ? 6 : 8;  // what the registers hold
      const int64_t panel_size = steps * N * Math::kWeightBytes;
      // Tiles of even height, since a last one of a row or two would be bound by its loads.
      const int tiles = (task.row_count + kRows - 1) / kRows;
      const int height = task.row_count / tiles, taller = task.row_count % tiles;
      for (int tile = 0, row = 0; tile < tiles; ++tile) {
        // Each tile fetches a share of the next panel, which would otherwise wait on memory.
        const int64_t share = tile * steps * (kCacheLine / 2);
        const Byte* ahead = share < panel_size ? panel + panel_size + share : panel;
        with_count<kRows>(height + (tile < taller), [&](auto rows) {
          multiply_tile<Math, rows.value, N>(task, math, row, channel, panel, ahead);
          row += rows.value;
        });
      }
      panel += panel_size;
    });
  }
}

}  // namespace knapper::KNAPPER_ISA
