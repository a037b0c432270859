#include "runtime/tensor.h"

#include <cmath>
#include <cstring>

#include "runtime/compression.h"
#include "runtime/error.h"

namespace knapper {
namespace {

Element element_named(const std::string& name) {
  for (const ElementInfo& info : kElements) {
    if (name == info.name) return Element(&info - kElements);
  }
  reject_model("it has a tensor of the unknown type '" + name + "'. Upgrade Knapper");
}

}  // namespace

Tensor::Tensor(const Record& record, int64_t arena_size)
    : name(record.text("name")),
      element(element_named(record.text("type"))),
      on_host(record.has("host")),
      shape(record.ints("shape", on_host ? -1 : 1, kMaxSize)) {
  if (on_host) return;
  const ElementInfo& info = about(element);
  require(element == Element::float32 || element == Element::float16 || element == Element::int8 ||
              element == Element::int32,
          "a tensor has a type that only host tensors may have");
  require(shape.size() <= kMaxRank, "a tensor has too many axes");
  const int64_t count = count_of(shape);
  if (element == Element::int8) {
    scales = record.floats("scale");
    zero_points = record.ints("zero_point", -128, 127, scales.size());
    require(scales.size() == 1 || (!shape.empty() && int64_t(scales.size()) == shape[0]),
            "a tensor has the wrong number of scales");
    for (float scale : scales)
      require(std::isnormal(scale) && scale > 0, "a scale is not positive");
  }
  compressed_ = record.has("compressed");
  if (compressed_ || record.has("data")) {
    stored_ = record.bytes(compressed_ ? "compressed" : "data");
    require(compressed_ ? count * info.size <= stored_.size * 8 : count * info.size == stored_.size,
            "a constant has the wrong size");
    return;
  }
  offset = record.integer("offset", 0, arena_size);
  steps = record.ints("strides", -kMaxSize, kMaxSize, shape.size());
  int64_t lowest = 0, highest = 0;  // in elements; the product of the shape bounds these sums
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (steps[axis] < 0 ? lowest : highest) += steps[axis] * (shape[axis] - 1);
    steps[axis] *= info.size;
  }
  require(offset % info.size == 0 && -lowest <= offset / info.size &&
              highest < (arena_size - offset) / info.size,
          "a tensor lies outside the arena");
}

const Byte* Tensor::values() const {
  if (!compressed_) return stored_.data;
  if (decompressed_.empty()) {
    decompressed_ = decompress(stored_, {count_of(shape), about(element).size, zero_points});
  }
  return decompressed_.data();
}

Coding Tensor::coding() const {
  require(!on_host, "a host tensor is used where it can't be");
  require(element != Element::int32 && scales.size() == 1, "a weight is used as an activation");
  if (element == Element::int8) return {Type::i8, scales[0], int32_t(zero_points[0])};
  return plain(element == Element::float16 ? Type::f16 : Type::f32);
}

View Tensor::readable(Heap& heap) const {
  if (!is_constant()) return in_arena();
  const int64_t size = count_of(shape) * item_size(coding().type);
  return view_of(std::memcpy(heap.allocate<Byte>(size), values(), size), coding(), shape);
}

View Tensor::in_arena() const {
  require(!is_constant(), "a constant is written to");
  return {coding(), Space::arena, offset, shape, steps};
}

}  // namespace knapper
