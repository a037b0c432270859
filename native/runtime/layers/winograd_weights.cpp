#include "runtime/layers/winograd_weights.h"

#include <cstring>

namespace knapper {
namespace {

constexpr int64_t kMostWeightSum = (int64_t(1) << 25) / 128 - 1;

// The rows of each transform, scaled to whole numbers as the kernels' last step expects.
constexpr int kSmall[][3] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
constexpr int kLarge[][3] = {{6, 0, 0}, {-1, -1, -1}, {-1, 1, -1},
                             {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

// From three runs of `length` values, one after another, to side + 2 of them.
template <class Value>
void transform(int side, const Value* taps, int64_t length, Value* to) {
  for (int point = 0; point < side + 2; ++point, to += length) {
    const int* row = side == 2 ? kSmall[point] : kLarge[point];
    const Value a = Value(row[0]), b = Value(row[1]), c = Value(row[2]);
    for (int64_t k = 0; k < length; ++k) {
      to[k] = Value(a * taps[k] + b * taps[length + k] + c * taps[2 * length + k]);
    }
  }
}

template <class Value>
void pack_points(Byte* panels, const Filter& filter, int side, int64_t width) {
  constexpr int kGroup = 4 / sizeof(Value);
  const int64_t depth = filter.weights.shape[1], step = filter.weights.steps[1];
  const int64_t padded = round_up(depth, kGroup), line = (side + 2) * padded;
  const int64_t count = (side + 2) * line;
  std::vector<Value> taps(9 * padded), rows(3 * line), points(count);
  for (int64_t c = 0; c < filter.weights.shape[0]; ++c) {
    for (int tap = 0; tap < 9; ++tap) {
      const Byte* w = filter.tap(c, tap / 3, tap % 3);
      const int32_t zero_point = filter.zero_points[c];
      for (int64_t k = 0; k < depth; ++k) {
        taps[tap * padded + k] = kGroup == 2
                                     ? Value(int8_t(w[k * step]) - zero_point)
                                     : Value(half_to_float(unaligned<uint16_t>(w + k * step)));
      }
    }
    for (int y = 0; y < 3; ++y) transform(side, &taps[3 * y * padded], padded, &rows[y * line]);
    transform(side, rows.data(), line, points.data());
    Value* to = reinterpret_cast<Value*>(panels) + c / width * width * count + c % width * kGroup;
    for (int64_t i = 0; i < count; i += kGroup) std::memcpy(to + i * width, &points[i], 4);
  }
}

}  // namespace

bool sums_fit_large_tiles(LayerBuilder& layer, const Filter& filter) {
  const int64_t depth = filter.weights.shape[1], step = filter.weights.steps[1];
  if (9 * depth * 255 <= kMostWeightSum) return true;
  // As a packed piece, so that a precompiled file's weights needn't be read.
  return *layer.packed(1, [&](Byte* fits) {
    for (int64_t c = 0; c < filter.weights.shape[0]; ++c) {
      int64_t sum = 0;
      for (int tap = 0; tap < 9; ++tap) {
        const Byte* w = filter.tap(c, tap / 3, tap % 3);
        for (int64_t k = 0; k < depth; ++k)
          sum += std::abs(int8_t(w[k * step]) - filter.zero_points[c]);
      }
      if (sum > kMostWeightSum) return;
    }
    *fits = 1;
  });
}

const Byte* winograd_panels(LayerBuilder& layer, const Filter& filter, int side, int64_t width) {
  const Dims& shape = filter.weights.shape;
  const int64_t size = winograd_operand_size(filter.input.type);
  return layer.packed(
      (side + 2) * (side + 2) * shape[0] * round_up(shape[1] * size, 4), [&](Byte* to) {
        (size == 2 ? pack_points<int16_t> : pack_points<float>)(to, filter, side, width);
      });
}

}  // namespace knapper
