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

template <int N, class Sum, class Activate>
KNAPPER_INLINE void write_tile(const Tile<Sum> tile, const Epilogue& epilogue, Activate activate) {
  Floats multipliers[N] = {};
  constexpr bool kIntegers = Sum(0.5) == 0;
  for (int v = 0; kIntegers && v < N; ++v) {
    multipliers[v] = load(epilogue.multipliers + tile.channel + v * kLanes);
  }
  const auto value = [&](int row, int v) {
    const auto sum = load(tile.sums + (row * N + v) * kLanes);
    if constexpr (kIntegers) {
      return activate(to_floats(sum) * multipliers[v]);
    } else {
      return activate(round_to_half(sum));  // as the vendor's simulator does
    }
  };
  if (epilogue.output.type == Type::f16) {
    for (int row = 0; row < tile.rows; ++row) {
      Byte* to = tile.outputs[row] + tile.channel * 2;
      for (int v = 0; v < N; ++v) {
        store_f16(to + v * kLanes * 2, value(row, v), tile.count - v * kLanes);
      }
    }
    return;
  }
  const CodeWriter writer(epilogue.output.zero_point, -128, 127);
  const Floats inverse = splat(1 / epilogue.output.scale);
  for (int row = 0; row < tile.rows; ++row) {
    Floats steps[N];
    for (int v = 0; v < N; ++v) steps[v] = value(row, v) * inverse;
    writer.store(tile.outputs[row] + tile.channel, steps, tile.count);
  }
}

template <int N, class Sum>
void finish_activated(const Tile<Sum>& tile, const Epilogue& epilogue) {
  if (epilogue.output.type == Type::f32) {
    for (int row = 0; row < tile.rows; ++row) {
      std::memcpy(tile.outputs[row] + tile.channel * sizeof(Sum), tile.sums + row * N * kLanes,
                  tile.count * sizeof(Sum));
    }
    return;
  }
  with_activation(epilogue.activation,
                  [&](auto function) { write_tile<N>(tile, epilogue, function); });
}

template <int N>
KNAPPER_INLINE void finish(const Tile<float>& tile, const Epilogue& epilogue) {
  finish_activated<N>(tile, epilogue);
}

template <int N>
KNAPPER_INLINE void finish(const Tile<int32_t>& tile, const Epilogue& epilogue) {
  if (!epilogue.direct) return finish_activated<N>(tile, epilogue);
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
