// Activation functions, written once for every instruction set. They use only operations that
// IEEE 754 rounds exactly, so all sets give the same bits. A V is Floats or a Group. Include after
// a simd.h.
#pragma once

#include <cmath>

#include "kernels/portable/group.h"

namespace knapper::KNAPPER_ISA {

constexpr float kLn2 = 0.69314718f;

template <class V>
KNAPPER_INLINE V clip(V x, float low, float high) {
  return min(splat(high), max(splat(low), x));  // in this order, NaN passes through
}

// e^(Sign x) = 2^n * e^r with |r| <= ln(2) / 2. The series leaves a relative error under 4e-6.
// Gives join(e^r, 2^n).
template <int Sign, class V, class Join>
KNAPPER_INLINE V exp_in_parts(V x, Join join) {
  x = Sign > 0 ? clip(x, -87.0f, 88.0f) : clip(x, -88.0f, 87.0f);
  const V shift = splat(0x1.8p23f + 127);  // leaves n + 127 in the low bits of the sum
  const V biased = fma(x, splat(Sign / kLn2), shift);
  const V r = fma(biased - shift, splat(-Sign * kLn2), x);
  V series = fma(splat(Sign / 120.0f), r, splat(1 / 24.0f));
  series = fma(series, r, splat(Sign / 6.0f));
  series = fma(series, r, splat(0.5f));
  series = fma(series, r, splat(float(Sign)));
  series = fma(series, r, splat(1.0f));
  return join(series, each(biased, [](Floats n) { return from_bits(to_exponent(bits_of(n))); }));
}

template <class V>
KNAPPER_INLINE V exp(V x) {
  return exp_in_parts<1>(x, [](V series, V power) { return series * power; });
}

// x = 2^n * m with m near 1, and ln(m) = 2 artanh((m - 1) / (m + 1)).
KNAPPER_INLINE Floats log(Floats x) {
  const Ints n = from_exponent(sub(bits_of(x), bits_of(splat(0.70710678f))));
  const Floats m = from_bits(sub(bits_of(x), to_exponent(n)));
  const Floats s = (m - splat(1.0f)) / (m + splat(1.0f)), s2 = s * s;
  Floats series = fma(splat(2 / 7.0f), s2, splat(2 / 5.0f));
  series = fma(fma(series, s2, splat(2 / 3.0f)), s2, splat(2.0f));
  Floats y = fma(to_floats(n), splat(kLn2), series * s);
  y = if_less(x, splat(0x1p-126f), splat(-INFINITY), y);
  y = if_less(x, splat(0.0f), splat(NAN), y);
  return if_less(x, splat(INFINITY), y, x);
}

template <class V>
KNAPPER_INLINE V times_sigmoid(V factor, V x) {
  return factor /
         exp_in_parts<-1>(x, [](V series, V power) { return fma(series, power, splat(1.0f)); });
}

template <class V>
KNAPPER_INLINE V tanh(V x) {
  const V x2 = x * x;  // near zero the difference below would cancel
  const V series = x * fma(fma(splat(2 / 15.0f), x2, splat(-1 / 3.0f)), x2, splat(1.0f));
  return if_less(x2, splat(0.01f), series, times_sigmoid<V>(splat(2.0f), x + x) - splat(1.0f));
}

// 1 - erf(|x|), by Abramowitz and Stegun 7.1.26.
template <class V>
KNAPPER_INLINE V erf_tail(V x) {
  const V t = splat(1.0f) / fma(abs(x), splat(0.3275911f), splat(1.0f));
  V series = fma(splat(1.061405429f), t, splat(-1.453152027f));
  series = fma(series, t, splat(1.421413741f));
  series = fma(series, t, splat(-0.284496736f));
  series = fma(series, t, splat(0.254829592f));
  return series * t * exp(-(x * x));
}

KNAPPER_INLINE Floats pow(Floats x, float exponent) {
  const float size = exponent < 0 ? -exponent : exponent;
  Floats y = splat(1.0f);
  if (size == 0.5f) {
    y = sqrt(x);
  } else if (size <= 64 && size == float(int(size))) {
    for (int i = 0; i < int(size); ++i) y = y * x;
  } else {
    y = exp(splat(size) * log(x));
  }
  return exponent < 0 ? splat(1.0f) / y : y;
}

// Calls `body` with the activation as a callable, so that its loop is compiled for each one.
template <class Body>
KNAPPER_INLINE void with_activation(const Activation& activation, Body body) {
  const float alpha = activation.alpha, beta = activation.beta;
  switch (activation.function) {
    case Function::none:
      return body([](auto x) { return x; });
    case Function::clip:
      return body([=](auto x) { return clip(x, alpha, beta); });
    case Function::leaky_relu:
      return body([=](auto x) { return if_less(x, splat(0.0f), x * splat(alpha), x); });
    case Function::sigmoid:
      return body([](auto x) { return times_sigmoid<decltype(x)>(splat(1.0f), x); });
    case Function::tanh:
      return body([](auto x) { return tanh(x); });
    case Function::silu:
      return body([](auto x) { return times_sigmoid(x, x); });
    case Function::hard_sigmoid:
      return body([=](auto x) { return clip(fma(x, splat(alpha), splat(beta)), 0, 1); });
    case Function::hard_swish:
      return body([](auto x) { return x * clip(fma(x, splat(1 / 6.0f), splat(0.5f)), 0, 1); });
    case Function::gelu:
      return body([](auto x) {
        const auto tail = splat(0.5f) * erf_tail(x * splat(0.70710678f));
        return x * if_less(x, splat(0.0f), tail, splat(1.0f) - tail);
      });
    case Function::gelu_tanh:
      return body([](auto x) {
        return times_sigmoid(x, x * fma(x * x, splat(0.07135482f), splat(1.59576912f)));
      });
    case Function::mish:
      return body([](auto x) {
        const auto e = exp(min(splat(20.0f), x)), n = e * (e + splat(2.0f));
        return x * (n / (n + splat(2.0f)));
      });
    case Function::softplus:
      return body([](auto x) {
        return max(splat(0.0f), x) +
               each(splat(1.0f) + exp(-abs(x)), [](Floats y) { return log(y); });
      });
    case Function::elu:
      return body([=](auto x) {
        return if_less(x, splat(0.0f), splat(alpha) * (exp(x) - splat(1.0f)), x);
      });
    case Function::exp:
      return body([](auto x) { return exp(x); });
    case Function::log:
      return body([](auto x) { return each(x, [](Floats y) { return log(y); }); });
    case Function::sqrt:
      return body([](auto x) { return each(x, [](Floats y) { return sqrt(y); }); });
    case Function::abs:
      return body([](auto x) { return abs(x); });
    case Function::erf:
      return body([](auto x) {
        const auto y = splat(1.0f) - erf_tail(x);
        return if_less(x, splat(0.0f), -y, y);
      });
    case Function::pow:
      return body([=](auto x) { return each(x, [=](Floats y) { return pow(y, alpha); }); });
  }
}

}  // namespace knapper::KNAPPER_ISA
