// From a tile of sums to stored outputs. Include after a simd.h.
#pragma once

#include "kernels/portable/rows.h"

namespace knapper::KNAPPER_ISA {

// The sums of `rows` pixels, N vectors each, for `count` channels from `channel` on.
template <class Sum>
struct Tile {
  const Sum* sums;
  Byte* const* outputs;
  int rows;
  int64_t channel, count;
};

constexpr int kMaxTileVectors = 112;

// Gives the follower the tile's `value(index of a vector, its place in the row)`.
template <int N, Type T, bool Adds, class Sum, class Value>
KNAPPER_INLINE void write_followed(const Tile<Sum> tile, const Epilogue& epilogue, Value value) {
  const Follower follower = *epilogue.follower;  // a copy, which stores can't alias
  const Byte* const discarded = epilogue.discarded;
  const Reader<T> read(follower.addend);
  const Writer<T> writer = T == Type::i8
                               ? Writer<T>(follower.output, int(follower.low), int(follower.high))
                               : Writer<T>(follower.output);
  const auto write_rows = [&](int64_t count) __attribute__((always_inline)) {
    for (int row = 0; row < tile.rows; ++row) {
      if (tile.outputs[row] == discarded) continue;
      Byte* const to = tile.outputs[row] + tile.channel * kItemSize<T>;
      Floats values[N];
#pragma GCC unroll 4
      for (int v = 0; v < N; ++v) {
        values[v] = value(row * N + v, v);
        if (!Adds) continue;
        values[v] = values[v] + read(to + follower.addend_offset + v * kLanes * kItemSize<T>,
                                     smaller(kLanes, count - v * kLanes));
        if (T == Type::f16) values[v] = clip(values[v], follower.low, follower.high);
      }
      writer.store(to, values, count);
    }
  };
  tile.count == N* kLanes ? write_rows(N * kLanes) : write_rows(tile.count);
}

template <int N, Type T, bool Adds>
void follow_as(const float* real, Byte* const* outputs, int rows, int64_t channel, int64_t count,
               const Epilogue& epilogue) {
  write_followed<N, T, Adds>(Tile<float>{real, outputs, rows, channel, count}, epilogue,
                             [=](int index, int) { return load(real + index * kLanes); });
}

// As write_followed, for any follower. The two passes keep the code small.
template <int N, class Sum, class Value>
KNAPPER_INLINE void follow(const Tile<Sum> tile, const Epilogue& epilogue, Value value) {
  alignas(64) float values[kMaxTileVectors * kLanes];
  for (int row = 0; row < tile.rows; ++row) {
    for (int v = 0; v < N; ++v) store(values + (row * N + v) * kLanes, value(row * N + v, v));
  }
  const bool adds = epilogue.follower->adds;
  const auto to_half = adds ? follow_as<N, Type::f16, true> : follow_as<N, Type::f16, false>;
  const auto to_codes = adds ? follow_as<N, Type::i8, true> : follow_as<N, Type::i8, false>;
  (epilogue.follower->output.type == Type::f16 ? to_half : to_codes)(
      values, tile.outputs, tile.rows, tile.channel, tile.count, epilogue);
}

// From values in steps of the layer's int8 output to the real values of their codes.
template <class Steps>
KNAPPER_INLINE auto as_if_stored(const Epilogue& epilogue, Steps steps) {
  const Floats low = splat(float(epilogue.low - epilogue.output.zero_point));
  const Floats high = splat(float(epilogue.high - epilogue.output.zero_point));
  const Floats scale = splat(epilogue.output.scale);
  return [=](int index, int v) {
    return to_floats(round_to_ints(max(min(steps(index, v), high), low))) * scale;
  };
}

// Stores the tile's `value(index of a vector, its place in the row)`.
template <int N, class Sum, class Value>
KNAPPER_INLINE void write_tile(const Tile<Sum> tile, const Epilogue& epilogue, Value value) {
  const Coding output = epilogue.output;
  const Floats inverse = splat(1 / output.scale);
  if (epilogue.follower && output.type == Type::f16) {
    return follow<N>(tile, epilogue, [&](int i, int v) { return round_to_half(value(i, v)); });
  }
  if (epilogue.follower) {
    const auto steps = [&](int i, int v) { return value(i, v) * inverse; };
    return follow<N>(tile, epilogue, as_if_stored(epilogue, steps));
  }
  if (output.type == Type::f16) {
    for (int row = 0; row < tile.rows; ++row) {
      Byte* to = tile.outputs[row] + tile.channel * 2;
      for (int v = 0; v < N; ++v) {
        store_f16(to + v * kLanes * 2, value(row * N + v, v),
                  v + 1 < N ? kLanes : tile.count - v * kLanes);
      }
    }
    return;
  }
  const CodeWriter writer(output.zero_point, -128, 127);
  for (int row = 0; row < tile.rows; ++row) {
    Floats steps[N];
    for (int v = 0; v < N; ++v) steps[v] = value(row * N + v, v) * inverse;
    writer.store(tile.outputs[row] + tile.channel, steps, tile.count);
  }
}

// A tile's members go in registers. Copying one that was just written would stall.
template <int N, class Sum>
void finish_activated(const Sum* sums, Byte* const* outputs, int rows, int64_t channel,
                      int64_t count, const Epilogue& epilogue) {
  const Tile<Sum> tile = {sums, outputs, rows, channel, count};
  if (epilogue.output.type == Type::f32) {
    for (int row = 0; row < tile.rows; ++row) {
      Byte* to = tile.outputs[row] + tile.channel * sizeof(Sum);
      const Sum* from = tile.sums + row * N * kLanes;
      if (tile.count == N * kLanes) {
        std::memcpy(to, from, N * kLanes * sizeof(Sum));  // a known size needs no call
      } else {
        std::memcpy(to, from, tile.count * sizeof(Sum));
      }
    }
    return;
  }
  Floats multipliers[N] = {};
  constexpr bool kIntegers = Sum(0.5) == 0;
  for (int v = 0; kIntegers && v < N; ++v) {
    multipliers[v] = load(epilogue.multipliers + tile.channel + v * kLanes);
  }
  const auto real = [&](int index, int v) {
    const auto sum = load(tile.sums + index * kLanes);
    if constexpr (kIntegers) {
      return to_floats(sum) * multipliers[v];
    } else {
      return round_to_half(sum);  // as the vendor's simulator does
    }
  };
  const Activation activation = epilogue.activation;
  const auto write_unless_curved = [&](auto value) __attribute__((always_inline)) {
    if (activation.function == Function::none) write_tile<N>(tile, epilogue, value);
    if (activation.function != Function::clip) return activation.function == Function::none;
    write_tile<N>(tile, epilogue, [&](int index, int v) {
      return clip(value(index, v), activation.alpha, activation.beta);
    });
    return true;
  };
  if constexpr (!kIntegers) {  // the store's rounding does for both
    const auto sum = [&](int index, int) { return load(tile.sums + index * kLanes); };
    if (epilogue.output.type == Type::f16 && write_unless_curved(sum)) return;
  }
  if (write_unless_curved(real)) return;
  alignas(64) float values[kMaxTileVectors * kLanes];
  for (int row = 0; row < tile.rows; ++row) {
    for (int v = 0; v < N; ++v) store(values + (row * N + v) * kLanes, real(row * N + v, v));
  }
  activate(activation, values, tile.rows * N * kLanes);
  write_tile<N>(tile, epilogue, [&](int index, int) { return load(values + index * kLanes); });
}

template <int N>
KNAPPER_INLINE void finish(const Tile<float>& tile, const Epilogue& epilogue) {
  finish_activated<N>(tile.sums, tile.outputs, tile.rows, tile.channel, tile.count, epilogue);
}

template <int N>
void finish_followed(const int32_t* sums, Byte* const* outputs, int rows, int64_t channel,
                     int64_t count, const Epilogue& epilogue) {
  const Tile<int32_t> tile = {sums, outputs, rows, channel, count};
  Floats multipliers[N];
  for (int v = 0; v < N; ++v) {
    multipliers[v] = load(epilogue.multipliers + tile.channel + v * kLanes);
  }
  const auto real = as_if_stored(epilogue, [&](int index, int v) {
    return to_floats(load(tile.sums + index * kLanes)) * multipliers[v];
  });
  const bool is_residual = epilogue.follower->adds && epilogue.follower->output.type == Type::i8;
  is_residual ? write_followed<N, Type::i8, true>(tile, epilogue, real)
              : follow<N>(tile, epilogue, real);
}

template <int N>
KNAPPER_INLINE void finish(const Tile<int32_t> tile, const Epilogue& epilogue) {
  if (!epilogue.direct || epilogue.follower) {
    const auto slower = epilogue.direct ? finish_followed<N> : finish_activated<N, int32_t>;
    return slower(tile.sums, tile.outputs, tile.rows, tile.channel, tile.count, epilogue);
  }
  const CodeWriter writer(epilogue.output.zero_point, epilogue.low, epilogue.high);
  Floats multipliers[N];
  for (int v = 0; v < N; ++v) {
    multipliers[v] = load(epilogue.multipliers + tile.channel + v * kLanes);
  }
  for (int row = 0; row < tile.rows; ++row) {
    Floats steps[N];
    for (int v = 0; v < N; ++v) {
      steps[v] = to_floats(load(tile.sums + (row * N + v) * kLanes)) * multipliers[v];
    }
    writer.store(tile.outputs[row] + tile.channel, steps, tile.count);
  }
}

template <int N>
struct Count {
  static constexpr int value = N;
};

// Calls body(Count<n>()) for a run-time n in 1..Most.
template <int Most, class Body>
KNAPPER_INLINE void with_count(int64_t n, Body body) {
  if constexpr (Most > 1) {
    if (n < Most) return with_count<Most - 1>(n, body);
  }
  body(Count<Most>());
}

}  // namespace knapper::KNAPPER_ISA
