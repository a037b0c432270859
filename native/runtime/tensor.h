// A tensor record, checked.
#pragma once

#include "runtime/view.h"

namespace knapper {

enum class Element { float32, float16, int8, int32 };

struct Tensor {
  Tensor(const Record& record, int64_t arena_size);

  Coding coding() const;  // rejects the tensors that only a layer's weights may be
  View in_arena() const;

  std::string name;
  Element element;
  Dims shape;
  std::vector<float> scales = {1.0f};  // one, or one per index of the first axis
  Dims zero_points = {0};
  const Byte* data = nullptr;  // a constant's values, row-major; valid only while loading
  int64_t offset = 0;
  Dims steps;
};

}  // namespace knapper
