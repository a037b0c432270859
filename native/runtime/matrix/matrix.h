// A matrix of a free-standing product, as it lies in the caller's memory.
#pragma once

#include "runtime/records.h"

namespace knapper {

// Numbered as rknn_tensor_type.
enum class Number { f32 = 0, f16 = 1, i8 = 2, i16 = 4, i32 = 6, i4 = 10, bf16 = 11 };

// A line is a row of A or C, or a column of B. Two int4 share a byte, the first in its low half.
struct Matrix {
  enum class Layout {
    lines,   // [lines, length]
    across,  // [length, lines]
    planes,  // [length / run, lines, run]
    blocks,  // [lines / block, length / run, block, run], for each segment of the length in turn
  };

  Number number;
  Layout layout;
  int64_t lines, length;
  int64_t run = 1, block = 1, segment = 1;

  Dims dims() const;
  int64_t size() const;
  // Bytes per value of a line that has been read: an int4 becomes an int8.
  int64_t item_size() const;
  void read(const Byte* matrix, int64_t line, Byte* values) const;
  void write(Byte* matrix, int64_t line, const Byte* values) const;

 private:
  // Calls body(place in the line, index in memory, count, step in memory) for each stretch.
  template <class Body>
  void for_stretches(int64_t line, Body body) const;
};

}  // namespace knapper
