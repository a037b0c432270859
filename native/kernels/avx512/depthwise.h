// An int8 3x3 depthwise convolution. A lane holds one channel's column of three inputs, so a VNNI
// step takes three taps. The weights are unsigned, and their zero point comes off as the difference
// of a running total at the window's two ends.
#pragma once

#include "kernels/avx512/simd.h"
// The portable kernels need the vocabulary above.
#include "kernels/portable/epilogue.h"

namespace knapper::avx512 {

constexpr int kLongestRun = kMaxTileVectors / kMaxVectors;

template <int N>
class Columns {
 public:
  KNAPPER_INLINE Columns(const DepthwiseTask& task, int64_t channel, int64_t first)
      : x_(first), width_(task.input_width), padding_(task.padding) {
    for (int y = 0; y < 3; ++y) {
      steps_[y] = task.rows[y] ? task.input_step : 0;
      rows_[y] = uintptr_t(task.rows[y] ? task.rows[y] + channel : padding_) + first * steps_[y];
    }
  }

  KNAPPER_INLINE void next(Ints (&column)[4]) {
    if (uint64_t(x_++) < width_) {
      const auto row =
          [&](int y) {  // unpacking stays within 16 bytes, so the order is turned first
            const Ints order =
                _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            return _mm512_permutexvar_epi32(order,
                                            _mm512_loadu_si512(reinterpret_cast<void*>(rows_[y])));
          };
      const Ints a = row(0), b = row(1), c = row(2);
      const Ints front[] = {_mm512_unpacklo_epi8(a, b), _mm512_unpacklo_epi8(c, c)};
      const Ints back[] = {_mm512_unpackhi_epi8(a, b), _mm512_unpackhi_epi8(c, c)};
      column[0] = _mm512_unpacklo_epi16(front[0], front[1]);
      column[1] = _mm512_unpackhi_epi16(front[0], front[1]);
      column[2] = _mm512_unpacklo_epi16(back[0], back[1]);
      column[3] = _mm512_unpackhi_epi16(back[0], back[1]);
    } else {
      for (int v = 0; v < N; ++v) column[v] = _mm512_loadu_si512(padding_);
    }
    for (int y = 0; y < 3; ++y) rows_[y] += steps_[y];
  }

 private:
  uintptr_t rows_[3];  // not pointers, since they start outside their rows
  int64_t steps_[3], x_;
  uint64_t width_;
  const Byte* padding_;
};

template <int N, int Stride>
__attribute__((noinline)) void sum_run(const DepthwiseTask& task, int64_t channel, int64_t x,
                                       int pixels, int32_t* to) {
  const auto* weights = static_cast<const int32_t*>(task.weights) + channel * 4;
  const auto* bias = static_cast<const int32_t*>(task.bias) + channel;
  Columns<N> columns(task, channel, x * Stride - task.pad_left);
  Ints column[4], total[N] = {}, young[N] = {}, old[N] = {};
  const auto times = [&](int tap, int v, Ints sum) {
    return dot_u8_i8(sum, load(weights + (4 * v + tap) * kLanes), column[v]);
  };
  // Whether the next column is the first, the second and the third of some window.
  const auto advance = [&](bool starts, bool goes_on, bool ends) __attribute__((always_inline)) {
    columns.next(column);
#pragma GCC unroll 4
    for (int v = 0; v < N; ++v) {
      const Ints start = add(total[v], load(bias + v * kLanes));
      total[v] = times(3, v, total[v]);
      if (ends) store(to + v * kLanes, sub(times(2, v, old[v]), total[v]));
      if (goes_on) old[v] = times(1, v, young[v]);
      if (starts) young[v] = times(0, v, start);
    }
    if (ends) to += N * kLanes;
  };
  advance(true, false, false);
  if (Stride == 1) advance(true, true, false);
  for (; pixels > 0; --pixels) {
    if (Stride == 2) advance(false, true, false);
    advance(true, Stride == 1, true);
  }
}

inline void depthwise_3x3(const DepthwiseTask& task) {
  const Epilogue epilogue = *task.epilogue;
  alignas(64) int32_t sums[kMaxTileVectors * kLanes];
  Byte* outputs[kLongestRun];
  for (int64_t x = 0; x < task.output_width; x += kLongestRun) {
    const int pixels = int(smaller(kLongestRun, task.output_width - x));
    for (int p = 0; p < pixels; ++p) outputs[p] = task.output + (x + p) * task.output_step;
    for (int64_t channel = 0; channel < task.channels; channel += kMaxVectors * kLanes) {
      const int64_t count = smaller(kMaxVectors * kLanes, task.channels - channel);
      with_count<kMaxVectors>((count + kLanes - 1) / kLanes, [&](auto vectors) {
        constexpr int N = vectors.value;
        (task.stride == 1 ? sum_run<N, 1> : sum_run<N, 2>)(task, channel, x, pixels, sums);
        finish<N>(Tile<int32_t>{sums, outputs, pixels, channel, count}, epilogue);
      });
    }
  }
}

}  // namespace knapper::avx512
