// VNNI multiplies unsigned by signed bytes. The weights take the unsigned side, so activations are
// read as stored; each channel's zero point then comes off as zero point * sum of the row.
#include "kernels/avx512/depthwise.h"
#include "kernels/portable/table.h"
#include "kernels/portable/word_pairs.h"

namespace knapper::avx512 {
namespace {

// Lane i of the result is the total of vectors[i].
KNAPPER_INLINE __m256i totals(const Ints (&vectors)[8]) {
  Ints pairs[4], quads[2];
  for (int i = 0; i < 4; ++i) {
    const Ints a = vectors[2 * i], b = vectors[2 * i + 1];
    pairs[i] = add(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
  }
  for (int i = 0; i < 2; ++i) {
    const Ints a = pairs[2 * i], b = pairs[2 * i + 1];
    quads[i] = add(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b));
  }
  Ints halves = add(_mm512_shuffle_i32x4(quads[0], quads[1], 0x44),
                    _mm512_shuffle_i32x4(quads[0], quads[1], 0xee));
  halves =
      add(_mm512_shuffle_i32x4(halves, halves, 0x08), _mm512_shuffle_i32x4(halves, halves, 0x0d));
  return _mm512_castsi512_si256(halves);
}

class ByteMath {
 public:
  using Sum = int32_t;
  static constexpr int kDepth = 4, kWeightBytes = 64;

  ByteMath(const GemmTask& task) {
    const Byte* last_rows[8];
    for (int row = 0; row < task.row_count; row += 8) {
      const Byte* const* rows = task.rows + row;
      if (row + 8 > task.row_count) {
        for (int r = 0; r < 8; ++r) last_rows[r] = rows[smaller(r, task.row_count - 1 - row)];
        rows = last_rows;
      }
      Ints sums[8] = {};
      for (int64_t k = 0; k < task.length; k += 64) {
        const Ints ones = _mm512_maskz_set1_epi8(first(task.length - k), 1);
        for (int64_t segment = 0; segment < task.segments; ++segment) {
          const int64_t at = task.segment_offsets[segment] + k;
#pragma GCC unroll 8
          for (int r = 0; r < 8; ++r) {
            sums[r] = dot_u8_i8(sums[r], ones, _mm512_loadu_si512(rows[r] + at));
          }
        }
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(row_sums_ + row), totals(sums));
    }
  }

  Ints start(const GemmTask& task, int row, int64_t channel) const {
    return sub(load(static_cast<const int32_t*>(task.bias) + channel),
               _mm512_mullo_epi32(load(task.zero_points + channel), splat(row_sums_[row])));
  }
  static Ints weights(const Byte* p) { return _mm512_loadu_si512(p); }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) { return dot_u8_i8(sum, w, x); }

 private:
  int32_t row_sums_[kMaxGemmRows];
};

struct BytePixels {
  using Words = int16_t __attribute__((vector_size(64)));
  static constexpr int kCount = 32;
  static Words read(const Byte* p) {
    return Words(_mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p))));
  }
};

struct DepthwiseI8 {
  using Sum = int32_t;
  static constexpr int kSize = 1;
  static constexpr bool kPairsRows = false;
  static Ints read(const Byte* p) { return load_i8(p); }
  // Their upper halves are zero, which cancels the inputs' sign extension.
  static Ints weights(const Sum* p) { return load(p); }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) { return dot_i16(sum, w, x); }
};

constexpr Kernels kKernels = tuned_kernels<DepthwiseI8>("avx512",
                                                        {WeightFormat::offset_u8,
                                                         kPanelWidth,
                                                         kLanes,
                                                         4,
                                                         1,
                                                         nullptr,
                                                         gemm<ByteMath>,
                                                         {},
                                                         large_winograd<WordMath, BytePixels>()},
                                                        {TapFormat::columns, depthwise_3x3});

}  // namespace
}  // namespace knapper::avx512

const knapper::Kernels& knapper::avx512_kernels() { return avx512::kKernels; }
