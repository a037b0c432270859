// VNNI on 256 bits, as Intel's laptops have it. Weights and zero points are as in avx512.
#define KNAPPER_ISA avxvnni
#define KNAPPER_WITH_VNNI
#include "kernels/avx2/depthwise.h"
#include "kernels/portable/table.h"
#include "kernels/portable/word_pairs.h"

namespace knapper::avxvnni {
namespace {

// Without the prefix it would be AVX-512's encoding, which these CPUs lack.
KNAPPER_INLINE Ints dot_u8_i8(Ints sum, Bytes a, Bytes b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

class ByteMath {
 public:
  using Sum = int32_t;
  static constexpr int kDepth = 4, kWeightBytes = kByteLanes;

  ByteMath(const GemmTask& task) {
    const int64_t last = (task.length - 1) / kByteLanes * kByteLanes;
    const Bytes ones = _mm256_set1_epi8(1), last_ones = ones & first_bytes(task.length - last);
    for (int row = 0; row < task.row_count; row += kLanes) {
      const Byte* rows[kLanes];
      for (int r = 0; r < kLanes; ++r) rows[r] = task.rows[smaller(row + r, task.row_count - 1)];
      Ints sums[kLanes] = {};
      for (int64_t k = 0; k <= last; k += kByteLanes) {
        const Bytes counted = k < last ? ones : last_ones;
        for (int64_t segment = 0; segment < task.segments; ++segment) {
          const int64_t at = task.segment_offsets[segment] + k;
#pragma GCC unroll 8
          for (int r = 0; r < kLanes; ++r) {
            sums[r] = dot_u8_i8(sums[r], counted, load_part<Bytes>(rows[r] + at, kByteLanes));
          }
        }
      }
      const auto of_four = [&](int r) {
        return _mm256_hadd_epi32(_mm256_hadd_epi32(sums[r], sums[r + 1]),
                                 _mm256_hadd_epi32(sums[r + 2], sums[r + 3]));
      };
      const Ints front = of_four(0), back = of_four(4);
      store(row_sums_ + row, add(_mm256_permute2x128_si256(front, back, 0x20),
                                 _mm256_permute2x128_si256(front, back, 0x31)));
    }
  }

  Ints start(const GemmTask& task, int row, int64_t channel) const {
    return sub(load(static_cast<const int32_t*>(task.bias) + channel),
               _mm256_mullo_epi32(load(task.zero_points + channel), splat(row_sums_[row])));
  }
  static Bytes weights(const Byte* p) { return load_part<Bytes>(p, kByteLanes); }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Bytes w, Bytes x) {
    return dot_u8_i8(sum, w, x);
  }

 private:
  int32_t row_sums_[kMaxGemmRows];
};

constexpr Kernels kKernels = tuned_kernels<DepthwiseI8>("avxvnni",
                                                        {WeightFormat::offset_u8,
                                                         kPanelWidth,
                                                         kLanes,
                                                         4,
                                                         1,
                                                         nullptr,
                                                         gemm<ByteMath>,
                                                         {},
                                                         large_winograd<WordMath, BytePixels>()},
                                                        kDepthwise3x3);

}  // namespace
}  // namespace knapper::avxvnni

const knapper::Kernels& knapper::avxvnni_kernels() { return avxvnni::kKernels; }
