// Depthwise convolution on a strip of pixels, each input loaded once per kernel row.
// Include after a simd.h.
#pragma once

#include "kernels/portable/epilogue.h"

namespace knapper::KNAPPER_ISA {

constexpr int kStrip = 7;  // divides the widths of most classifiers' maps

struct DepthwiseF16 {
  using Sum = float;
  static constexpr int kSize = 2;
  static constexpr bool kPairsRows = false;
  static Floats read(const Byte* p) { return load_f16(p); }
  static Floats weights(const Sum* p) { return load(p); }
  static Floats multiply_add(Floats sum, Floats w, Floats x) { return fma(w, x, sum); }
};

// The pixels that a strip reads, so that the loops over channels need no bounds or strides.
// Width 0 stands for any kernel, which is looked up a tap at a time.
template <int Width, int Stride>
struct Strip {
  static constexpr int kSpan = Width ? (kStrip - 1) * Stride + Width : 1;
  const Byte* pixels[Width ? Width : 1][kSpan];
  int64_t left;

  static KNAPPER_INLINE const Byte* pixel(const DepthwiseTask& task, int64_t y, int64_t x) {
    const bool inside = task.rows[y] && uint64_t(x) < uint64_t(task.input_width);
    return inside ? task.rows[y] + x * task.input_step : task.padding;
  }

  KNAPPER_INLINE void move_to(const DepthwiseTask& task, int64_t x) {
    left = x * task.stride - task.pad_left;
    for (int64_t y = 0; y < Width; ++y) {
      if (task.rows[y] && left >= 0 && left + kSpan <= task.input_width) {
        for (int i = 0; i < kSpan; ++i) pixels[y][i] = task.rows[y] + (left + i) * task.input_step;
      } else {
        for (int i = 0; i < kSpan; ++i) pixels[y][i] = pixel(task, y, left + i);
      }
    }
  }
};

// One vector of channels.
template <class Math, int Width, int Stride>
KNAPPER_INLINE void sum_strip(const DepthwiseTask& task, const Strip<Width, Stride>& strip,
                              uint64_t channel, typename Math::Sum* spilled, int64_t spill_step) {
  using Sum = typename Math::Sum;
  using Vector = decltype(splat(Sum()));
  const int64_t pitch = (Width ? Width : task.kernel_width) * kDepthwiseGroup;
  const int64_t height = Width ? Width : task.kernel_height, offset = channel * Math::kSize;
  const Sum* weights = static_cast<const Sum*>(task.weights) + channel % kDepthwiseGroup +
                       channel / kDepthwiseGroup * height * pitch;
  Vector sums[kStrip];
#pragma GCC unroll 8
  for (int p = 0; p < kStrip; ++p) sums[p] = load(static_cast<const Sum*>(task.bias) + channel);

  const auto add_row = [&](auto weight, auto read) __attribute__((always_inline)) {
    decltype(weight(0)) w[Width ? Width : 1];
#pragma GCC unroll 8
    for (int k = 0; k < Width; ++k) w[k] = weight(k * kDepthwiseGroup);
#pragma GCC unroll 32
    for (int i = 0; i < Strip<Width, Stride>::kSpan; ++i) {
      const auto x = read(i);
#pragma GCC unroll 8
      for (int p = 0; p < kStrip; ++p) {
        const int k = i - p * Stride;
        if (k >= 0 && k < Width) sums[p] = Math::multiply_add(sums[p], w[k], x);
      }
    }
  };
  int64_t y = 0;
  if constexpr (Math::kPairsRows && Width > 0) {
    for (; y + 1 < height; y += 2, weights += 2 * pitch) {
      add_row([&](int k) { return Math::weights(weights + k, weights + pitch + k); },
              [&](int i) {
                return Math::read(strip.pixels[y][i] + offset, strip.pixels[y + 1][i] + offset);
              });
    }
  }
  for (; y < height; ++y, weights += pitch) {
    if constexpr (Width > 0) {
      add_row([&](int k) { return Math::weights(weights + k); },
              [&](int i) { return Math::read(strip.pixels[y][i] + offset); });
    } else {
      for (int64_t k = 0; k < task.kernel_width; ++k) {
        const auto w = Math::weights(weights + k * kDepthwiseGroup);
#pragma GCC unroll 8
        for (int p = 0; p < kStrip; ++p) {
          const Byte* pixel =
              strip.pixel(task, y, strip.left + p * task.stride + k * task.dilation);
          sums[p] = Math::multiply_add(sums[p], w, Math::read(pixel + offset));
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
  const DepthwiseTask task = shared;  // copies, which stores to the output can't alias
  const Epilogue epilogue = *task.epilogue;
  Strip<Width, Stride> strip;
  for (int64_t x = 0; x < task.output_width; x += kStrip) {
    const int pixels = int(smaller(kStrip, task.output_width - x));
    Byte* outputs[kStrip];
    for (int p = 0; p < pixels; ++p) outputs[p] = task.output + (x + p) * task.output_step;
    strip.move_to(task, x);
    for (int64_t channel = 0; channel < task.channels; channel += kMaxVectors * kLanes) {
      const int64_t count = smaller(kMaxVectors * kLanes, task.channels - channel);
      const int64_t padded = (count + kLanes - 1) / kLanes * kLanes;
      alignas(64) Sum spilled[kStrip * kMaxVectors * kLanes];
#pragma GCC unroll 1
      for (int64_t c = 0; c < padded; c += kLanes) {
        sum_strip<Math>(task, strip, channel + c, spilled + c, padded);
      }
      with_count<kMaxVectors>(padded / kLanes, [&](auto vectors) {
        finish<vectors.value>(Tile<Sum>{spilled, outputs, pixels, channel, count}, epilogue);
      });
    }
  }
}

template <class Math>
void depthwise(const DepthwiseTask& task) {
  const auto is = [&](int width, int stride) {
    return task.kernel_width == width && task.kernel_height == width && task.stride == stride &&
           task.dilation == 1;
  };
  if (is(3, 1)) return depthwise_row<Math, 3, 1>(task);
  if (is(3, 2)) return depthwise_row<Math, 3, 2>(task);
  if (is(5, 1)) return depthwise_row<Math, 5, 1>(task);
  if (is(5, 2)) return depthwise_row<Math, 5, 2>(task);
  if (is(7, 1)) return depthwise_row<Math, 7, 1>(task);
  depthwise_row<Math, 0, 0>(task);
}

}  // namespace knapper::KNAPPER_ISA
