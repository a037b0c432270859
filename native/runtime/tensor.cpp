#include "runtime/tensor.h"

#include <cmath>

#include "runtime/error.h"

namespace knapper {
namespace {

struct ElementInfo {
  const char* name;
  Element element;
  int64_t size;
};
constexpr ElementInfo kElements[] = {{"float32", Element::float32, 4},
                                     {"float16", Element::float16, 2},
                                     {"int8", Element::int8, 1},
                                     {"int32", Element::int32, 4}};

const ElementInfo& element_named(const std::string& name) {
  for (const ElementInfo& info : kElements) {
    if (name == info.name) return info;
  }
  reject_model("it has a tensor of the unknown type '" + name + "'. Upgrade Knapper");
}

}  // namespace

Tensor::Tensor(const Record& record, int64_t arena_size)
    : name(record.text("name")), shape(record.ints("shape", 1, kMaxSize)) {
  const ElementInfo& info = element_named(record.text("type"));
  element = info.element;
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
  if (record.has("data")) {
    const Span bytes = record.bytes("data");
    require(bytes.size == count * info.size, "a constant has the wrong size");
    data = bytes.data;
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

Coding Tensor::coding() const {
  require(element != Element::int32 && scales.size() == 1, "a weight is used as an activation");
  if (element == Element::int8) return {Type::i8, scales[0], int32_t(zero_points[0])};
  return plain(element == Element::float16 ? Type::f16 : Type::f32);
}

View Tensor::in_arena() const {
  require(!data, "a constant is written to");
  return {coding(), Space::arena, offset, shape, steps};
}

}  // namespace knapper
