// For Knapper's own quantizer, and so not in the header. Its sketches.py explains the counts.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "c_api/handles.h"

namespace {

constexpr int kZeroSlots = 4;  // taken in turn, so that one count needn't wait for the last

uint32_t bits_of(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Moves the slots of one sign down. Those that fall off the end join the lowest.
void lower(uint32_t* counts, int32_t slots, int32_t by) {
  by = std::min(by, slots - 1);
  counts[by] = std::accumulate(counts, counts + by + 1, uint32_t(0));
  std::fill(std::copy(counts + by, counts + slots, counts), counts + slots, 0);
}

// Reading several places before writing any is much faster on CPUs that don't reorder the two.
void count_at(uint32_t* counts, const int32_t* places, int32_t size) {
  constexpr int32_t kGroup = 8;
  int32_t i = 0;
  for (; i + kGroup <= size; i += kGroup) {
    uint32_t* group[kGroup];
    for (int32_t k = 0; k < kGroup; ++k) group[k] = counts + places[i + k];
    for (uint32_t* count : group) ++*count;
  }
  for (; i < size; ++i) ++counts[places[i]];
}

}  // namespace

// `values` are [outer, channels, inner], and `counts` [channels, kZeroSlots + 2 * slots]. A value's
// key is its magnitude's bits >> `shift`. `bases` are the keys of the channels' lowest slots, which
// rise to `new_bases`.
extern "C" KNAPPER_API void knapper_internal_sketch(const float* values, int64_t outer,
                                                    int64_t channels, int64_t inner, int32_t shift,
                                                    int32_t slots, const int32_t* bases,
                                                    const int32_t* new_bases, uint32_t* counts) {
  const int32_t pitch = kZeroSlots + 2 * slots;
  for (int64_t c = 0; c < channels; ++c) {
    if (new_bases[c] <= bases[c]) continue;
    for (int sign : {0, 1})
      lower(counts + c * pitch + kZeroSlots + sign * slots, slots, new_bases[c] - bases[c]);
  }
  const auto slot_of = [=](float value, int32_t base, int32_t turn) {
    const int32_t bits = int32_t(bits_of(value)), magnitude = bits & INT32_MAX;
    const int32_t slot = std::min(std::max((magnitude >> shift) - base, 0), slots - 1);
    const int32_t is_zero = -int32_t(magnitude == 0);  // a branch would be mispredicted
    return ((kZeroSlots + (-int32_t(bits < 0) & slots) + slot) & ~is_zero) |
           (turn & (kZeroSlots - 1) & is_zero);
  };
  // The slots of a batch are found first, which vectorizes.
  constexpr int32_t kBatch = 256;
  int32_t found[kBatch];
  const int64_t length = inner == 1 ? channels : inner;
  for (int64_t run = 0; run < outer * channels * inner / length; ++run) {
    for (int64_t start = 0; start < length; start += kBatch) {
      const int32_t count = int32_t(std::min<int64_t>(kBatch, length - start));
      const float* batch = values + run * length + start;
      const int64_t c = inner == 1 ? start : run % channels;
      if (inner == 1) {
        for (int32_t i = 0; i < count; ++i)
          found[i] = i * pitch + slot_of(batch[i], new_bases[c + i], i);
      } else {
        const int32_t base = new_bases[c];
        for (int32_t i = 0; i < count; ++i) found[i] = slot_of(batch[i], base, i);
      }
      count_at(counts + c * pitch, found, count);
    }
  }
}
