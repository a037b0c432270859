// A vector instruction set's kernels, which differ only in how they multiply int8.
// Include after a simd.h.
#pragma once

#include "kernels/portable/depthwise_half.h"
#include "kernels/portable/row_table.h"
#include "kernels/portable/sparse_gemm.h"
#include "kernels/portable/wide.h"
#include "kernels/portable/winograd_large.h"
#include "kernels/portable/winograd_small.h"

namespace knapper::KNAPPER_ISA {

template <class DepthwiseMath>
constexpr Kernels tuned_kernels(const char* name, GemmKernel gemm_i8,
                                Depthwise3x3 depthwise_3x3_i8 = {}) {
  return {name,
          widen,
          narrow,
          activate,
          combine,
          max_window_i8,
          reduce_window,
          depthwise<DepthwiseMath>,
          depthwise_half,
          depthwise_i16,
          depthwise_3x3_i8,
          gemm_i8,
          {WeightFormat::f16,
           kPanelWidth,
           kLanes,
           1,
           4,
           stage_f16,
           half_gemm,
           small_winograd<FloatMath, HalfPixels>(),
           {},
           SparseHalfMath::scratch_size},
          kGemmI16,
          &kRowKernels};
}

// The rest is for sets that widen int8 to int16.
struct WordSums {
  using Sum = int32_t;
  static constexpr int kDepth = 2, kWeightBytes = kLanes * 4;
  WordSums(const GemmTask&) {}
  Ints start(const GemmTask& task, int, int64_t channel) const {
    return load(static_cast<const int32_t*>(task.bias) + channel);
  }
};

template <class Pixels>
void stage_i8(const Block& source, Byte* dense) {
  const int64_t cols = source.cols;
  for (int64_t row = 0; row < source.rows; ++row) {
    const Byte* from = source.data + row * source.row_step;
    Byte* to = dense + row * cols * 2;
    for (int64_t i = 0; i < cols; i += Pixels::kCount) {
      store_bytes(to + i * 2, Bytes(Pixels::read(from + i)), (cols - i) * 2);
    }
  }
}

template <class Math, class Pixels>
constexpr GemmKernel word_gemm() {
  return {WeightFormat::centred_i16,
          kPanelWidth,
          kLanes,
          2,
          2,
          stage_i8<Pixels>,
          gemm<Math>,
          small_winograd<Math, Pixels>(),
          large_winograd<Math, Pixels>()};
}

}  // namespace knapper::KNAPPER_ISA
