// Vectors that go through each operation together. An activation is one long chain of dependent
// steps, and a core overlaps several only if their instructions alternate.
// Include after a simd.h.
#pragma once

namespace knapper::KNAPPER_ISA {

template <int Size>
struct Group;

template <int Size>
struct HalfOf {
  using Type = Group<Size / 2>;
};
template <>
struct HalfOf<2> {
  using Type = Floats;
};

template <int Size>
struct Group {
  using Half = typename HalfOf<Size>::Type;
  Half a, b;

  KNAPPER_INLINE Group(Floats x) : a(x), b(x) {}
  KNAPPER_INLINE Group(Half x, Half y) : a(x), b(y) {}

  static KNAPPER_INLINE Group from(const float* p) {
    if constexpr (Size == 2) {
      return {load(p), load(p + kLanes)};
    } else {
      return {Half::from(p), Half::from(p + Size / 2 * kLanes)};
    }
  }
  friend KNAPPER_INLINE void store(float* p, Group x) {
    store(p, x.a);
    store(p + Size / 2 * kLanes, x.b);
  }

  friend KNAPPER_INLINE Group operator+(Group x, Group y) { return {x.a + y.a, x.b + y.b}; }
  friend KNAPPER_INLINE Group operator-(Group x, Group y) { return {x.a - y.a, x.b - y.b}; }
  friend KNAPPER_INLINE Group operator*(Group x, Group y) { return {x.a * y.a, x.b * y.b}; }
  friend KNAPPER_INLINE Group operator/(Group x, Group y) { return {x.a / y.a, x.b / y.b}; }
  friend KNAPPER_INLINE Group operator-(Group x) { return {-x.a, -x.b}; }
  friend KNAPPER_INLINE Group abs(Group x) { return {abs(x.a), abs(x.b)}; }
  friend KNAPPER_INLINE Group min(Group x, Group y) { return {min(x.a, y.a), min(x.b, y.b)}; }
  friend KNAPPER_INLINE Group max(Group x, Group y) { return {max(x.a, y.a), max(x.b, y.b)}; }
  friend KNAPPER_INLINE Group fma(Group x, Group y, Group z) {
    return {fma(x.a, y.a, z.a), fma(x.b, y.b, z.b)};
  }
  friend KNAPPER_INLINE Group if_less(Group x, Group y, Group yes, Group no) {
    return {if_less(x.a, y.a, yes.a, no.a), if_less(x.b, y.b, yes.b, no.b)};
  }
};

// For a step that is written for one vector.
template <class Step>
KNAPPER_INLINE Floats each(Floats x, Step step) {
  return step(x);
}
template <int Size, class Step>
KNAPPER_INLINE Group<Size> each(Group<Size> x, Step step) {
  return {each(x.a, step), each(x.b, step)};
}

}  // namespace knapper::KNAPPER_ISA
