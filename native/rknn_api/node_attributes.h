// The attributes of an ONNX NodeProto, as a custom operator's C code reads them.
#pragma once

#include <map>
#include <string>

#include "rknn_api.h"
#include "runtime/records.h"

namespace knapper::rknn_api {

struct NodeAttribute {
  rknn_tensor_type type = RKNN_TENSOR_FLOAT32;
  uint32_t count = 0;
  std::vector<Byte> data;  // a string is UINT8, and ends in a zero that isn't counted
};

std::map<std::string, NodeAttribute> read_node_attributes(Span node);

}  // namespace knapper::rknn_api
