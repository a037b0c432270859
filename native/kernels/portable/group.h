// Four vectors that go through each operation together. An activation is one long chain of
// dependent steps, and a core overlaps several only if their instructions alternate.
// Include after a simd.h.
#pragma once

namespace knapper::KNAPPER_ISA {

struct Group {
  static constexpr int kSize = 4;
  Floats a, b, c, d;

  KNAPPER_INLINE Group(Floats x) : a(x), b(x), c(x), d(x) {}
  KNAPPER_INLINE Group(Floats w, Floats x, Floats y, Floats z) : a(w), b(x), c(y), d(z) {}
};

KNAPPER_INLINE Group operator+(Group x, Group y) {
  return {x.a + y.a, x.b + y.b, x.c + y.c, x.d + y.d};
}
KNAPPER_INLINE Group operator-(Group x, Group y) {
  return {x.a - y.a, x.b - y.b, x.c - y.c, x.d - y.d};
}
KNAPPER_INLINE Group operator*(Group x, Group y) {
  return {x.a * y.a, x.b * y.b, x.c * y.c, x.d * y.d};
}
KNAPPER_INLINE Group operator/(Group x, Group y) {
  return {x.a / y.a, x.b / y.b, x.c / y.c, x.d / y.d};
}
KNAPPER_INLINE Group operator-(Group x) { return {-x.a, -x.b, -x.c, -x.d}; }
KNAPPER_INLINE Group abs(Group x) { return {abs(x.a), abs(x.b), abs(x.c), abs(x.d)}; }
KNAPPER_INLINE Group min(Group x, Group y) {
  return {min(x.a, y.a), min(x.b, y.b), min(x.c, y.c), min(x.d, y.d)};
}
KNAPPER_INLINE Group max(Group x, Group y) {
  return {max(x.a, y.a), max(x.b, y.b), max(x.c, y.c), max(x.d, y.d)};
}
KNAPPER_INLINE Group fma(Group x, Group y, Group z) {
  return {fma(x.a, y.a, z.a), fma(x.b, y.b, z.b), fma(x.c, y.c, z.c), fma(x.d, y.d, z.d)};
}
KNAPPER_INLINE Group if_less(Group x, Group y, Group yes, Group no) {
  return {if_less(x.a, y.a, yes.a, no.a), if_less(x.b, y.b, yes.b, no.b),
          if_less(x.c, y.c, yes.c, no.c), if_less(x.d, y.d, yes.d, no.d)};
}

// For a step that is written for one vector.
template <class Step>
KNAPPER_INLINE Floats each(Floats x, Step step) {
  return step(x);
}
template <class Step>
KNAPPER_INLINE Group each(Group x, Step step) {
  return {step(x.a), step(x.b), step(x.c), step(x.d)};
}

}  // namespace knapper::KNAPPER_ISA
