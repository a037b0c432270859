// Convolutions on int16. Their sums outgrow int32, so they are taken in doubles, which hold them
// exactly: neither order nor fusing can change a bit. Include after a simd.h.
#pragma once

#include "kernels/portable/epilogue.h"

namespace knapper::KNAPPER_ISA {

constexpr int kWideVectors = kLanes == 1 ? 8 : 2;
constexpr int kWideWidth = kWideVectors * kDoubleLanes;

inline void stage_i16(const Block& source, Byte* dense) {
  double* to = reinterpret_cast<double*>(dense);
  for (int64_t row = 0; row < source.rows; ++row, to += source.cols) {
    const auto* from = reinterpret_cast<const int16_t*>(source.data + row * source.row_step);
    for (int64_t i = 0; i < source.cols; ++i) to[i] = from[i];
  }
}

// Each row has Width sums, of which `count` are those of the channels from `channel` on.
template <int Rows, int Width>
void finish_wide(const double* sums, Byte* const* outputs, int64_t channel, int64_t count,
                 const Epilogue& epilogue) {
  alignas(64) float values[Rows * Width + kRowSlack] = {};
  for (int r = 0; r < Rows; ++r) {
    for (int c = 0; c < Width; ++c) {
      values[r * Width + c] = float(sums[r * Width + c]) * epilogue.multipliers[channel + c];
    }
  }
  activate(epilogue.activation, values, Rows * Width);
  const float inverse = 1 / epilogue.output.scale;
  for (int r = 0; r < Rows; ++r) {
    for_vectors(count, [&](int64_t i, int64_t n) {
      store_words(outputs[r] + (channel + i) * 2, load(values + r * Width + i) * splat(inverse),
                  epilogue.output.zero_point, n);
    });
  }
}

template <int Rows>
void multiply_wide_tile(const GemmTask& task, int first_row, int64_t channel,
                        const float* weights) {
  const double* bias = static_cast<const double*>(task.bias) + channel;
  Doubles sums[Rows][kWideVectors];
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) {
    for (int v = 0; v < kWideVectors; ++v) sums[r][v] = load(bias + v * kDoubleLanes);
  }
  for (int64_t segment = 0; segment < task.segments; ++segment) {
    const int64_t start = task.segment_offsets[segment];
    for (int64_t k = 0; k < task.length; ++k, weights += kWideWidth) {
      Doubles w[kWideVectors];
      for (int v = 0; v < kWideVectors; ++v) w[v] = load_as_doubles(weights + v * kDoubleLanes);
#pragma GCC unroll 16
      for (int r = 0; r < Rows; ++r) {
        const double x = reinterpret_cast<const double*>(task.rows[first_row + r] + start)[k];
        for (int v = 0; v < kWideVectors; ++v) sums[r][v] = add_product(sums[r][v], w[v], x);
      }
    }
  }
  alignas(64) double spilled[Rows * kWideWidth];
#pragma GCC unroll 16
  for (int r = 0; r < Rows; ++r) {
    for (int v = 0; v < kWideVectors; ++v) {
      store(spilled + r * kWideWidth + v * kDoubleLanes, sums[r][v]);
    }
  }
  finish_wide<Rows, kWideWidth>(spilled, task.outputs + first_row, channel,
                                smaller(kWideWidth, task.end_channel - channel), *task.epilogue);
}

inline void gemm_wide(const GemmTask& task) {
  constexpr int kRows = kLanes == 1 ? 2 : 6;  // what the registers hold
  const float* panel = reinterpret_cast<const float*>(task.panels);
  for (int64_t channel = task.first_channel; channel < task.end_channel; channel += kWideWidth) {
    for (int row = 0; row < task.row_count; row += kRows) {
      with_count<kRows>(task.row_count - row, [&](auto rows) {
        multiply_wide_tile<rows.value>(task, row, channel, panel);
      });
    }
    panel += task.segments * task.length * kWideWidth;
  }
}

constexpr GemmKernel kGemmI16 = {
    WeightFormat::centred_f32, kWideWidth, kWideWidth, 1, 8, stage_i16, gemm_wide, {}, {}};

inline void depthwise_i16(const DepthwiseTask& task) {
  for (int64_t x = 0; x < task.output_width; ++x) {
    Byte* output = task.output + x * task.output_step;
    const int32_t* w = static_cast<const int32_t*>(task.weights);
    for (int64_t channel = 0; channel < task.channels; channel += kDepthwiseGroup) {
      double sums[kDepthwiseGroup];
      std::memcpy(sums, static_cast<const double*>(task.bias) + channel, sizeof sums);
      for (int64_t ky = 0; ky < task.kernel_height; ++ky) {
        for (int64_t kx = 0; kx < task.kernel_width; ++kx, w += kDepthwiseGroup) {
          const int64_t at = x * task.stride - task.pad_left + kx * task.dilation;
          const auto* pixel = reinterpret_cast<const int16_t*>(
              task.rows[ky] && at >= 0 && at < task.input_width
                  ? task.rows[ky] + at * task.input_step + channel * 2
                  : task.padding);
#pragma GCC unroll 1  // left as a loop, the compiler vectorizes it
          for (int c = 0; c < kDepthwiseGroup; ++c) sums[c] += double(w[c] * pixel[c]);
        }
      }
      finish_wide<1, kDepthwiseGroup>(sums, &output, channel,
                                      smaller(kDepthwiseGroup, task.channels - channel),
                                      *task.epilogue);
    }
  }
}

}  // namespace knapper::KNAPPER_ISA
