// Plain loops that run anywhere, and define the int8 bits of the tuned kernels.
#include "kernels/scalar/simd.h"
// The portable kernels need the vocabulary above.
#include "kernels/portable/epilogue.h"
#include "kernels/portable/row_table.h"
#include "kernels/portable/wide.h"

namespace knapper::scalar {
namespace {

constexpr int kPanelWidth = 16;

int32_t multiply_add(int32_t sum, int16_t w, int8_t x) { return add(sum, w * x); }
float multiply_add(float sum, float w, float x) { return sum + w * x; }

template <class Operand, class Weight, class Sum>
void gemm(const GemmTask& task) {
  const Weight* panel = reinterpret_cast<const Weight*>(task.panels);
  for (int64_t channel = task.first_channel; channel < task.end_channel; channel += kPanelWidth) {
    for (int row = 0; row < task.row_count; ++row) {
      Sum sums[kPanelWidth];
      std::memcpy(sums, static_cast<const Sum*>(task.bias) + channel, sizeof sums);
      const Weight* w = panel;
      for (int64_t segment = 0; segment < task.segments; ++segment) {
        const auto* x =
            reinterpret_cast<const Operand*>(task.rows[row] + task.segment_offsets[segment]);
        for (int64_t k = 0; k < task.length; ++k, w += kPanelWidth) {
#pragma GCC unroll 1  // left as a loop, the compiler vectorizes it
          for (int c = 0; c < kPanelWidth; ++c) sums[c] = multiply_add(sums[c], w[c], x[k]);
        }
      }
      for (int c = 0; c < smaller(kPanelWidth, task.end_channel - channel); ++c) {
        finish<1>(Tile<Sum>{sums + c, task.outputs + row, 1, channel + c, 1}, *task.epilogue);
      }
    }
    panel += task.segments * task.length * kPanelWidth;
  }
}

int32_t add_tap(int32_t sum, int32_t w, const Byte* x) {
  return multiply_add(sum, static_cast<int16_t>(w), static_cast<int8_t>(*x));
}
float add_tap(float sum, float w, const Byte* x) { return multiply_add(sum, w, load_f16(x)); }

template <class Sum, int Size>
void depthwise(const DepthwiseTask& task) {
  for (int64_t x = 0; x < task.output_width; ++x) {
    Byte* output = task.output + x * task.output_step;
    const Sum* w = static_cast<const Sum*>(task.weights);
    for (int64_t channel = 0; channel < task.channels; channel += kDepthwiseGroup) {
      Sum sums[kDepthwiseGroup];
      std::memcpy(sums, static_cast<const Sum*>(task.bias) + channel, sizeof sums);
      for (int64_t ky = 0; ky < task.kernel_height; ++ky) {
        for (int64_t kx = 0; kx < task.kernel_width; ++kx, w += kDepthwiseGroup) {
          const int64_t at = x * task.stride - task.pad_left + kx * task.dilation;
          const Byte* pixel = task.rows[ky] && at >= 0 && at < task.input_width
                                  ? task.rows[ky] + at * task.input_step + channel * Size
                                  : task.padding;
          for (int c = 0; c < kDepthwiseGroup; ++c) {
            sums[c] = add_tap(sums[c], w[c], pixel + c * Size);
          }
        }
      }
      for (int c = 0; c < smaller(kDepthwiseGroup, task.channels - channel); ++c) {
        finish<1>(Tile<Sum>{sums + c, &output, 1, channel + c, 1}, *task.epilogue);
      }
    }
  }
}

constexpr Kernels kKernels = {
    "scalar",
    widen,
    narrow,
    activate,
    combine,
    max_window_i8,
    reduce_window,
    depthwise<int32_t, 1>,
    depthwise<float, 2>,
    depthwise_i16,
    {},
    {WeightFormat::centred_i16,
     kPanelWidth,
     kPanelWidth,
     1,
     1,
     nullptr,
     gemm<int8_t, int16_t, int32_t>,
     {},
     {}},
    {WeightFormat::f32,
     kPanelWidth,
     kPanelWidth,
     1,
     4,
     stage_f16,
     gemm<float, float, float>,
     {},
     {}},
    kGemmI16,
    &kRowKernels,
};

}  // namespace
}  // namespace knapper::scalar

const knapper::Kernels& knapper::scalar_kernels() { return scalar::kKernels; }
