// A float16 product that leaves out the steps at which all rows of a tile are zero, as a third are
// after a ReLU. Include after a simd.h.
#pragma once

#include "kernels/portable/gemm.h"

namespace knapper::KNAPPER_ISA {

// Writes the byte offsets of the other steps, and up to kLanes more. Returns their end.
inline int32_t* list_steps(const Byte* const* rows, int height, int64_t length, int32_t* to) {
  using Four = int32_t __attribute__((vector_size(16)));
  static constexpr Four kPlaces[16] = {
      {},   {0},     {4},     {0, 4},     {8},     {0, 8},     {4, 8},     {0, 4, 8},
      {12}, {0, 12}, {4, 12}, {0, 4, 12}, {8, 12}, {0, 8, 12}, {4, 8, 12}, {0, 4, 8, 12}};
  const Byte* tile[kFullTileRows];
  for (int r = 0; r < kFullTileRows; ++r) tile[r] = rows[smaller(r, height - 1)];
  Four offsets = {};
  for_vectors(length, [&](int64_t k, int64_t count) {
    Ints any = {};
    for (const Byte* row : tile) any |= bits_of(load_f32(row + k * 4, kLanes));
    uint32_t lanes = nonzero_lanes(any) & ((1u << count) - 1);
    for (int i = 0; i < kLanes; i += 4, lanes >>= 4, offsets += 16) {
      const Four listed = offsets + kPlaces[lanes & 15];
      std::memcpy(to, &listed, sizeof listed);
      to += __builtin_popcount(lanes & 15);
    }
  });
  return to;
}

class SparseHalfMath : public HalfMath {
 public:
  struct Steps {
    const int32_t *first, *last;
    const int32_t* begin() const { return first; }
    const int32_t* end() const { return last; }
  };

  static int64_t scratch_size(int64_t rows, int64_t segments, int64_t length) {
    return segments == 1 ? (RowTiles(int(rows), kFullTileRows).count * length + kLanes) * 4 : 0;
  }

  SparseHalfMath(const GemmTask& task) : HalfMath(task) {
    const RowTiles tiles(task.row_count, kFullTileRows);
    starts_[0] = reinterpret_cast<int32_t*>(task.scratch);
    for (int tile = 0, row = 0; tile < tiles.count; row += tiles.height_of(tile++)) {
      starts_[tile + 1] =
          list_steps(task.rows + row, tiles.height_of(tile), task.length, starts_[tile]);
    }
  }

  Steps steps_of(int tile) const { return {starts_[tile], starts_[tile + 1]}; }

 private:
  int32_t* starts_[kMaxGemmRows / kFullTileRows + 1];
};

template <>
inline constexpr bool kListsSteps<SparseHalfMath> = true;

// Judged on the middle tile.
inline bool skipping_pays(const GemmTask& task) {
  const bool is_plain = task.segments == 1 && task.segment_offsets[0] == 0;
  if (!task.scratch || !is_plain || task.length < 32 || task.length > INT32_MAX / 8) return false;
  const int height = int(smaller(kFullTileRows, task.row_count));
  int32_t* const first = reinterpret_cast<int32_t*>(task.scratch);
  const int32_t* const last =
      list_steps(task.rows + (task.row_count - height) / 2, height, task.length, first);
  const float overhead = 0.06f + 0.2f * kPanelWidth / (task.end_channel - task.first_channel);
  return last - first < (1 - overhead) * task.length;
}

inline void half_gemm(const GemmTask& task) {
  skipping_pays(task) ? gemm<SparseHalfMath>(task) : gemm<HalfMath>(task);
}

}  // namespace knapper::KNAPPER_ISA
