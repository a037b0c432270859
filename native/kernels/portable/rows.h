// Row kernels: stored values to float32, arithmetic on those, and back. Include after a simd.h.
#pragma once

#include "kernels/portable/functions.h"
#include "kernels/portable/stored.h"

namespace knapper::KNAPPER_ISA {

constexpr int64_t kGatherCount = 256;

inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Calls body(index, count) for each vector of a run; only the last has a count that varies.
template <class Body>
KNAPPER_INLINE void for_vectors(int64_t length, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) body(i, kLanes);
  if (i < length) body(i, length - i);
}

KNAPPER_FLATTEN inline void widen(const Block& source, const Coding& coding, float* values) {
  with_coder<Reader>(coding, [source, values](auto read, int size) {
    const auto run = [&](const Byte* from, float* to, int64_t length) {
      if (length < kLanes) return store(to, read(from, length));
      write_row(Writer<Type::f32>({Type::f32, 1, 0}), reinterpret_cast<Byte*>(to), length,
                [&](int64_t i, int64_t n) { return read(from + i * size, n); });
    };
    for (int64_t row = 0; row < source.rows; ++row) {
      const Byte* from = source.data + row * source.row_step;
      float* to = values + row * source.cols;
      if (source.col_step == size) {
        run(from, to, source.cols);
      } else if (source.col_step == 0) {
        const Floats value = read.everywhere(from);
        for (int64_t i = 0; i < source.cols; i += kLanes) store(to + i, value);
      } else {
        Byte dense[kGatherCount * 4];
        for (int64_t start = 0; start < source.cols; start += kGatherCount) {
          const int64_t length = smaller(kGatherCount, source.cols - start);
          for (int64_t i = 0; i < length; ++i) {
            std::memcpy(dense + i * size, from + (start + i) * source.col_step, size);
          }
          run(dense, to + start, length);
        }
      }
    }
  });
}

KNAPPER_FLATTEN inline void narrow(const float* values, const Coding& coding,
                                   const Block& destination) {
  with_coder<Writer>(coding, [values, destination](auto writer, int size) {
    const auto run = [&](const float* from, Byte* to, int64_t length) {
      write_row(writer, to, length, [=](int64_t i, int64_t) { return load(from + i); });
    };
    const int64_t cols = destination.cols, step = destination.col_step;
    for (int64_t row = 0; row < destination.rows; ++row) {
      const float* from = values + row * cols;
      Byte* to = destination.data + row * destination.row_step;
      if (step == size) {
        run(from, to, cols);
        continue;
      }
      Byte dense[kGatherCount * 4];
      for (int64_t start = 0; start < cols; start += kGatherCount) {
        const int64_t length = smaller(kGatherCount, cols - start);
        run(from + start, dense, length);
#pragma GCC unroll 8
        for (int64_t i = 0; i < length; ++i) {
          std::memcpy(to + (start + i) * step, dense + i * size, size);
        }
      }
    }
  });
}

inline void activate(const Activation& activation, float* values, int64_t count) {
  with_activation(activation, [=](auto function) {
    float* p = values;
    // As many as the registers hold.
    constexpr int kSize = kMaxVectors == 4 ? 8 : 4;
    for (; kLanes > 1 && values + count - p >= kSize * kLanes; p += kSize * kLanes) {
      store(p, function(Group<kSize>::from(p)));
    }
    for (; kLanes > 1 && values + count - p >= 2 * kLanes; p += 2 * kLanes) {
      store(p, function(Group<2>::from(p)));
    }
    for (; p < values + count; p += kLanes) store(p, function(load(p)));
  });
}

inline void combine(Operator op, float* values, const float* operands, int64_t count) {
  const auto apply = [=](auto function) {
    for (int64_t i = 0; i < count; i += kLanes) {
      store(values + i, function(load(values + i), load(operands + i)));
    }
  };
  switch (op) {
    case Operator::add:
      return apply([](Floats a, Floats b) { return a + b; });
    case Operator::sub:
      return apply([](Floats a, Floats b) { return a - b; });
    case Operator::mul:
      return apply([](Floats a, Floats b) { return a * b; });
    case Operator::div:
      return apply([](Floats a, Floats b) { return a / b; });
    case Operator::max:
      return apply([](Floats a, Floats b) { return max(a, b); });
    case Operator::min:
      return apply([](Floats a, Floats b) { return min(a, b); });
    case Operator::prelu:
      return apply([](Floats a, Floats b) { return if_less(a, splat(0.0f), a * b, a); });
  }
}

template <int N>
KNAPPER_INLINE void max_codes(const Block& pixels, int64_t channel, Byte* output, int64_t count) {
  Bytes best[N];
  for (Bytes& each : best) each = lowest_bytes();
  for (int64_t y = 0; y < pixels.rows; ++y) {
    const Byte* pixel = pixels.data + y * pixels.row_step + channel;
    for (int64_t x = 0; x < pixels.cols; ++x, pixel += pixels.col_step) {
      for (int v = 0; v < N; ++v) best[v] = max_bytes(best[v], pixel + v * kByteLanes);
    }
  }
  for (int v = 0; v < N; ++v) {
    store_bytes(output + channel + v * kByteLanes, best[v], count - v * kByteLanes);
  }
}

inline void max_window_i8(const Window& window, Byte* output) {
  const Block pixels = window.pixels;
  const int64_t channels = window.channels;
  int64_t c = 0;
  for (; c + 2 * kByteLanes <= channels; c += 2 * kByteLanes) {
    max_codes<2>(pixels, c, output, 2 * kByteLanes);
  }
  for (; c < channels; c += kByteLanes) max_codes<1>(pixels, c, output, channels - c);
}

// Joins the read(pixel) of a window. A sum per line loses less on a large map.
template <class V, class Read, class Join>
KNAPPER_INLINE V join_pixels(const Block& pixels, V total, Read read, Join join) {
  for (int64_t y = 0; y < pixels.rows; ++y) {
    const Byte* row = pixels.data + y * pixels.row_step;
    V line = read(row);
    for (int64_t x = 1; x < pixels.cols; ++x) line = join(line, read(row + x * pixels.col_step));
    total = join(total, line);
  }
  return total;
}

KNAPPER_FLATTEN inline void reduce_window(const Window& window, const Coding& coding, Operator op,
                                          float* values) {
  const Block pixels = window.pixels;
  const int64_t channels = window.channels;
  with_coder<Reader>(coding, [&](auto read, int size) {
    const auto reduce = [&](Floats start, auto join) {
      int64_t c = 0;
      const auto one = [&](const Byte* pixel, int v = 0) {
        return read(pixel + (c + v * kLanes) * size, kLanes);
      };
      const auto four = [&](const Byte* p) {
        return Group<4>({one(p, 0), one(p, 1)}, {one(p, 2), one(p, 3)});
      };
      for (; c + 4 * kLanes <= channels; c += 4 * kLanes) {
        store(values + c, join_pixels(pixels, Group<4>(start), four, join));
      }
      for (; c < channels; c += kLanes) store(values + c, join_pixels(pixels, start, one, join));
    };
    if (op == Operator::add) return reduce(splat(0.0f), [](auto a, auto b) { return a + b; });
    reduce(splat(-INFINITY), [](auto a, auto b) { return max(a, b); });
  });
}

inline void stage_f16(const Block& source, Byte* dense) {
  for (int64_t row = 0; row < source.rows; ++row) {
    const Byte* from = source.data + row * source.row_step;
    Byte* to = dense + row * source.cols * 4;
    for_vectors(source.cols,
                [&](int64_t i, int64_t n) { store_f32(to + i * 4, load_f16(from + i * 2), n); });
  }
}

}  // namespace knapper::KNAPPER_ISA
