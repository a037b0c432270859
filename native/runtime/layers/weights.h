// A layer's weights in the type that its kernels multiply, which the file's need not be.
#pragma once

#include "runtime/tensor.h"

namespace knapper {

class Weights {
 public:
  // `type` is int8, int16 or float16. uint8 codes become int8 ones, and codes of 4 or 8 bits in a
  // float16 layer become real values.
  Weights(const Tensor& tensor, Type type) : tensor_(tensor), type_(type) {}

  // Row-major. They are made on first use, which a precompiled file never comes to.
  const Byte* values();

 private:
  const Tensor& tensor_;
  Type type_;
  std::vector<Byte> converted_;
};

}  // namespace knapper
