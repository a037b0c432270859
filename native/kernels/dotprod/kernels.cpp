// For Arm cores with SDOT, such as the Cortex-A76 and A55. It multiplies signed bytes as they are
// stored; each channel's zero point then comes off as zero point * sum of the row.
#define KNAPPER_ISA dotprod
#include "kernels/neon/simd.h"
// The portable kernels need the vocabulary above.
#include "kernels/portable/table.h"

namespace knapper::dotprod {
namespace {

class ByteMath {
 public:
  using Sum = int32_t;
  static constexpr int kDepth = 4, kWeightBytes = 16;

  ByteMath(const GemmTask& task) {
    const int64_t whole = task.length / 16 * 16;
    const Bytes places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const Bytes ones = vdupq_n_s8(1);
    const Bytes last = ones & Bytes(vcltq_s8(places, vdupq_n_s8(int8_t(task.length - whole))));
    for (int row = 0; row < task.row_count; ++row) {
      Ints sums = splat(0);
      for (int64_t segment = 0; segment < task.segments; ++segment) {
        const auto* x =
            reinterpret_cast<const int8_t*>(task.rows[row] + task.segment_offsets[segment]);
        for (int64_t k = 0; k < whole; k += 16) sums = vdotq_s32(sums, vld1q_s8(x + k), ones);
        if (whole < task.length) sums = vdotq_s32(sums, vld1q_s8(x + whole), last);
      }
      row_sums_[row] = vaddvq_s32(sums);
    }
  }

  Ints start(const GemmTask& task, int row, int64_t channel) const {
    const Ints zero_points = sub(load(task.zero_points + channel), splat(128));
    return Ints(vmlsq_n_u32(uint32x4_t(load(static_cast<const int32_t*>(task.bias) + channel)),
                            uint32x4_t(zero_points), uint32_t(row_sums_[row])));
  }
  static Ints weights(const Byte* p) { return load(reinterpret_cast<const int32_t*>(p)); }
  static KNAPPER_INLINE Ints multiply_add(Ints sum, Ints w, Ints x) {
    return vdotq_s32(sum, Bytes(w), Bytes(x));
  }

 private:
  int32_t row_sums_[kMaxGemmRows];
};

constexpr Kernels kKernels = tuned_kernels<DepthwiseI8>(
    "dotprod", {WeightFormat::i8, kPanelWidth, kLanes, 4, 1, nullptr, gemm<ByteMath>, {}, {}});

}  // namespace
}  // namespace knapper::dotprod

const knapper::Kernels& knapper::dotprod_kernels() { return dotprod::kKernels; }
