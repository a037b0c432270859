// IEEE float16 in software, rounding to nearest even as the hardware conversions do.
#include <cmath>
#include <cstring>

#include "kernels/kernels.h"

namespace knapper {

float half_to_float(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffu;
  float value;
  if (magnitude < 0x400u) {
    value = static_cast<float>(magnitude) * 0x1p-24f;
  } else {
    const uint32_t rebias = magnitude >= 0x7c00u ? 224u : 112u;
    const uint32_t word = (magnitude << 13) + (rebias << 23);
    std::memcpy(&value, &word, 4);
  }
  return bits & 0x8000u ? -value : value;
}

uint16_t float_to_half(float value) {
  uint32_t word;
  std::memcpy(&word, &value, 4);
  const uint32_t sign = (word >> 16) & 0x8000u;
  const float magnitude = std::fabs(value);
  uint32_t bits;
  if (std::isnan(value)) {
    bits = 0x7e00u;
  } else if (magnitude >= 65520.0f) {
    bits = 0x7c00u;
  } else if (magnitude < 0x1p-14f) {
    bits = static_cast<uint32_t>(std::lrintf(magnitude * 0x1p24f));
  } else {
    word = (word & 0x7fffffffu) - (112u << 23);
    bits = (word + 0xfffu + ((word >> 13) & 1u)) >> 13;
  }
  return static_cast<uint16_t>(sign | bits);
}

}  // namespace knapper
