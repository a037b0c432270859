// A float16 3x3 depthwise convolution that slides along a row, with a vector of channels' weights
// in registers. Include after a simd.h.
#pragma once

#include "kernels/portable/depthwise.h"
#include "kernels/portable/sliding.h"

namespace knapper::KNAPPER_ISA {

// Calls put(pixel, sums) for `pixels` outputs from `x` on.
template <int Stride, class Put>
KNAPPER_INLINE void slide_halves(const DepthwiseTask& task, int64_t channel, int64_t x, int pixels,
                                 Put put) {
  const float* const weights = static_cast<const float*>(task.weights) + channel % kDepthwiseGroup +
                               channel / kDepthwiseGroup * 9 * kDepthwiseGroup;
  const float* const bias = static_cast<const float*>(task.bias) + channel;
  Floats w[9], column[3];
#pragma GCC unroll 9
  for (int tap = 0; tap < 9; ++tap) w[tap] = load(weights + tap * kDepthwiseGroup);
  SlidingColumn inputs(task, x, channel * 2);
  const auto advance = [&]() __attribute__((always_inline)) {
    inputs.next(column, DepthwiseF16::read);
  };
  const auto times = [&](int k, Floats sums) __attribute__((always_inline)) {
    return fma(w[6 + k], column[2], fma(w[3 + k], column[1], fma(w[k], column[0], sums)));
  };
  advance();
  Floats young = times(0, load(bias)), old = young;
  if (Stride == 1) {
    advance();
    old = times(1, young);
    young = times(0, load(bias));
  }
  for (int pixel = 0; pixel < pixels; ++pixel) {
    if (Stride == 2) {
      advance();
      old = times(1, young);
    }
    advance();
    put(pixel, times(2, old));
    if (Stride == 1) old = times(1, young);
    young = times(0, load(bias));
  }
}

template <int Stride>
void depthwise_half_3x3(const DepthwiseTask& shared) {
  constexpr int kRun = kMaxTileVectors / kMaxVectors;
  const DepthwiseTask task = shared;  // copies, which stores to the output can't alias
  const Epilogue epilogue = *task.epilogue;
  const Activation activation = epilogue.activation;
  const bool clips = activation.function == Function::clip;
  const bool is_plain = epilogue.output.type == Type::f16 && !epilogue.follower &&
                        (clips || activation.function == Function::none);
  const float low = clips ? activation.alpha : -INFINITY, high = clips ? activation.beta : INFINITY;
  for (int64_t x = 0; x < task.output_width; x += kRun) {
    const int pixels = int(smaller(kRun, task.output_width - x));
    Byte* const first = task.output + x * task.output_step;
    int64_t channel = 0;
    for (; is_plain && channel + kLanes <= task.channels; channel += kLanes) {
      slide_halves<Stride>(task, channel, x, pixels, [&](int pixel, Floats sums) {
        store_f16(first + pixel * task.output_step + channel * 2, clip(sums, low, high), kLanes);
      });
    }
    if (channel == task.channels) continue;
    Byte* outputs[kRun];
    for (int p = 0; p < pixels; ++p) outputs[p] = first + p * task.output_step;
    for (; channel < task.channels; channel += kMaxVectors * kLanes) {
      const int64_t count = smaller(kMaxVectors * kLanes, task.channels - channel);
      const int64_t padded = (count + kLanes - 1) / kLanes * kLanes;
      alignas(64) float spilled[kMaxTileVectors * kLanes];
#pragma GCC unroll 1
      for (int64_t c = 0; c < padded; c += kLanes) {
        slide_halves<Stride>(task, channel + c, x, pixels, [&](int pixel, Floats sums) {
          store(spilled + pixel * padded + c, sums);
        });
      }
      with_count<kMaxVectors>(padded / kLanes, [&](auto vectors) {
        finish<vectors.value>(Tile<float>{spilled, outputs, pixels, channel, count}, epilogue);
      });
    }
  }
}

inline void depthwise_half(const DepthwiseTask& task) {
  const bool is_3x3 = task.kernel_height == 3 && task.kernel_width == 3 && task.dilation == 1;
  if (!is_3x3 || task.stride > 2) return depthwise<DepthwiseF16>(task);
  task.stride == 1 ? depthwise_half_3x3<1>(task) : depthwise_half_3x3<2>(task);
}

}  // namespace knapper::KNAPPER_ISA
