#include "runtime/matrix/matrix.h"

#include <algorithm>

#include "runtime/elementwise.h"

namespace knapper {

Dims Matrix::dims() const {
  switch (layout) {
    case Layout::lines:
      return {lines, length};
    case Layout::across:
      return {length, lines};
    case Layout::planes:
      return {length / run, lines, run};
    default:
      return {lines / block, length / run, block, run};
  }
}

int64_t Matrix::item_size() const {
  if (number == Number::i8 || number == Number::i4) return 1;
  return number == Number::f32 || number == Number::i32 ? 4 : 2;
}

int64_t Matrix::size() const {
  return lines * length * item_size() / (number == Number::i4 ? 2 : 1);
}

template <class Body>
void Matrix::for_stretches(int64_t line, Body body) const {
  if (layout == Layout::lines) return body(0, line * length, length, 1);
  if (layout == Layout::across) return body(0, line, length, lines);
  for (int64_t at = 0; at < length; at += run) {
    if (layout == Layout::planes) {
      body(at, at * lines + line * run, run, 1);
      continue;
    }
    const int64_t start = at / segment * segment, extent = std::min(segment, length - start);
    const int64_t first_line = line / block * block;
    body(at, start * lines + first_line * extent + (at - start) * block + line % block * run, run,
         1);
  }
}

void Matrix::read(const Byte* matrix, int64_t line, Byte* values) const {
  const int64_t size = item_size();
  for_stretches(line, [&](int64_t at, int64_t index, int64_t count, int64_t step) {
    if (number != Number::i4) {
      return copy_block({values + at * size, 1, count, 0, size},
                        {const_cast<Byte*>(matrix) + index * size, 1, count, 0, step * size}, size);
    }
    for (int64_t i = 0; i < count; ++i, index += step) {
      values[at + i] = Byte(((matrix[index / 2] >> index % 2 * 4 & 15) ^ 8) - 8);
    }
  });
}

void Matrix::write(Byte* matrix, int64_t line, const Byte* values) const {
  const int64_t size = item_size();
  for_stretches(line, [&](int64_t at, int64_t index, int64_t count, int64_t step) {
    if (number != Number::i4) {
      return copy_block({matrix + index * size, 1, count, 0, step * size},
                        {const_cast<Byte*>(values) + at * size, 1, count, 0, size}, size);
    }
    for (int64_t i = 0; i < count; ++i, index += step) {
      const int shift = index % 2 * 4;
      matrix[index / 2] =
          Byte((matrix[index / 2] & ~(15 << shift)) | (values[at + i] & 15) << shift);
    }
  });
}

}  // namespace knapper
