// Kernels that move stored values, or exchange them for others, with no arithmetic.
// Include after a simd.h.
#pragma once

#include "kernels/portable/rows.h"
#include "kernels/portable/shuffles.h"
#include "kernels/row_kernels.h"

namespace knapper::KNAPPER_ISA {

// Each round of zips turns the bits of an item's place by one, until row and column are exchanged.
template <int Size>
KNAPPER_INLINE void transpose_square(Byte* to, int64_t to_step, const Byte* from,
                                     int64_t from_step) {
  constexpr int kSide = 16 / Size;
  shuffles::Line lines[kSide], zipped[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) lines[i] = shuffles::read<shuffles::Line>(from + i * from_step);
#pragma GCC unroll 4
  for (int round = 0; round < 4 - Size / 2; ++round) {
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      shuffles::zip<Size>(lines[i], lines[kSide / 2 + i], zipped + 2 * i);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) lines[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) shuffles::write(to + i * to_step, lines[i]);
}

// A picture's planes become pixels, in a loop that the compiler vectorizes.
template <int Size>
void interleave(Byte* __restrict pixels, const Byte* __restrict planes, int64_t pitch,
                int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    for (int c = 0; c < 3; ++c) {
      std::memcpy(pixels + (3 * i + c) * Size, planes + c * pitch + i * Size, Size);
    }
  }
}

template <int Size>
void transpose_items(const Block to, const Block from) {
  constexpr int kSide = 16 / Size;
  if (to.cols == 3 && to.row_step == 3 * Size) {
    return interleave<Size>(to.data, from.data, from.col_step, to.rows);
  }
  const auto target = [&](int64_t y, int64_t x) { return to.data + y * to.row_step + x * Size; };
  const auto source = [&](int64_t y, int64_t x) {
    return from.data + y * Size + x * from.col_step;
  };
  if (to.rows >= kSide && to.cols >= kSide) {
    // The last squares overlap those before them.
    for (int64_t row = 0; row < to.rows; row += kSide) {
      for (int64_t col = 0; col < to.cols; col += kSide) {
        const int64_t y = smaller(row, to.rows - kSide), x = smaller(col, to.cols - kSide);
        transpose_square<Size>(target(y, x), to.row_step, source(y, x), from.col_step);
      }
    }
  } else if (to.rows < to.cols) {
    for (int64_t y = 0; y < to.rows; ++y) {
      for (int64_t x = 0; x < to.cols; ++x) std::memmove(target(y, x), source(y, x), Size);
    }
  } else {
    for (int64_t x = 0; x < to.cols; ++x) {
      for (int64_t y = 0; y < to.rows; ++y) std::memmove(target(y, x), source(y, x), Size);
    }
  }
}

inline void transpose(const Block& to, const Block& from, int64_t item_size) {
  if (item_size == 1) return transpose_items<1>(to, from);
  return item_size == 2 ? transpose_items<2>(to, from) : transpose_items<4>(to, from);
}

template <class Map>
KNAPPER_INLINE void map_rows(const Block to, const Block from, const Map& map) {
  constexpr int64_t kWidth = sizeof(shuffles::Codes);
  const int64_t last = to.cols - kWidth;
  for (int64_t row = 0; row < to.rows; ++row) {
    const Byte* source = from.data + row * from.row_step;
    Byte* target = to.data + row * to.row_step;
    // The last vector overlaps the one before, so it is read before that is written.
    const auto end = shuffles::read<shuffles::Codes>(source + last);
    for (int64_t i = 0; i < last; i += kWidth) {
      shuffles::write(target + i, map(shuffles::read<shuffles::Codes>(source + i)));
    }
    shuffles::write(target + last, map(end));
  }
}

inline void map_bytes(const Block& to, const Block& from, const ByteMap& map) {
  if (to.cols < int64_t(sizeof(shuffles::Codes))) {
    for (int64_t row = 0; row < to.rows; ++row) {
      for (int64_t i = 0; i < to.cols; ++i) {
        to.data[row * to.row_step + i] = map.table[from.data[row * from.row_step + i]];
      }
    }
  } else if (map.only_shifts) {
    map_rows(to, from, [shift = map.shift](auto x) { return shuffles::shifted(x, shift); });
  } else {
    map_rows(to, from, shuffles::Lookup(map.table));
  }
}

}  // namespace knapper::KNAPPER_ISA
