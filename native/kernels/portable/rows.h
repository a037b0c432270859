// Row kernels: stored values to float32, arithmetic on those, and back. Include after a simd.h.
#pragma once

#include "kernels/portable/functions.h"

namespace knapper::KNAPPER_ISA {

constexpr int64_t kGatherCount = 256;

inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Calls body(reader, element size), where reader(address, count) gives real values.
template <class Body>
KNAPPER_INLINE void with_reader(const Coding& coding, Body body) {
  const Floats scale = splat(coding.scale);
  const Ints zero = splat(coding.zero_point);
  switch (coding.type) {
    case Type::f32:
      return body([](const Byte* p, int64_t n) { return load_f32(p, n); }, 4);
    case Type::f16:
      return body([](const Byte* p, int64_t n) { return load_f16(p, n); }, 2);
    case Type::i8:
      return body(
          [=](const Byte* p, int64_t n) { return to_floats(sub(load_i8(p, n), zero)) * scale; }, 1);
    case Type::u8:
      return body(
          [=](const Byte* p, int64_t n) { return to_floats(sub(load_u8(p, n), zero)) * scale; }, 1);
    case Type::i16:
      return body(
          [=](const Byte* p, int64_t n) { return to_floats(sub(load_i16(p, n), zero)) * scale; },
          2);
  }
}

// As CodeWriter, for int16.
KNAPPER_INLINE void store_words(Byte* p, Floats steps, int32_t zero_point, int64_t count) {
  const Floats low = splat(float(-32768 - zero_point)), high = splat(float(32767 - zero_point));
  store_i16(p, add(round_to_ints(max(min(steps, high), low)), splat(zero_point)), count);
}

// Calls body(writer, element size), where writer(address, real values, count) stores them.
template <class Body>
KNAPPER_INLINE void with_writer(const Coding& coding, Body body) {
  if (coding.type == Type::f32) {
    body([](Byte* p, Floats x, int64_t n) { store_f32(p, x, n); }, 4);
  } else if (coding.type == Type::f16) {
    body([](Byte* p, Floats x, int64_t n) { store_f16(p, x, n); }, 2);
  } else if (coding.type == Type::i16) {
    const Floats inverse = splat(1 / coding.scale);
    body([&](Byte* p, Floats x, int64_t n) { store_words(p, x * inverse, coding.zero_point, n); },
         2);
  } else if (coding.type == Type::u8) {
    const CodeWriter writer(coding.zero_point - 128, -128, 127);
    const Floats inverse = splat(1 / coding.scale);
    body(
        [&](Byte* p, Floats x, int64_t n) {
          Byte codes[kLanes];
          writer.store<1>(codes, {x * inverse}, kLanes);
          for (int64_t i = 0; i < n; ++i) p[i] = codes[i] ^ 0x80;
        },
        1);
  } else {
    const CodeWriter writer(coding.zero_point, -128, 127);
    const Floats inverse = splat(1 / coding.scale);
    body([&](Byte* p, Floats x, int64_t n) { writer.store<1>(p, {x * inverse}, n); }, 1);
  }
}

// Calls body(index, count) for each vector of a run; only the last has a count that varies.
template <class Body>
KNAPPER_INLINE void for_vectors(int64_t length, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) body(i, kLanes);
  if (i < length) body(i, length - i);
}

inline void widen(const Block& source, const Coding& coding, float* values) {
  with_reader(coding, [source, values](auto read, int size) {
    const auto run = [&](const Byte* from, float* to, int64_t length) {
      for_vectors(length, [&](int64_t i, int64_t n) { store(to + i, read(from + i * size, n)); });
    };
    for (int64_t row = 0; row < source.rows; ++row) {
      const Byte* from = source.data + row * source.row_step;
      float* to = values + row * source.cols;
      if (source.col_step == size) {
        run(from, to, source.cols);
      } else if (source.col_step == 0) {
        float value[kLanes];
        store(value, read(from, 1));
        for (int64_t i = 0; i < source.cols; i += kLanes) store(to + i, splat(value[0]));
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

// A picture's planes become pixels, in a loop that the compiler vectorizes.
template <class Item>
void interleave(const Byte (&planes)[3][kGatherCount * 2], int64_t length, Byte* __restrict to) {
  for (int64_t i = 0; i < length; ++i) {
    for (int c = 0; c < 3; ++c) {
      std::memcpy(to + (3 * i + c) * sizeof(Item), planes[c] + i * sizeof(Item), sizeof(Item));
    }
  }
}

inline void narrow(const float* values, const Coding& coding, const Block& destination) {
  with_writer(coding, [values, destination](auto write, int size) {
    const auto run = [&](const float* from, Byte* to, int64_t length) {
      for_vectors(length, [&](int64_t i, int64_t n) { write(to + i * size, load(from + i), n); });
    };
    const int64_t cols = destination.cols, step = destination.col_step;
    if (size <= 2 && destination.rows == 3 && destination.row_step == size && step == 3 * size) {
      for (int64_t start = 0; start < cols; start += kGatherCount) {
        const int64_t length = smaller(kGatherCount, cols - start);
        Byte planes[3][kGatherCount * 2];
        for (int c = 0; c < 3; ++c) run(values + c * cols + start, planes[c], length);
        (size == 1 ? interleave<uint8_t> : interleave<uint16_t>)(planes, length,
                                                                 destination.data + start * step);
      }
      return;
    }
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

inline void add_i8(const Block* blocks, const Coding* codings, int32_t low, int32_t high) {
  const Block sum = blocks[0], a = blocks[1], b = blocks[2];
  const Ints a_zero = splat(codings[1].zero_point), b_zero = splat(codings[2].zero_point);
  const Floats a_scale = splat(codings[1].scale), b_scale = splat(codings[2].scale);
  const Floats inverse = splat(1 / codings[0].scale);
  const CodeWriter writer(codings[0].zero_point, low, high);
  for (int64_t row = 0; row < sum.rows; ++row) {
    const Byte* left = a.data + row * a.row_step;
    const Byte* right = b.data + row * b.row_step;
    Byte* to = sum.data + row * sum.row_step;
    const auto steps = [&](int64_t i) {
      const Floats x = to_floats(sub(load_i8(left + i), a_zero)) * a_scale;
      return (x + to_floats(sub(load_i8(right + i), b_zero)) * b_scale) * inverse;
    };
    int64_t i = 0;
    for (; i + kMaxVectors * kLanes <= sum.cols; i += kMaxVectors * kLanes) {
      Floats group[kMaxVectors];
      for (int v = 0; v < kMaxVectors; ++v) group[v] = steps(i + v * kLanes);
      writer.store(to + i, group, kMaxVectors * kLanes);
    }
    for (; i < sum.cols; i += kLanes) writer.store<1>(to + i, {steps(i)}, sum.cols - i);
  }
}

inline void max_window_i8(const Window& window, Byte* output) {
  const Block pixels = window.pixels;
  for (int64_t c = 0; c < window.channels; c += kByteLanes) {
    Bytes best = lowest_bytes();
    for (int64_t y = 0; y < pixels.rows; ++y) {
      const Byte* row = pixels.data + y * pixels.row_step + c;
      for (int64_t x = 0; x < pixels.cols; ++x) best = max_bytes(best, row + x * pixels.col_step);
    }
    store_bytes(output + c, best, window.channels - c);
  }
}

inline void reduce_window(const Window& window, const Coding& coding, Operator op, float* values) {
  const Block pixels = window.pixels;
  with_reader(coding, [&](auto read, int size) {
    for (int64_t c = 0; c < window.channels; c += kLanes) {
      Floats total = splat(op == Operator::add ? 0.0f : -INFINITY);
      for (int64_t y = 0; y < pixels.rows; ++y) {
        const Byte* row = pixels.data + y * pixels.row_step + c * size;
        Floats line = read(row, kLanes);  // a sum per line loses less on a large map
        for (int64_t x = 1; x < pixels.cols; ++x) {
          const Floats value = read(row + x * pixels.col_step, kLanes);
          line = op == Operator::add ? line + value : max(line, value);
        }
        total = op == Operator::add ? total + line : max(total, line);
      }
      store(values + c, total);
    }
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
