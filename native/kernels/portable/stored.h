// Between stored values and real ones. Include after a simd.h.
#pragma once

// For a kernel made of small lambdas, all of which must end up in its loop.
#ifdef __GNUC__
#define KNAPPER_FLATTEN __attribute__((flatten))
#else
#define KNAPPER_FLATTEN
#endif

namespace knapper::KNAPPER_ISA {

template <Type T>
constexpr int kItemSize = T == Type::f32                     ? 4
                          : T == Type::f16 || T == Type::i16 ? 2
                                                             : 1;

template <Type T>
class Reader {
 public:
  explicit Reader(const Coding& coding)
      : scale_(splat(coding.scale)), zero_(splat(coding.zero_point)) {}

  KNAPPER_INLINE Floats operator()(const Byte* p, int64_t count) const {
    if constexpr (T == Type::f32) return load_f32(p, count);
    if constexpr (T == Type::f16) return load_f16(p, count);
    if constexpr (T == Type::i8) return real(load_i8(p, count));
    if constexpr (T == Type::u8) return real(load_u8(p, count));
    if constexpr (T == Type::i16) return real(load_i16(p, count));
  }

  // One value in every lane.
  KNAPPER_INLINE Floats everywhere(const Byte* p) const {
    Byte item[kItemSize<T>], copies[kLanes][sizeof item];
    std::memcpy(item, p, sizeof item);
    for (auto& copy : copies) std::memcpy(copy, item, sizeof item);
    return (*this)(reinterpret_cast<const Byte*>(copies), kLanes);
  }

 private:
  KNAPPER_INLINE Floats real(Ints codes) const { return to_floats(sub(codes, zero_)) * scale_; }

  Floats scale_;
  Ints zero_;
};

// As CodeWriter, for int16.
KNAPPER_INLINE void store_words(Byte* p, Floats steps, int32_t zero_point, int64_t count) {
  const Floats low = splat(float(-32768 - zero_point)), high = splat(float(32767 - zero_point));
  store_i16(p, add(round_to_ints(max(min(steps, high), low)), splat(zero_point)), count);
}

template <Type T>
class Writer {
 public:
  // 8-bit codes stop at `low` and `high`.
  explicit Writer(const Coding& coding, int32_t low = -128, int32_t high = 127)
      : codes_(coding.zero_point - (T == Type::u8 ? 128 : 0), low, high),
        inverse_(splat(1 / coding.scale)),
        zero_point_(coding.zero_point) {}

  // `count` reaches into the last vector.
  template <int N>
  KNAPPER_INLINE void store(Byte* p, const Floats (&values)[N], int64_t count) const {
    if constexpr (kItemSize<T> == 1) {
      Floats steps[N];
      for (int v = 0; v < N; ++v) steps[v] = values[v] * inverse_;
      codes_.store(p, steps, count);
      for (int64_t i = 0; T == Type::u8 && i < count; ++i) p[i] ^= 0x80;
    } else {
      for (int v = 0; v < N; ++v, p += kLanes * kItemSize<T>, count -= kLanes) {
        if constexpr (T == Type::f32) store_f32(p, values[v], count);
        if constexpr (T == Type::f16) store_f16(p, values[v], count);
        if constexpr (T == Type::i16) store_words(p, values[v] * inverse_, zero_point_, count);
      }
    }
  }

 private:
  CodeWriter codes_;
  Floats inverse_;
  int32_t zero_point_;
};

// Stores real(column, count) along a row, and touches nothing past its end on either side.
template <Type T, class Real>
KNAPPER_INLINE void write_row(const Writer<T>& writer, Byte* to, int64_t length, Real real) {
  if (length < kLanes) return writer.template store<1>(to, {real(0, length)}, length);
  // A ragged end overlaps the vector before it, so it is read before that is written.
  const bool ragged = length % kLanes;
  const Floats end = ragged ? real(length - kLanes, kLanes) : splat(0.0f);
  int64_t i = 0;
  for (; i + kMaxVectors * kLanes <= length; i += kMaxVectors * kLanes) {
    Floats group[kMaxVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kMaxVectors; ++v) group[v] = real(i + v * kLanes, kLanes);
    writer.store(to + i * kItemSize<T>, group, kMaxVectors * kLanes);
  }
  for (; i + kLanes <= length; i += kLanes) {
    writer.template store<1>(to + i * kItemSize<T>, {real(i, kLanes)}, kLanes);
  }
  if (ragged) writer.template store<1>(to + (length - kLanes) * kItemSize<T>, {end}, kLanes);
}

// Calls body(Reader or Writer, element size).
template <template <Type> class Coder, class Body>
KNAPPER_INLINE void with_coder(const Coding& coding, Body body) {
  switch (coding.type) {
    case Type::f32:
      return body(Coder<Type::f32>(coding), 4);
    case Type::f16:
      return body(Coder<Type::f16>(coding), 2);
    case Type::i8:
      return body(Coder<Type::i8>(coding), 1);
    case Type::u8:
      return body(Coder<Type::u8>(coding), 1);
    case Type::i16:
      return body(Coder<Type::i16>(coding), 2);
  }
}

}  // namespace knapper::KNAPPER_ISA
