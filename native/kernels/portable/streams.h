// The common elementwise layers in one pass, from stored values to stored values.
// Include after a simd.h.
#pragma once

#include "kernels/portable/rows.h"
#include "kernels/row_kernels.h"

namespace knapper::KNAPPER_ISA {

// A block's real values, a row at a time. With `MayRepeat`, a row may be one value.
template <Type T, bool MayRepeat = false>
class RowSource {
 public:
  RowSource(const Stream& stream, int index)
      : block_(stream.blocks[index]), read_(stream.codings[index]) {}

  KNAPPER_INLINE void seek(int64_t row) {
    row_ = block_.data + row * block_.row_step;
    if (repeats()) value_ = read_.everywhere(row_);
  }

  KNAPPER_INLINE Floats operator()(int64_t column, int64_t count) const {
    return repeats() ? value_ : read_(row_ + column * kItemSize<T>, count);
  }

 private:
  KNAPPER_INLINE bool repeats() const { return MayRepeat && block_.col_step == 0; }

  const Block block_;
  const Reader<T> read_;
  const Byte* row_ = nullptr;
  Floats value_ = splat(0.0f);
};

// Stores function(the sources' values).
template <Type T, class Function, class... Sources>
KNAPPER_INLINE void write_rows(const Block to, const Writer<T>& writer, Function function,
                               Sources&... sources) {
  for (int64_t y = 0; y < to.rows; ++y) {
    (sources.seek(y), ...);
    write_row(writer, to.data + y * to.row_step, to.cols,
              [&](int64_t i, int64_t n) { return function(sources(i, n)...); });
  }
}

template <Type To, Type From>
KNAPPER_FLATTEN void convert_rows(const Stream& stream) {
  RowSource<From> source(stream, 1);
  write_rows(stream.blocks[0], Writer<To>(stream.codings[0]), [](Floats x) { return x; }, source);
}

template <Type To>
void convert_to(const Stream& stream) {
  const Type from = stream.codings[1].type;
  if (from == Type::i8) return convert_rows<To, Type::i8>(stream);
  if (from == Type::f16) return convert_rows<To, Type::f16>(stream);
  convert_rows<To, Type::f32>(stream);
}

inline void convert(const Stream& stream) {
  const Type to = stream.codings[0].type;
  if (to == Type::i8) return convert_to<Type::i8>(stream);
  return to == Type::f16 ? convert_to<Type::f16>(stream) : convert_to<Type::f32>(stream);
}

template <Type To, Type From>
KNAPPER_FLATTEN void normalize_rows(const Stream& stream) {
  RowSource<From> source(stream, 1);
  RowSource<Type::f32, true> means(stream, 2), deviations(stream, 3);
  const auto function = [](Floats x, Floats mean, Floats std) { return (x - mean) / std; };
  write_rows(stream.blocks[0], Writer<To>(stream.codings[0]), function, source, means, deviations);
}

template <Type To>
void normalize_to(const Stream& stream) {
  if (stream.codings[1].type == Type::u8) return normalize_rows<To, Type::u8>(stream);
  normalize_rows<To, Type::f32>(stream);
}

inline void normalize(const Stream& stream) {
  if (stream.codings[0].type == Type::i8) return normalize_to<Type::i8>(stream);
  normalize_to<Type::f16>(stream);
}

template <Type T, class Finish>
KNAPPER_INLINE void combine_rows(const Stream& stream, Operator op, const Writer<T>& writer,
                                 Finish finish) {
  RowSource<T> source(stream, 1);
  RowSource<T, true> operand(stream, 2);
  const auto apply = [&](auto function) {
    const auto finished = [&](Floats a, Floats b) { return finish(function(a, b)); };
    write_rows(stream.blocks[0], writer, finished, source, operand);
  };
  if (op == Operator::add) return apply([](Floats a, Floats b) { return a + b; });
  if (op == Operator::sub) return apply([](Floats a, Floats b) { return a - b; });
  apply([](Floats a, Floats b) { return a * b; });
}

KNAPPER_FLATTEN inline void combine_i8(const Stream& stream, Operator op, int32_t low,
                                       int32_t high) {
  combine_rows(stream, op, Writer<Type::i8>(stream.codings[0], low, high),
               [](Floats x) { return x; });
}

KNAPPER_FLATTEN inline void combine_f16(const Stream& stream, Operator op, float low, float high) {
  combine_rows(stream, op, Writer<Type::f16>(stream.codings[0]),
               [=](Floats x) { return clip(x, low, high); });
}

inline void blend(const BlendTask& given, const float* from, float* to) {
  const BlendTask task = given;  // a copy that stores can't alias
  for (int64_t result = 0; result < task.count; ++result, to += task.length) {
    const int64_t* sources = task.sources + result * task.taps;
    const float* weights = task.weights + result * task.taps;
    const auto sum_at = [&](int64_t i, auto sum, auto read) {
      for (int64_t tap = 0; tap < task.taps; ++tap) {
        if (weights[tap] == 0) continue;  // an infinity under it would give NaN
        sum = sum + read(from + sources[tap] * task.source_pitch + i) * splat(weights[tap]);
      }
      store(to + i, sum);
    };
    int64_t i = 0;
    for (; i + 4 * kLanes <= task.length; i += 4 * kLanes) {
      sum_at(i, Group<4>(splat(0.0f)), [](const float* p) { return Group<4>::from(p); });
    }
    for (; i < task.length; i += kLanes) {
      sum_at(i, splat(0.0f), [](const float* p) { return load(p); });
    }
  }
}

}  // namespace knapper::KNAPPER_ISA
