// Softmax, norms and reductions on rows of floats. Include after a simd.h.
#pragma once

#include "kernels/portable/rows.h"
#include "kernels/row_kernels.h"

namespace knapper::KNAPPER_ISA {

// A sum runs in this many chains, which are then added from the first to the last, and the rest of
// the row after them.
constexpr int kChains = 16;
// Rows go side by side, since each is one long chain of dependent steps.
constexpr int kAbreast = kLanes > 1 ? 4 : 1;

struct Abreast {
  Abreast(const FloatRows& all, int64_t first)
      : count(int(smaller(kAbreast, all.count - first))), length(all.length) {
    for (int r = 0; r < kAbreast; ++r)
      rows[r] = all.values + (first + smaller(r, count - 1)) * length;
  }

  float* rows[kAbreast];  // the last stands in for those that are missing
  int count;
  int64_t length;
};

KNAPPER_INLINE float like(float, float x) { return x; }
template <class V>
KNAPPER_INLINE V like(V, float x) {
  return splat(x);
}

// Each row's sum of term(row, value), where a value is one float or a vector.
template <class Term>
KNAPPER_INLINE void add_up(const Abreast& some, float (&totals)[kAbreast], Term term) {
  constexpr int kVectors = kChains / kLanes;
  Floats chains[kAbreast][kVectors] = {};
  int64_t i = 0;
  for (; i + kChains <= some.length; i += kChains) {
#pragma GCC unroll 4
    for (int r = 0; r < kAbreast; ++r) {
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        chains[r][v] = chains[r][v] + term(r, load(some.rows[r] + i + v * kLanes));
      }
    }
  }
  float lanes[kAbreast][kChains];
#pragma GCC unroll 4
  for (int r = 0; r < kAbreast; ++r) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) store(lanes[r] + v * kLanes, chains[r][v]);
    totals[r] = 0;
  }
  for (int c = 0; i && c < kChains; ++c) {
    for (int r = 0; r < kAbreast; ++r) totals[r] += lanes[r][c];
  }
  for (; i < some.length; ++i) {
    for (int r = 0; r < kAbreast; ++r) totals[r] += term(r, some.rows[r][i]);
  }
}

KNAPPER_INLINE void add_up(const Abreast& some, float (&totals)[kAbreast]) {
  add_up(some, totals, [](int, auto x) { return x; });
}

// Each row's largest or smallest value. Only a NaN at its start counts.
template <bool Largest>
KNAPPER_INLINE void find_extremes(const Abreast& some, float (&found)[kAbreast]) {
  const auto better = [](float x, float best) {
    return (Largest ? x > best : x < best) ? x : best;
  };
  for (int r = 0; r < kAbreast; ++r) found[r] = some.rows[r][0];
  if (some.length < kLanes) {
    for (int64_t i = 1; i < some.length; ++i) {
      for (int r = 0; r < kAbreast; ++r) found[r] = better(some.rows[r][i], found[r]);
    }
    return;
  }
  Floats best[kAbreast];
  for (int r = 0; r < kAbreast; ++r) best[r] = splat(found[r]);
  for (int64_t i = 0; i < some.length; i += kLanes) {
#pragma GCC unroll 4
    for (int r = 0; r < kAbreast; ++r) {
      const Floats x = load(some.rows[r] + smaller(i, some.length - kLanes));
      best[r] = Largest ? max(x, best[r]) : min(x, best[r]);
    }
  }
  float lanes[kAbreast][kLanes];
  for (int r = 0; r < kAbreast; ++r) store(lanes[r], best[r]);
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int r = 0; r < kAbreast; ++r) found[r] = better(lanes[r][lane], found[r]);
  }
}

// Replaces each value of a row with change(value, read), where read(p) gives p's value beside it.
template <class Change>
KNAPPER_INLINE void update(float* row, int64_t length, Change change) {
  if (length < kLanes) {
    for (int64_t i = 0; i < length; ++i)
      row[i] = change(row[i], [=](const float* p) { return p[i]; });
    return;
  }
  const auto changed = [&](int64_t i) {
    return change(load(row + i), [=](const float* p) { return load(p + i); });
  };
  const Floats end = changed(length - kLanes);  // it overlaps the vector before it
#pragma GCC unroll 2
  for (int64_t i = 0; i < length - kLanes; i += kLanes) store(row + i, changed(i));
  store(row + length - kLanes, end);
}

inline void subtract_maxima(const FloatRows& all) {
  for (int64_t first = 0; first < all.count; first += kAbreast) {
    const Abreast some(all, first);
    float tops[kAbreast];
    find_extremes<true>(some, tops);
    for (int r = 0; r < some.count; ++r) {
      update(some.rows[r], some.length, [top = tops[r]](auto x, auto) { return x - like(x, top); });
    }
  }
}

inline void softmax(const FloatRows& all) {
  subtract_maxima(all);
  activate({Function::exp, 0, 0}, all.values, all.count * all.length);
  for (int64_t first = 0; first < all.count; first += kAbreast) {
    const Abreast some(all, first);
    float totals[kAbreast];
    add_up(some, totals);
    for (int r = 0; r < some.count; ++r) {
      update(some.rows[r], some.length,
             [factor = 1 / totals[r]](auto x, auto) { return x * like(x, factor); });
    }
  }
}

template <class Reduce>
KNAPPER_INLINE void reduce_rows(const FloatRows all, Reduce reduce) {
  for (int64_t first = 0; first < all.count; first += kAbreast) {
    const Abreast some(all, first);
    float results[kAbreast];
    reduce(some, results);
    for (int r = 0; r < some.count; ++r) all.values[first + r] = results[r];
  }
}

inline void sums(const FloatRows& all) {
  reduce_rows(all, [](const Abreast& some, auto& results) { add_up(some, results); });
}

inline void sums_of_squares(const FloatRows& all) {
  reduce_rows(all, [](const Abreast& some, auto& results) {
    add_up(some, results, [](int, auto x) { return x * x; });
  });
}

inline void maxima(const FloatRows& all) {
  reduce_rows(all, [](const Abreast& some, auto& results) { find_extremes<true>(some, results); });
}

inline void minima(const FloatRows& all) {
  reduce_rows(all, [](const Abreast& some, auto& results) { find_extremes<false>(some, results); });
}

inline void log_softmax(const FloatRows& all, float* spare) {
  subtract_maxima(all);
  std::memcpy(spare, all.values, all.count * all.length * sizeof(float));
  activate({Function::exp, 0, 0}, spare, all.count * all.length);
  sums({spare, all.count, all.length});
  activate({Function::log, 0, 0}, spare, all.count);
  for (int64_t row = 0; row < all.count; ++row) {
    update(all.values + row * all.length, all.length,
           [shift = spare[row]](auto x, auto) { return x - like(x, shift); });
  }
}

inline void norm(const FloatRows& all, const NormTask& task) {
  for (int64_t first = 0; first < all.count; first += kAbreast) {
    const Abreast some(all, first);
    const float length = float(some.length);
    float means[kAbreast] = {}, squares[kAbreast];
    if (task.centre) add_up(some, means);
    for (float& mean : means) mean /= length;
    add_up(some, squares, [&](int r, auto x) {
      const auto centred = x - like(x, means[r]);
      return centred * centred;
    });
    for (int r = 0; r < some.count; ++r) {
      const float mean = means[r], factor = 1 / sqrtf(squares[r] / length + task.epsilon);
      const float* scales = task.scales + (first + r) * task.scale_pitch;
      const float* biases = task.biases + (first + r) * task.bias_pitch;
      update(some.rows[r], some.length, [=](auto x, auto read) {
        return (x - like(x, mean)) * like(x, factor) * read(scales) + read(biases);
      });
    }
  }
}

}  // namespace knapper::KNAPPER_ISA
