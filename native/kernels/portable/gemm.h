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

// Tiles of even height, since a last one of a row or two would be bound by its loads.
struct RowTiles {
  RowTiles(int rows, int most)
      : count((rows + most - 1) / most), height(rows / count), taller(rows % count) {}
  int height_of(int tile) const { return height + (tile < taller); }
  int count, height, taller;
};

// Whether a Math lists the steps that each tile needs.
template <class Math>
constexpr bool kListsSteps = false;
constexpr int kFullTileRows = 6;  // what the registers hold

// One panel of weights, N vectors wide.
template <class Math, int N>
struct Panel {
  using Sum = typename Math::Sum;
  static constexpr int kRows = N == kMaxVectors || kListsSteps<Math> ? kFullTileRows : 8;

  const GemmTask& task;
  const Math& math;
  int64_t channel;
  const Byte* data;
  int64_t steps;  // of four bytes, in a row

  int64_t size() const { return steps * N * Math::kWeightBytes; }

  // Stores the sums of `count` tiles as [row][channel].
  template <int Rows>
  __attribute__((noinline)) void multiply_tiles(int tile, int count, int row, Sum* to) const {
    using Vector = decltype(splat(Sum()));
    const int64_t bytes = (task.length + Math::kDepth - 1) / Math::kDepth * 4;
    const int64_t *const first = task.segment_offsets, *const last = first + task.segments;
    for (const int end_tile = tile + count; tile < end_tile; ++tile, row += Rows) {
      Vector sums[Rows][N];
      const Byte* rows[Rows];
#pragma GCC unroll 16
      for (int r = 0; r < Rows; ++r) {
        rows[r] = task.rows[row + r];
#pragma GCC unroll 4
        for (int v = 0; v < N; ++v) sums[r][v] = math.start(task, row + r, channel + v * kLanes);
      }
      // Each tile fetches a share of the next panel, which would otherwise wait on memory.
      const int64_t share = tile * steps * (kCacheLine / 2);
      const Byte* ahead = share < size() ? data + size() + share : data;
      const auto step = [&](int64_t at, const Byte* weights) __attribute__((always_inline)) {
        Vector w[N];
#pragma GCC unroll 4
        for (int v = 0; v < N; ++v) w[v] = Math::weights(weights + v * Math::kWeightBytes);
        if constexpr (N == kMaxVectors) {  // a narrower panel is the last
          __builtin_prefetch(ahead, 0, 2);
          ahead += kListsSteps<Math> ? kCacheLine : kCacheLine / 2;
        }
#pragma GCC unroll 16
        for (int r = 0; r < Rows; ++r) {
          const Vector x = splat_word<Sum>(rows[r] + at);
#pragma GCC unroll 4
          for (int v = 0; v < N; ++v) sums[r][v] = Math::multiply_add(sums[r][v], w[v], x);
        }
      };
      if constexpr (kListsSteps<Math>) {
        for (const int64_t at : math.steps_of(tile))
          step(at, data + at * (N * Math::kWeightBytes / 4));
      } else {
        const Byte* weights = data;
        const int64_t* segment = first;
        do {
          int64_t at = *segment;
          const int64_t end = at + bytes;
          do {
            step(at, weights);
            weights += N * Math::kWeightBytes;
          } while ((at += 4) != end);
        } while (++segment != last);
      }
#pragma GCC unroll 16
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < N; ++v, to += kLanes) store(to, sums[r][v]);
      }
    }
  }

  // After at most `batch` tiles it calls done(first row, rows), which says where the next sums go.
  template <class Done>
  KNAPPER_INLINE void multiply(Sum* sums, int batch, Done done) const {
    const RowTiles tiles(task.row_count, kRows);
    for (int tile = 0, row = 0; tile < tiles.count;) {
      const int rows = tiles.height_of(tile);
      const int count =
          int(smaller(batch, (tile < tiles.taller ? tiles.taller : tiles.count) - tile));
      with_count<kRows>(rows, [&](auto n) { multiply_tiles<n.value>(tile, count, row, sums); });
      sums = done(row, rows * count);
      tile += count;
      row += rows * count;
    }
  }
};

template <class Math>
int64_t steps_of(const GemmTask& task) {
  return task.segments * ((task.length + Math::kDepth - 1) / Math::kDepth);
}

template <class Math>
void gemm(const GemmTask& task) {
  using Sum = typename Math::Sum;
  const Math math(task);
  const Byte* data = task.panels;
  alignas(64) Sum sums[kMaxTileVectors * kLanes];
  for (int64_t channel = task.first_channel; channel < task.end_channel; channel += kPanelWidth) {
    const int64_t count = smaller(kPanelWidth, task.end_channel - channel);
    with_count<kMaxVectors>((count + kLanes - 1) / kLanes, [&](auto vectors) {
      constexpr int N = vectors.value;
      const Panel<Math, N> panel = {task, math, channel, data, steps_of<Math>(task)};
      panel.multiply(sums, kMaxTileVectors / (N * panel.kRows), [&](int row, int rows) {
        finish<N>(Tile<Sum>{sums, task.outputs + row, rows, channel, count}, *task.epilogue);
        return sums;
      });
      data += panel.size();
    });
  }
}

// One whole panel's sums as they are, in a row from the first output on.
template <class Math>
void bare_gemm(const GemmTask& task) {
  auto* sums = reinterpret_cast<typename Math::Sum*>(task.outputs[0]);
  const Math math(task);
  const Panel<Math, kMaxVectors> panel = {task, math, 0, task.panels, steps_of<Math>(task)};
  panel.multiply(sums, kMaxGemmRows,
                 [&](int row, int rows) { return sums + (row + rows) * kPanelWidth; });
}

}  // namespace knapper::KNAPPER_ISA
