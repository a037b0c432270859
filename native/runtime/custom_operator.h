// Custom operators, and how Knapper's Python package computes them. It is not part of knapper.h.
#pragma once

#include "runtime/error.h"
#include "runtime/host_layer.h"
#include "runtime/host_value.h"

namespace knapper {

struct CustomTensor {
  int32_t type, rank;
  const int64_t* shape;
  const void* data;
};

struct CustomCall {
  const char *layer, *op_type;
  const Byte* node;
  int64_t node_size;
  int32_t input_count, output_count;
  const CustomTensor* inputs;
  const int32_t* output_types;
  // To be called for each output in turn. It copies the values, and returns 0 if it can.
  int32_t (*add_output)(void* outputs, const CustomTensor* output);
  void* outputs;
};

// Returns 0, or a number of its own for the failure. Any thread may call it.
using CustomCallback = int64_t (*)(const CustomCall*);

struct CustomFailure : Error {
  explicit CustomFailure(int64_t given)
      : Error(KNAPPER_ERROR_HOST, "a custom operator failed"), number(given) {}
  int64_t number;
};

using CustomOperator =
    std::function<std::vector<HostValue>(const HostLayer&, const std::vector<HostValue>& inputs)>;

// With a null callback, it explains that the model can't run.
CustomOperator calling(CustomCallback callback);

}  // namespace knapper
