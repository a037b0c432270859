// The matrix product of deviations.h. A few steps of weights stay in registers while all rows pass.
// The weights are w + 128, so their zero point comes off as zero point * sum of the row.
#pragma once

#include "kernels/avx2/deviations.h"
#include "kernels/portable/gemm.h"

namespace knapper::avx2 {

template <int N>
class BytePanel {
 public:
  static constexpr int kStepBytes = N * kByteLanes, kWidth = N * kLanes;

  BytePanel(const GemmTask& task, const Deviations& rows, int64_t channel, const Byte* weights,
            int32_t* sums)
      : task_(task), rows_(rows), channel_(channel), weights_(weights), sums_(sums) {}

  template <int Span>
  __attribute__((noinline)) void multiply() const {
    start();
    const int64_t size = task_.segments * ((task_.length + 3) / 4) * kStepBytes;
    for_groups([&](int64_t column, int offset, const Byte* weights, int64_t steps) {
      for (int i = 0; i < 4; ++i) __builtin_prefetch(weights + size + i * kCacheLine, 0, 2);
      const Byte* values = rows_.values + column * rows_.pitch + offset * (Span ? 1 : 2);
      if constexpr (Span > 0) {
        with_count<4>(steps, [&](auto n) { add_steps<Span, n.value>(values, weights); });
      } else {
        for (int step = 0; step < steps; step += 2) {
          add_word_steps(values + step * 8, weights + step * kStepBytes);
        }
      }
    });
    if constexpr (Span > 0) add_outliers<Span>();
  }

 private:
  static Bytes weights_at(const Byte* p, int step, int v) {
    return load_part<Bytes>(p + step * kStepBytes + v * kByteLanes, kByteLanes);
  }

  // Calls body(column, offset in it, weights, steps) for up to four steps at a time.
  template <class Body>
  KNAPPER_INLINE void for_groups(Body body) const {
    const int64_t steps = (task_.length + 3) / 4;
    const Byte* weights = weights_;
    for (int64_t segment = 0; segment < task_.segments; ++segment, weights += steps * kStepBytes) {
      const int64_t first = segment * ((steps + 7) / 8);
      for (int64_t step = 0; step < steps; step += 4) {
        body(first + step / 8, step % 8 * 4, weights + step * kStepBytes, smaller(4, steps - step));
      }
    }
  }

  KNAPPER_INLINE void start() const {
    Ints common[N], zero_points[N];
    for (int v = 0; v < N; ++v) {
      common[v] = load(static_cast<const int32_t*>(task_.bias) + channel_ + v * kLanes);
      zero_points[v] = load(task_.zero_points + channel_ + v * kLanes);
    }
    for_groups([&](int64_t column, int offset, const Byte* weights, int64_t) {
      // Past a row's end the centre is zero, so the weights read there don't matter.
      static_assert(3 * kStepBytes <= kOverRead);
#pragma GCC unroll 4
      for (int step = 0; step < 4; ++step) {
        const Bytes x =
            splat_word<int32_t>(rows_.half_centre + column * kColumn + offset + step * 4);
        for (int v = 0; v < N; ++v) {
          common[v] = dot_i16(common[v], _mm256_maddubs_epi16(weights_at(weights, step, v), x),
                              _mm256_set1_epi16(2));
        }
      }
    });
    int32_t* to = sums_;
    const int32_t *sum = rows_.row_sums, *const end = sum + task_.row_count;
    for (; sum < end; ++sum, to += kWidth) {
      const Ints row_sum = splat(*sum);
      for (int v = 0; v < N; ++v) {
        store(to + v * kLanes, sub(common[v], _mm256_mullo_epi32(zero_points[v], row_sum)));
      }
    }
  }

  template <int Span, int Steps>
  KNAPPER_INLINE void add_steps(const Byte* values, const Byte* weights) const {
    Bytes w[Steps][N];
#pragma GCC unroll 8
    for (int i = 0; i < Steps * N; ++i) w[i / N][i % N] = weights_at(weights, i / N, i % N);
    const Ints ones = _mm256_set1_epi16(1);
    int32_t *to = sums_, *const end = to + task_.row_count * kWidth;
#pragma GCC unroll 2
    for (; to < end; to += kWidth, values += kColumn) {
      Ints sums[N], words[N];
      for (int v = 0; v < N; ++v) sums[v] = load(to + v * kLanes);
#pragma GCC unroll 4
      for (int step = 0; step < Steps; ++step) {
        const Bytes x = splat_word<int32_t>(values + step * 4);
#pragma GCC unroll 2
        for (int v = 0; v < N; ++v) {
          const Ints pairs = _mm256_maddubs_epi16(w[step][v], x);
          words[v] = step % Span ? _mm256_add_epi16(words[v], pairs) : pairs;
          if ((step + 1) % Span == 0 || step + 1 == Steps) {
            sums[v] = dot_i16(sums[v], words[v], ones);
          }
        }
      }
      for (int v = 0; v < N; ++v) store(to + v * kLanes, sums[v]);
    }
  }

  // One step's bytes 0 and 2, and 1 and 3.
  struct WordWeights {
    Ints even[N], odd[N];

    KNAPPER_INLINE WordWeights(const Byte* weights, int step) {
      for (int v = 0; v < N; ++v) {
        even[v] = weights_at(weights, step, v) & _mm256_set1_epi16(255);
        odd[v] = _mm256_srli_epi16(weights_at(weights, step, v), 8);
      }
    }
    KNAPPER_INLINE void add_to(Ints (&sums)[N], const void* words) const {
      const Ints first = splat_word<int32_t>(static_cast<const Byte*>(words));
      const Ints second = splat_word<int32_t>(static_cast<const Byte*>(words) + 4);
#pragma GCC unroll 2
      for (int v = 0; v < N; ++v)
        sums[v] = dot_i16(dot_i16(sums[v], even[v], first), odd[v], second);
    }
  };

  KNAPPER_INLINE void add_word_steps(const Byte* values, const Byte* weights) const {
    const WordWeights first(weights, 0), second(weights, 1);
    int32_t *to = sums_, *const end = to + task_.row_count * kWidth;
#pragma GCC unroll 2
    for (; to < end; to += kWidth, values += Deviations::row_size(0)) {
      Ints sums[N];
      for (int v = 0; v < N; ++v) sums[v] = load(to + v * kLanes);
      first.add_to(sums, values);
      second.add_to(sums, values + 8);
      for (int v = 0; v < N; ++v) store(to + v * kLanes, sums[v]);
    }
  }

  template <int Span>
  KNAPPER_INLINE void add_outliers() const {
    const Byte* const weights = weights_;
    int32_t* const sums = sums_;
    const auto* each = static_cast<const Outlier<Span>*>(rows_.outliers);
    for (const auto* const end = each + rows_.outlier_count; each < end; ++each) {
      const Byte* const first = weights + int64_t(each->first_step) * kStepBytes;
      int32_t* const to = sums + each->row * kWidth;
      Ints totals[N];
      for (int v = 0; v < N; ++v) totals[v] = load(to + v * kLanes);
#pragma GCC unroll 4
      for (int i = 0; i < Span; ++i) WordWeights(first, i).add_to(totals, each->words[i]);
      for (int v = 0; v < N; ++v) store(to + v * kLanes, totals[v]);
    }
  }

  const GemmTask& task_;
  const Deviations& rows_;
  const int64_t channel_;
  const Byte* const weights_;
  int32_t* const sums_;
};

inline void byte_gemm(const GemmTask& task) {
  const Deviations& rows = Deviations::of(task);
  const Byte* weights = task.panels;
  alignas(64) int32_t sums[kMaxGemmRows * kPanelWidth];
  for (int64_t channel = task.first_channel; channel < task.end_channel; channel += kPanelWidth) {
    const int64_t count = smaller(kPanelWidth, task.end_channel - channel);
    with_count<kMaxVectors>((count + kLanes - 1) / kLanes, [&](auto vectors) {
      constexpr int N = vectors.value, kBatch = kMaxTileVectors / N;
      const BytePanel<N> panel(task, rows, channel, weights, sums);
      rows.with_span([&](auto span) { panel.template multiply<span.value>(); });
      for (int row = 0; row < task.row_count; row += kBatch) {
        const int height = int(smaller(kBatch, task.row_count - row));
        finish<N>(
            Tile<int32_t>{sums + row * N * kLanes, task.outputs + row, height, channel, count},
            *task.epilogue);
      }
      weights += task.segments * ((task.length + 3) / 4) * panel.kStepBytes;
    });
  }
}

constexpr GemmKernel kByteGemm = {
    WeightFormat::offset_u8, kPanelWidth, kLanes, 4, 1, nullptr, byte_gemm, {}, {},
    Deviations::scratch_size};

}  // namespace knapper::avx2
