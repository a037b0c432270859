#include "runtime/compression.h"

#include "runtime/error.h"
#include "runtime/huffman.h"

namespace knapper {
namespace {

// Weights gather around zero, which each channel has at another code.
void shift_rows(std::vector<Byte>& plane, const Dims& zero_points, int direction) {
  const int64_t length = plane.size() / zero_points.size();
  Byte* row = plane.data();
  for (int64_t zero_point : zero_points) {
    const Byte shift = Byte(direction * zero_point);
    for (int64_t i = 0; shift && i < length; ++i) row[i] += shift;
    row += length;
  }
}

}  // namespace

std::vector<Byte> compress(const Byte* values, const ConstantLayout& layout) {
  const int64_t count = layout.count, step = layout.item_size;
  std::vector<Byte> compressed, plane(count);
  for (int64_t byte = 0; byte < step; ++byte) {
    Byte* to = plane.data();
    for (int64_t i = 0; i < count; ++i) to[i] = values[i * step + byte];
    shift_rows(plane, layout.zero_points, -1);
    encode_plane(plane, compressed);
  }
  return compressed;
}

std::vector<Byte> decompress(Span compressed, const ConstantLayout& layout) {
  const int64_t count = layout.count, step = layout.item_size;
  // No code is shorter than a bit, so a damaged shape can't ask for much memory.
  require(count <= compressed.size * 8 / step, "its compressed weights are too short");
  std::vector<Byte> values(step > 1 ? count * step : 0), plane(count);
  for (int64_t byte = 0; byte < step; ++byte) {
    compressed = decode_plane(compressed, plane);
    shift_rows(plane, layout.zero_points, 1);
    if (step == 1) break;
    const Byte* from = plane.data();
    Byte* to = values.data() + byte;
    for (int64_t i = 0; i < count; ++i) to[i * step] = from[i];
  }
  require(compressed.size == 0, "its compressed weights are too long");
  return std::move(step > 1 ? values : plane);
}

}  // namespace knapper
