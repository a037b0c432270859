// A block of int8 rows, split so that AVX2's byte multiply-add takes it without saturating:
//   row = centre + deviations + outliers.
// The centre is near the block's mean row, so most deviations are small. An int16 lane sums pairs
// of them times weights of 0 to 255, over a span of 1, 2 or 4 steps of four bytes. That can't
// overflow while the positive ones, and the negative ones, each total less than 128. A span that
// fails this test is set aside as outliers, which are multiplied as int16. If too many would, the
// span is 0, and all deviations are int16.
#pragma once

#include <new>

#include "kernels/avx2/simd.h"
// The portable kernels need the vocabulary above.
#include "kernels/portable/epilogue.h"

namespace knapper::avx2 {

constexpr int kColumn = 32;  // bytes of a row that are split together

// One span of one row.
template <int Span>
struct Outlier {
  int32_t row, first_step;
  int16_t words[Span][4];  // bytes 0, 2, 1 and 3 of each step
};

class Deviations {
 public:
  static int64_t scratch_size(int64_t rows, int64_t segments, int64_t length) {
    const int64_t columns = segments * ((length + kColumn - 1) / kColumn);
    return sizeof(Deviations) +
           columns * ((rows + 2) * kColumn + rows * (sizeof(Flagged) + 8 * sizeof(Outlier<1>)));
  }

  // They lie in the task's scratch, where the next task may find them.
  static const Deviations& of(const GemmTask& task) {
    return task.repeats_rows ? *reinterpret_cast<Deviations*>(task.scratch)
                             : *new (task.scratch) Deviations(task);
  }

  explicit Deviations(const GemmTask& task)
      : task_(task), per_segment_((task.length + kColumn - 1) / kColumn) {
    const int64_t columns = task.segments * per_segment_;
    half_centre = task.scratch + sizeof(Deviations);
    values = half_centre + columns * kColumn;
    last_mask_ = first_bytes((task.length - 1) % kColumn + 1);
    find_centre();
    span = cheapest_span();
    pitch = (task.row_count | 1) * row_size(span);  // odd, to spread over the cache's sets
    flagged_ = reinterpret_cast<Flagged*>(values + columns * pitch);
    outliers = flagged_ + columns * task.row_count;
    with_span([&](auto each) { split<each.value>(); });
    halve_centre(columns);
  }

  template <class Body>
  KNAPPER_INLINE void with_span(Body body) const {
    if (span == 4) return body(Count<4>());
    if (span == 2) return body(Count<2>());
    span == 1 ? body(Count<1>()) : body(Count<0>());
  }
  static constexpr int row_size(int span) { return span ? kColumn : 2 * kColumn; }

  int64_t pitch;
  Byte* values;       // [column][row][kColumn], columns `pitch` apart. int16 as an outlier's.
  Byte* half_centre;  // [column][kColumn]. Halved, its pairs never overflow either.
  int span;
  void* outliers;  // of that span
  int64_t outlier_count = 0;
  int32_t row_sums[kMaxGemmRows];

 private:
  struct Flagged {
    int32_t row, segment, index;
    uint32_t spans;
  };

  static Bytes bytes_at(const Byte* p) { return load_part<Bytes>(p, kColumn); }

  static KNAPPER_INLINE Ints exact_words(__m128i x, __m128i centre) {
    const Ints words = _mm256_sub_epi16(_mm256_cvtepi8_epi16(x), _mm256_cvtepi8_epi16(centre));
    return _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(words, 0xd8), 0xd8);
  }

  // Calls body(column, segment, index in the segment, read), where read(row) has zeros past the
  // end.
  template <class Body>
  KNAPPER_INLINE void for_columns(Body body) const {
    const int64_t *const offsets = task_.segment_offsets, segments = task_.segments;
    const int64_t last = per_segment_ - 1;
    const Bytes mask = last_mask_;
    for (int64_t segment = 0, column = 0; segment < segments; ++segment) {
      int64_t at = offsets[segment];
      for (int64_t i = 0; i < last; ++i, at += kColumn) {
        body(column++, segment, i, [=](const Byte* row) { return bytes_at(row + at); });
      }
      body(column++, segment, last, [=](const Byte* row) { return bytes_at(row + at) & mask; });
    }
  }

  void find_centre() {
    const Byte* rows[8];
    for (int i = 0; i < 8; ++i) rows[i] = task_.rows[(i * 13 + 4) * task_.row_count / 101];
    const Bytes sign = lowest_bytes();
    for_columns([&](int64_t column, int64_t, int64_t, auto read) {
      const auto of_two = [&](int i) {
        return _mm256_avg_epu8(read(rows[i]) ^ sign, read(rows[i + 1]) ^ sign);
      };
      const auto of_four = [&](int i) { return _mm256_avg_epu8(of_two(i), of_two(i + 2)); };
      const Bytes mean = _mm256_avg_epu8(of_four(0), of_four(4)) ^ sign;
      store_bytes(half_centre + column * kColumn, mean & _mm256_set1_epi8(-2), kColumn);
    });
  }

  void halve_centre(int64_t columns) {
    for (Byte* p = half_centre; p < half_centre + columns * kColumn; p += kColumn) {
      const Bytes offset_half = _mm256_srli_epi16(bytes_at(p) ^ lowest_bytes(), 1);
      store_bytes(p, _mm256_sub_epi8(offset_half, _mm256_set1_epi8(64)), kColumn);
    }
  }

  // Bit 16 * half + 2 * step is set if the span from that step of that half may overflow. A total
  // of 127 counts too, since a larger deviation has been cut to that.
  template <int Span>
  static KNAPPER_INLINE uint32_t overflows(Bytes deviations) {
    const Bytes ones = _mm256_set1_epi8(1), above = _mm256_max_epi8(deviations, Bytes{});
    Bytes totals =
        _mm256_packus_epi16(_mm256_maddubs_epi16(above, ones),
                            _mm256_maddubs_epi16(_mm256_sub_epi8(above, deviations), ones));
    if (Span >= 2) totals = _mm256_adds_epu8(totals, _mm256_srli_epi32(totals, 16));
    if (Span >= 4) totals = _mm256_adds_epu8(totals, _mm256_srli_epi64(totals, 32));
    uint32_t bits = _mm256_movemask_epi8(_mm256_adds_epu8(totals, ones));
    bits |= bits >> 8;
    return (bits | bits >> 1) & (Span == 1 ? 0x550055 : Span == 2 ? 0x110011 : 0x10001);
  }

  // Judged on a sample of the rows, in instructions for each vector of channels.
  int cheapest_span() const {
    int64_t steps = 0, failed[3] = {};
    for (int row = task_.row_count / 16; row < task_.row_count; row += 13) {
      for_columns([&](int64_t column, int64_t, int64_t, auto read) {
        const Bytes deviations =
            _mm256_subs_epi8(read(task_.rows[row]), bytes_at(half_centre + column * kColumn));
        steps += 8;
        failed[0] += __builtin_popcount(overflows<1>(deviations));
        failed[1] += __builtin_popcount(overflows<2>(deviations));
        failed[2] += __builtin_popcount(overflows<4>(deviations));
      });
    }
    const float each = 3 + 600.0f / (task_.end_channel - task_.first_channel);
    const float one = 3.0f * steps + (6 + each) * failed[0];
    const float two = 2.5f * steps + (12 + each) * failed[1];
    const float four = 2.25f * steps + (24 + each) * failed[2];
    if (four <= two && four <= one && four <= 4 * steps) return 4;
    if (two <= one && two <= 4 * steps) return 2;
    return one <= 4 * steps ? 1 : 0;
  }

  template <int Span>
  void split() {
    Flagged* end = flagged_;
    const Byte* const centre = half_centre;
    const int64_t step = pitch, offset = 128 * kColumn * task_.segments * per_segment_;
    for (int row = 0; row < task_.row_count; ++row) {
      const Byte* const source = task_.rows[row];
      Byte* const to = values + row * row_size(Span);
      Ints sum = {};
      for_columns([&](int64_t column, int64_t segment, int64_t index, auto read) {
        const Bytes x = read(source);
        const Bytes middle = bytes_at(centre + column * kColumn);
        sum = add(sum, _mm256_sad_epu8(x ^ lowest_bytes(), Bytes{}));
        if constexpr (Span == 0) {
          const Ints words[] = {
              exact_words(_mm256_castsi256_si128(x), _mm256_castsi256_si128(middle)),
              exact_words(_mm256_extracti128_si256(x, 1), _mm256_extracti128_si256(middle, 1))};
          std::memcpy(to + column * step, words, sizeof words);
        } else {
          const Bytes deviations = _mm256_subs_epi8(x, middle);
          store_bytes(to + column * step, deviations, kColumn);
          if (const uint32_t spans = overflows<Span>(deviations)) {
            *end++ = {row, int32_t(segment), int32_t(index), spans};
          }
        }
      });
      __m128i half = _mm_add_epi32(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
      half = _mm_add_epi32(half, _mm_srli_si128(half, 8));
      row_sums[row] = int32_t(uint32_t(_mm_cvtsi128_si32(half)) - uint32_t(offset));
    }
    if constexpr (Span > 0) {
      // Neighbours in the list should be of different rows, or each waits for the last one's sums.
      const int64_t count = end - flagged_, part = (count + 3) / 4;
      for (int64_t first = 0; first < part; ++first) {
        for (int64_t i = first; i < count; i += part) set_aside<Span>(flagged_[i]);
      }
    }
  }

  template <int Span>
  KNAPPER_INLINE void set_aside(const Flagged where) {
    const int64_t column = where.segment * per_segment_ + where.index;
    const int64_t steps = (task_.length + 3) / 4;
    const Byte* const source =
        task_.rows[where.row] + task_.segment_offsets[where.segment] + where.index * kColumn;
    for (uint32_t spans = where.spans; spans; spans &= spans - 1) {
      const int bit = __builtin_ctz(spans), first = bit / 16 * 4 + bit % 16 / 2;
      std::memset(values + column * pitch + where.row * kColumn + first * 4, 0, Span * 4);
      Outlier<Span>& outlier = static_cast<Outlier<Span>*>(outliers)[outlier_count++];
      outlier.row = where.row;
      outlier.first_step = int32_t(where.segment * steps + where.index * 8 + first);
      const int64_t left = task_.length - where.index * kColumn - first * 4;
      const __m128i inside = _mm256_castsi256_si128(first_bytes(smaller(left, 16)));
      const auto read = [&](const Byte* p) {
        return load_part<__m128i>(p + first * 4, 16) & inside;
      };
      const Ints words = exact_words(read(source), read(half_centre + column * kColumn));
      std::memcpy(outlier.words, &words, sizeof outlier.words);
    }
  }

  const GemmTask& task_;       // only while they are made
  const int64_t per_segment_;  // columns
  Bytes last_mask_;
  Flagged* flagged_;
};

}  // namespace knapper::avx2
