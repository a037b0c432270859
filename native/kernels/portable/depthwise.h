// Depthwise convolution on a strip of pixels, each input loaded once per kernel row.
// Include after a simd.h.
#pragma once

#include "kernels/portable/epilogue.h"

namespace knapper::KNAPPER_ISA {

constexpr int kStrip = 7;  // divides the widths of most classifiers' maps

struct DepthwiseI8 {
  using Sum = int32_t;
  static constexpr int kSize = 1;
  static Ints read(const Byte* p) { return load_i8(p); }
  // The weights' upper halves are zero, which cancels the inputs' sign extension.
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) { return dot_i16(sum, w, x); }
};

struct DepthwiseF16 {
  using Sum = float;
  static constexpr int kSize = 2;
  static Floats read(const Byte* p) { return load_f16(p); }
  static Floats multiply_add(Floats sum, Floats w, Floats x) { return fma(w, x, sum); }
};

// One vector of channels. Width 0 stands for any kernel; Edge for a strip that meets the padding.
template <class Math, int Width, int Stride, bool Edge>
KNAPPER_INLINE void sum_strip(const DepthwiseTask& task, int64_t left, int64_t channel,
                              typename Math::Sum* spilled, int64_t spill_step) {
  using Sum = typename Math::Sum;
  using Vector = decltype(splat(Sum()));
  const int64_t taps = task.kernel_height * task.kernel_width;
  const Sum* weights = static_cast<const Sum*>(task.weights) + channel % kDepthwiseGroup +
                       channel / kDepthwiseGroup * kDepthwiseGroup * taps;
  Vector sums[kStrip];
#pragma GCC unroll 8
  for (int p = 0; p < kStrip; ++p) sums[p] = load(static_cast<const Sum*>(task.bias) + channel);

  for (int64_t y = 0; y < task.kernel_height; ++y) {
    const Byte* row = task.rows[y] ? task.rows[y] + channel * Math::kSize : task.padding;
    const int64_t step = task.rows[y] ? task.input_step : 0;
    const auto pixel = [&](int64_t x) {
      const bool inside = !Edge || uint64_t(x) < uint64_t(task.input_width);
      return Math::read(inside ? row + x * step : task.padding);
    };
    if constexpr (Width == 0) {
      for (int64_t k = 0; k < task.kernel_width; ++k, weights += kDepthwiseGroup) {
#pragma GCC unroll 8
        for (int p = 0; p < kStrip; ++p) {
          const Vector x = pixel(left + p * task.stride + k * task.dilation);
          sums[p] = Math::multiply_add(sums[p], load(weights), x);
        }
      }
    } else {
      Vector w[Width];
#pragma GCC unroll 8
      for (int k = 0; k < Width; ++k, weights += kDepthwiseGroup) w[k] = load(weights);
#pragma GCC unroll 32
      for (int i = 0; i < (kStrip - 1) * Stride + Width; ++i) {
        const Vector x = pixel(left + i);
#pragma GCC unroll 8
        for (int p = 0; p < kStrip; ++p) {
          const int k = i - p * Stride;
          if (k >= 0 && k < Width) sums[p] = Math::multiply_add(sums[p], w[k], x);
        }
      }
    }
  }
#pragma GCC unroll 8
  for (int p = 0; p < kStrip; ++p) store(spilled + p * spill_step, sums[p]);
}

template <class Math, int Width, int Stride>
void depthwise_row(const DepthwiseTask& shared) {
  using Sum = typename Math::Sum;
  const DepthwiseTask task = shared;  // a copy that stores to the output can't alias
  const int64_t reach = (kStrip - 1) * task.stride + (task.kernel_width - 1) * task.dilation;
  for (int64_t x = 0; x < task.output_width; x += kStrip) {
    const int pixels = int(smaller(kStrip, task.output_width - x));
    Byte* outputs[kStrip];
    for (int p = 0; p < pixels; ++p) outputs[p] = task.output + (x + p) * task.output_step;
    const int64_t left = x * task.stride - task.pad_left;
    const bool edge = left < 0 || left + reach >= task.input_width;
    for (int64_t channel = 0; channel < task.channels; channel += kMaxVectors * kLanes) {
      const int64_t count = smaller(kMaxVectors * kLanes, task.channels - channel);
      const int64_t padded = (count + kLanes - 1) / kLanes * kLanes;
      alignas(64) Sum spilled[kStrip * kMaxVectors * kLanes];
      for (int64_t c = 0; c < padded; c += kLanes) {
        if (edge) {
          sum_strip<Math, Width, Stride, true>(task, left, channel + c, spilled + c, padded);
        } else {
          sum_strip<Math, Width, Stride, false>(task, left, channel + c, spilled + c, padded);
        }
      }
      with_count<kMaxVectors>(padded / kLanes, [&](auto vectors) {
        finish<vectors.value>(Tile<Sum>{spilled, outputs, pixels, channel, count}, *task.epilogue);
      });
    }
  }
}

template <class Math>
void depthwise(const DepthwiseTask& task) {
  const auto is = [&](int width, int stride) {
    return task.kernel_width == width && task.stride == stride && task.dilation == 1;
  };
  if (is(3, 1)) return depthwise_row<Math, 3, 1>(task);
  if (is(3, 2)) return depthwise_row<Math, 3, 2>(task);
  if (is(5, 1)) return depthwise_row<Math, 5, 1>(task);
  if (is(5, 2)) return depthwise_row<Math, 5, 2>(task);
  if (is(7, 1)) return depthwise_row<Math, 7, 1>(task);
  depthwise_row<Math, 0, 0>(task);
}

}  // namespace knapper::KNAPPER_ISA
