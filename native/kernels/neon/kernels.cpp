// For Arm cores without dot products, such as the Cortex-A53: operands are widened to int16.
#define KNAPPER_ISA neon
#include "kernels/neon/simd.h"
// The portable kernels need the vocabulary above.
#include "kernels/portable/table.h"

namespace knapper::neon {
namespace {

struct WordMath : WordSums {
  using WordSums::WordSums;
  // The four channels' first weights, then their second ones.
  static Ints weights(const Byte* p) {
    const int16x4x2_t both = vld2_s16(reinterpret_cast<const int16_t*>(p));
    return Ints(vcombine_s16(both.val[0], both.val[1]));
  }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) {
    sum = vmlal_laneq_s16(sum, vget_low_s16(int16x8_t(w)), int16x8_t(x), 0);
    return vmlal_high_laneq_s16(sum, int16x8_t(w), int16x8_t(x), 1);
  }
};

struct BytePixels {
  static constexpr int kCount = 8, kSize = 1;
  static int16x8_t read(const Byte* p) { return load_as_words(p); }
};

constexpr Kernels kKernels = tuned_kernels<DepthwiseI8>("neon", word_gemm<WordMath, BytePixels>());

}  // namespace
}  // namespace knapper::neon

const knapper::Kernels& knapper::neon_kernels() { return neon::kKernels; }
