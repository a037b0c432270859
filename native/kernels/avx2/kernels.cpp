// AVX2's byte multiply-add saturates at 16 bits on full-range data, so int8 products are taken
// from operands widened to int16.
#include "kernels/avx2/simd.h"
// The portable kernels need the vocabulary above.
#include "kernels/portable/table.h"
#include "kernels/portable/word_pairs.h"

namespace knapper::avx2 {
namespace {

struct BytePixels {
  using Words = int16_t __attribute__((vector_size(32)));
  static constexpr int kCount = 16, kSize = 1;
  static Words read(const Byte* p) {
    return Words(_mm256_cvtepi8_epi16(load_part<__m128i>(p, 16)));
  }
};

// A lane's two words hold two rows, or one row and a weight of zero.
struct DepthwiseI8 {
  using Sum = int32_t;
  static constexpr int kSize = 1;
  static constexpr bool kPairsRows = true;
  static Ints read(const Byte* p) { return load_i8(p); }
  static Ints read(const Byte* upper, const Byte* lower) {
    const auto bytes = [](const Byte* p) {
      return _mm_loadl_epi64(reinterpret_cast<const __m128i*>(p));
    };
    return _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes(upper), bytes(lower)));
  }
  static Ints weights(const Sum* p) { return load(p); }
  static Ints weights(const Sum* upper, const Sum* lower) {
    return _mm256_or_si256(load(upper), _mm256_slli_epi32(load(lower), 16));
  }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) { return dot_i16(sum, w, x); }
};

constexpr Kernels kKernels = tuned_kernels<DepthwiseI8>("avx2", word_gemm<WordMath, BytePixels>());

}  // namespace
}  // namespace knapper::avx2

const knapper::Kernels& knapper::avx2_kernels() { return avx2::kKernels; }
