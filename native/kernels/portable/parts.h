// For instruction sets without byte masks, where a ragged end goes through memory.
#pragma once

#include <cstring>

namespace knapper::KNAPPER_ISA {

template <class Vector, int Size = sizeof(Vector)>
KNAPPER_INLINE Vector load_part(const Byte* p, int64_t bytes) {
  Vector x{};
  if (bytes >= Size) {
    std::memcpy(&x, p, Size);
    return x;
  }
  Vector part{};
  std::memcpy(&part, p, bytes);
  return part;
}
template <int Size, class Vector>
KNAPPER_INLINE void store_part(Byte* p, Vector x, int64_t bytes) {
  if (bytes >= Size) {
    std::memcpy(p, &x, Size);
  } else {
    const Vector part = x;
    std::memcpy(p, &part, bytes);
  }
}

}  // namespace knapper::KNAPPER_ISA
