// The types of a tensor's elements.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/kernels.h"

namespace knapper {

// Numbered as in knapper.h. `other` is whatever only ONNX Runtime understands.
enum class Element {
  float32,
  float16,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float64,
  boolean,
  other
};

struct ElementInfo {
  const char* name;
  int64_t size;
  int onnx_code;
  std::optional<Type> kernel_type;
};

inline constexpr ElementInfo kElements[] = {
    {"float32", 4, 1, Type::f32}, {"float16", 2, 10, Type::f16}, {"int8", 1, 3, Type::i8},
    {"uint8", 1, 2, Type::u8},    {"int16", 2, 5, Type::i16},    {"uint16", 2, 4, {}},
    {"int32", 4, 6, {}},          {"uint32", 4, 12, {}},         {"int64", 8, 7, {}},
    {"uint64", 8, 13, {}},        {"float64", 8, 11, {}},        {"bool", 1, 9, {}},
    {"other", 0, 0, {}}};

constexpr const ElementInfo& about(Element element) { return kElements[int(element)]; }

constexpr bool is_real(Element element) {
  return element == Element::float32 || element == Element::float16 || element == Element::float64;
}

constexpr bool is_signed_integer(Element element) {
  return element == Element::int8 || element == Element::int16 || element == Element::int32 ||
         element == Element::int64;
}

}  // namespace knapper
