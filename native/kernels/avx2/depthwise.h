// An int8 3x3 depthwise convolution that slides along a row, sixteen channels at a time, so that
// narrow layers cost no more per output than wide ones. A lane holds two inputs of one channel:
// the upper two of a column, or the lowest of two neighbouring columns.
#pragma once

#include "kernels/avx2/words.h"
// The portable kernels need the vocabulary above.
#include "kernels/portable/epilogue.h"
#include "kernels/portable/sliding.h"

namespace knapper::KNAPPER_ISA {

constexpr int kLongestRun = kMaxTileVectors / 2;

// Unpacking stays within 16 bytes: `low` has channels 0-3 and 8-11, and `high` the others.
struct Unpacked {
  Ints low, high;

  static KNAPPER_INLINE Unpacked pairs(Ints a, Ints b) {
    return {_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)};
  }
  static KNAPPER_INLINE Unpacked of_channels(const void* values) {
    const Ints front = load(static_cast<const int32_t*>(values));
    return Unpacked{front, load(static_cast<const int32_t*>(values) + kLanes)}.exchanged();
  }
  // To this order from the channels' own, or back.
  KNAPPER_INLINE Unpacked exchanged() const {
    return {_mm256_permute2x128_si256(low, high, 0x20), _mm256_permute2x128_si256(low, high, 0x31)};
  }
};

// Calls put(pixel, sums) for `pixels` outputs from `x` on.
template <int Stride, class Put>
KNAPPER_INLINE void slide(const DepthwiseTask& task, int64_t channel, int64_t x, int pixels,
                          Put put) {
  const int32_t* const weights = static_cast<const int32_t*>(task.weights) + channel * 5;
  const Unpacked bias = Unpacked::of_channels(static_cast<const int32_t*>(task.bias) + channel);
  const auto times = [weights](int pair, Unpacked inputs, Unpacked sums) {
    return Unpacked{dot_i16(sums.low, inputs.low, load(weights + 2 * pair * kLanes)),
                    dot_i16(sums.high, inputs.high, load(weights + (2 * pair + 1) * kLanes))};
  };

  SlidingColumn inputs(task, x, channel);
  Unpacked upper;
  Ints lowest = {}, before;
  const auto advance = [&]() __attribute__((always_inline)) {
    Ints column[3];
    inputs.next(column, [](const Byte* p) { return Ints(BytePixels::read(p)); });
    upper = Unpacked::pairs(column[0], column[1]);
    before = lowest;
    lowest = column[2];
  };
  const auto begun = [&](Unpacked lower) { return times(3, lower, times(0, upper, bias)); };

  advance();
  Unpacked young = begun(Unpacked::pairs(before, lowest)), old = young;
  if (Stride == 1) {
    advance();
    old = times(1, upper, young);
    young = begun(Unpacked::pairs(before, lowest));
  }
  for (int pixel = 0; pixel < pixels; ++pixel) {
    if (Stride == 2) {
      advance();
      old = times(1, upper, young);
    }
    advance();
    const Unpacked lower = Unpacked::pairs(before, lowest);
    const Unpacked sums = times(4, lower, times(2, upper, old));
    if (Stride == 1) old = times(1, upper, young);
    young = begun(lower);
    put(pixel, sums);
  }
}

// For whole groups. Packing undoes the unpacking, so codes are stored straight from the registers.
template <int Stride>
__attribute__((noinline)) void slide_to_codes(const DepthwiseTask& shared, int64_t channels,
                                              int64_t x, int pixels) {
  DepthwiseTask task = shared;  // copies, which stores to the output can't alias
  const Byte* const rows[] = {task.rows[0], task.rows[1], task.rows[2]};
  task.rows = rows;
  const Epilogue epilogue = *task.epilogue;
  const CodeWriter writer(epilogue.output.zero_point, epilogue.low, epilogue.high);
  for (int64_t channel = 0; channel < channels; channel += kDepthwiseGroup) {
    const Unpacked multipliers = Unpacked::of_channels(epilogue.multipliers + channel);
    Byte* const to = task.output + x * task.output_step + channel;
    slide<Stride>(task, channel, x, pixels, [&](int pixel, Unpacked sums) {
      store_part<16>(to + pixel * task.output_step,
                     writer.packed(to_floats(sums.low) * from_bits(multipliers.low),
                                   to_floats(sums.high) * from_bits(multipliers.high)),
                     16);
    });
  }
}

template <int Stride>
__attribute__((noinline)) void slide_to_sums(const DepthwiseTask& task, int64_t channel, int64_t x,
                                             int pixels, int32_t* to) {
  slide<Stride>(task, channel, x, pixels, [to](int pixel, Unpacked sums) {
    const Unpacked in_order = sums.exchanged();
    store(to + pixel * kDepthwiseGroup, in_order.low);
    store(to + pixel * kDepthwiseGroup + kLanes, in_order.high);
  });
}

template <int Stride>
void depthwise_3x3_row(const DepthwiseTask& task) {
  const Epilogue epilogue = *task.epilogue;
  const bool is_plain = epilogue.direct && !epilogue.follower;
  alignas(64) int32_t sums[kMaxTileVectors * kLanes];
  Byte* outputs[kLongestRun];
  for (int64_t x = 0; x < task.output_width; x += kLongestRun) {
    const int pixels = int(smaller(kLongestRun, task.output_width - x));
    int64_t channel = is_plain ? task.channels / kDepthwiseGroup * kDepthwiseGroup : 0;
    if (channel) slide_to_codes<Stride>(task, channel, x, pixels);
    if (channel == task.channels) continue;
    for (int p = 0; p < pixels; ++p) outputs[p] = task.output + (x + p) * task.output_step;
    for (; channel < task.channels; channel += kDepthwiseGroup) {
      const int64_t count = smaller(kDepthwiseGroup, task.channels - channel);
      slide_to_sums<Stride>(task, channel, x, pixels, sums);
      if (count > kLanes) {
        finish<2>(Tile<int32_t>{sums, outputs, pixels, channel, count}, epilogue);
        continue;
      }
      for (int p = 1; p < pixels; ++p) store(sums + p * kLanes, load(sums + 2 * p * kLanes));
      finish<1>(Tile<int32_t>{sums, outputs, pixels, channel, count}, epilogue);
    }
  }
}

inline void depthwise_3x3(const DepthwiseTask& task) {
  task.stride == 1 ? depthwise_3x3_row<1>(task) : depthwise_3x3_row<2>(task);
}

constexpr Depthwise3x3 kDepthwise3x3 = {TapFormat::pairs, depthwise_3x3};

}  // namespace knapper::KNAPPER_ISA
