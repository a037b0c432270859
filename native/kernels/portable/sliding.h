// Three rows of a depthwise layer's input, a column at a time. Include after a simd.h.
#pragma once

namespace knapper::KNAPPER_ISA {

class SlidingColumn {
 public:
  // `offset` is in bytes, within a pixel.
  KNAPPER_INLINE SlidingColumn(const DepthwiseTask& task, int64_t output_x, int64_t offset)
      : x_(output_x * task.stride - task.pad_left),
        width_(task.input_width),
        padding_(task.padding) {
    for (int y = 0; y < 3; ++y) {
      steps_[y] = task.rows[y] ? task.input_step : 0;
      rows_[y] = uintptr_t(task.rows[y] ? task.rows[y] + offset : padding_) + x_ * steps_[y];
    }
  }

  template <class Vector, class Read>
  KNAPPER_INLINE void next(Vector (&column)[3], Read read) {
    if (__builtin_expect(uint64_t(x_++) < width_, true)) {
      for (int y = 0; y < 3; ++y) column[y] = read(reinterpret_cast<const Byte*>(rows_[y]));
    } else {
      column[0] = column[1] = column[2] = read(padding_);
    }
    for (int y = 0; y < 3; ++y) rows_[y] += steps_[y];
  }

 private:
  uintptr_t rows_[3];  // not pointers, since they start outside their rows
  int64_t steps_[3], x_;
  uint64_t width_;
  const Byte* padding_;
};

}  // namespace knapper::KNAPPER_ISA
