// Where a tensor lies. Shapes are the source model's; the strides say how it is really stored.
#pragma once

#include <optional>

#include "runtime/records.h"

namespace knapper {

constexpr int kMaxRank = 8;
constexpr int64_t kMaxSize = (int64_t(1) << 31) - 1;  // of one axis, or of a tensor in elements

// What a view's offset counts from. For `fixed` it is an address.
enum class Space { arena, scratch, fixed };

struct View {
  Coding coding;
  Space space;
  int64_t offset;
  Dims shape;
  Dims steps;  // in bytes

  int rank() const { return int(shape.size()); }
  int64_t item_size() const;
  int64_t count() const;
  int64_t extent() const;  // in bytes, if no step is negative
  bool dense_along(int axis) const { return shape[axis] == 1 || steps[axis] == item_size(); }

  View sliced(int axis, int64_t start, int64_t length, int64_t stride = 1) const;
  View transposed(const Dims& order) const;
  View broadcast(const Dims& target) const;
  // The same elements in another shape, if strides can express it.
  std::optional<View> reshaped(const Dims& target) const;
};

// `order` lists the axes from outermost to innermost; empty means row-major.
View dense_view(Coding coding, Space space, int64_t offset, const Dims& shape, Dims order = {});
View view_of(const void* data, Coding coding, const Dims& shape, const Dims& order = {});
// Row-major, except that `axis` is innermost.
Dims order_ending_with(int rank, int axis);

int64_t item_size(Type type);
// The product of `shape`; rejects the model if it passes kMaxSize.
int64_t count_of(const Dims& shape);
bool same_coding(const Coding& a, const Coding& b);
constexpr Coding plain(Type type) { return {type, 1.0f, 0}; }
constexpr bool is_quantized(Type type) { return type != Type::f32 && type != Type::f16; }
// uint8 codes are int8 ones, 128 higher.
constexpr Coding as_signed(Coding coding) {
  return coding.type == Type::u8 ? Coding{Type::i8, coding.scale, coding.zero_point - 128} : coding;
}

}  // namespace knapper
