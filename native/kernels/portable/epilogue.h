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

// Stores the tile's `value(index of a vector, its place in the row)`.
template <int N, class Sum, class Value>
KNAPPER_INLINE void write_tile(const Tile<Sum> tile, const Coding output, Value value) {
  if (output.type == Type::f16) {
    for (int row = 0; row < tile.rows; ++row) {
      Byte* to = tile.outputs[row] + tile.channel * 2;
      for (int v = 0; v < N; ++v) {
        store_f16(to + v * kLanes * 2, value(row * N + v, v), tile.count - v * kLanes);
      }
    }
    return;
  }
  const CodeWriter writer(output.zero_point, -128, 127);
  const Floats inverse = splat(1 / output.scale);
  for (int row = 0; row < tile.rows; ++row) {
    Floats steps[N];
    for (int v = 0; v < N; ++v) steps[v] = value(row * N + v, v) * inverse;
    writer.store(tile.outputs[row] + tile.channel, steps, tile.count);
  }
}

template <int N, class Sum>
void finish_activated(const Tile<Sum>& given, const Epilogue& epilogue) {
  const Tile<Sum> tile = given;  // a copy that stores can't alias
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
  if (activation.function == Function::none) return write_tile<N>(tile, epilogue.output, real);
  if (activation.function == Function::clip) {
    return write_tile<N>(tile, epilogue.output, [&](int index, int v) {
      return clip(real(index, v), activation.alpha, activation.beta);
    });
  }
  alignas(64) float values[kMaxTileVectors * kLanes];
  for (int row = 0; row < tile.rows; ++row) {
    for (int v = 0; v < N; ++v) store(values + (row * N + v) * kLanes, real(row * N + v, v));
  }
  activate(activation, values, tile.rows * N * kLanes);
  write_tile<N>(tile, epilogue.output,
                [&](int index, int) { return load(values + index * kLanes); });
}

template <int N>
KNAPPER_INLINE void finish(const Tile<float>& tile, const Epilogue& epilogue) {
  finish_activated<N>(tile, epilogue);
}

template <int N>
KNAPPER_INLINE void finish(const Tile<int32_t> tile, const Epilogue& epilogue) {
  if (!epilogue.direct) return finish_activated<N>(Tile<int32_t>(tile), epilogue);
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
