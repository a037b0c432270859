// AVX2's byte multiply-add saturates at 16 bits on full-range data, so int8 products are taken
// from operands widened to int16.
#include "kernels/avx2/simd.h"
// The portable kernels need the vocabulary above.
#include "kernels/portable/depthwise.h"
#include "kernels/portable/gemm.h"
#include "kernels/portable/wide.h"

namespace knapper::avx2 {
namespace {

struct WordMath {
  using Sum = int32_t;
  static constexpr int kDepth = 2, kWeightBytes = 32;
  WordMath(const GemmTask&) {}
  Ints start(const GemmTask& task, int, int64_t channel) const {
    return load(static_cast<const int32_t*>(task.bias) + channel);
  }
  static Ints weights(const Byte* p) { return load(reinterpret_cast<const int32_t*>(p)); }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) { return dot_i16(sum, w, x); }
};

void stage_i8(const Block& source, Byte* dense) {
  const int64_t cols = source.cols;
  for (int64_t row = 0; row < source.rows; ++row) {
    const Byte* from = source.data + row * source.row_step;
    Byte* to = dense + row * cols * 2;
    for (int64_t i = 0; i < cols; i += 16) {
      const Ints words = _mm256_cvtepi8_epi16(load_part<__m128i>(from + i, 16));
      store_bytes(to + i * 2, words, (cols - i) * 2);
    }
  }
}

constexpr Kernels kKernels = {
    "avx2",
    widen,
    narrow,
    activate,
    combine,
    add_i8,
    max_window_i8,
    reduce_window,
    depthwise<DepthwiseI8>,
    depthwise<DepthwiseF16>,
    depthwise_i16,
    {WeightFormat::centred_i16, kPanelWidth, kLanes, 2, 2, stage_i8, gemm<WordMath>},
    {WeightFormat::f16, kPanelWidth, kLanes, 1, 4, stage_f16, gemm<HalfMath>},
    kGemmI16,
};

}  // namespace
}  // namespace knapper::avx2

const knapper::Kernels& knapper::avx2_kernels() { return avx2::kKernels; }
