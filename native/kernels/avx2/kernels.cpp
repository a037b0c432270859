// AVX2's byte multiply-add saturates at 16 bits on full-range data. Wide layers use it where the
// data prove it safe, and other int8 products are taken from operands widened to int16.
#define KNAPPER_ISA avx2
#include "kernels/avx2/byte_gemm.h"
#include "kernels/avx2/depthwise.h"
#include "kernels/portable/table.h"
#include "kernels/portable/word_pairs.h"

namespace knapper::avx2 {
namespace {

constexpr Kernels kKernels = [] {
  Kernels kernels =
      tuned_kernels<DepthwiseI8>("avx2", word_gemm<WordMath, BytePixels>(), kDepthwise3x3);
  kernels.wide_gemm_i8 = &kByteGemm;
  return kernels;
}();

}  // namespace
}  // namespace knapper::avx2

const knapper::Kernels& knapper::avx2_kernels() { return avx2::kKernels; }
