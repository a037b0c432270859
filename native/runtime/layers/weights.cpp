#include "runtime/layers/weights.h"

#include <algorithm>
#include <cstring>

namespace knapper {
namespace {

int code_at(const Byte* codes, int64_t index, bool is_int4) {
  if (!is_int4) return int8_t(codes[index]);
  return ((codes[index / 2] >> index % 2 * 4 & 15) ^ 8) - 8;
}

std::vector<Byte> as_float16(const Tensor& tensor) {
  const int64_t count = count_of(tensor.shape), row_length = count / tensor.shape[0];
  const int64_t group_length =
      tensor.group_size ? row_length / tensor.shape[1] * tensor.group_size : row_length;
  const Byte* codes = tensor.values();
  std::vector<Byte> halves(count * 2);
  for (int64_t i = 0, entry = 0; i < count; entry += tensor.scales.size() > 1) {
    for (const int64_t end = std::min(i + group_length, round_up(i + 1, row_length)); i < end;
         ++i) {
      const float steps = float(code_at(codes, i, tensor.is_int4) - tensor.zero_points[entry]);
      const uint16_t bits = float_to_half(steps * tensor.scales[entry]);
      std::memcpy(&halves[i * 2], &bits, 2);
    }
  }
  return halves;
}

std::vector<Byte> as_int8(const Tensor& tensor) {
  std::vector<Byte> codes(count_of(tensor.shape));
  std::transform(tensor.values(), tensor.values() + codes.size(), codes.begin(),
                 [](Byte code) { return Byte(code ^ 0x80); });
  return codes;
}

}  // namespace

const Byte* Weights::values() {
  if (about(tensor_.element).kernel_type == type_) return tensor_.values();
  if (converted_.empty()) converted_ = type_ == Type::f16 ? as_float16(tensor_) : as_int8(tensor_);
  return converted_.data();
}

}  // namespace knapper
