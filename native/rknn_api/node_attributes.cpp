#include "rknn_api/node_attributes.h"

#include "rknn_api/arrangement.h"
#include "runtime/error.h"

namespace knapper::rknn_api {
namespace {

enum Wire { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };
// Numbers of fields in ONNX's messages.
constexpr int kNodeAttribute = 5;
enum {
  kName = 1,
  kFloat = 2,
  kInt = 3,
  kString = 4,
  kTensor = 5,
  kFloats = 7,
  kInts = 8,
  kStrings = 9
};
enum { kTensorType = 2, kTensorFloats = 4, kTensorInts = 7, kTensorBytes = 9 };

Span take(Span& rest, uint64_t size) {
  require(size <= uint64_t(rest.size), "a custom operator's node is damaged");
  const Span taken = {rest.data, int64_t(size)};
  rest = {rest.data + size, rest.size - int64_t(size)};
  return taken;
}

uint64_t take_varint(Span& rest) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const Byte byte = *take(rest, 1).data;
    if (shift < 64) value |= uint64_t(byte & 127) << shift;
    if (byte < 128) return value;
  }
}

// Calls body(number, bytes). A number's bytes are as in a packed list of one.
template <class Body>
void for_fields(Span rest, Body body) {
  while (rest.size) {
    const uint64_t key = take_varint(rest), wire = key & 7;
    Span after = rest;
    const uint64_t first = wire == kVarint || wire == kSized ? take_varint(after) : 0;
    if (wire == kSized) rest = after;
    const uint64_t size = wire == kVarint      ? rest.size - after.size
                          : wire == kSized     ? first
                          : wire == kFourBytes ? 4
                                               : 8;
    body(key >> 3, take(rest, size));
  }
}

void append(NodeAttribute& attribute, rknn_tensor_type type, Span bytes) {
  attribute.type = type;
  attribute.data.insert(attribute.data.end(), bytes.data, bytes.data + bytes.size);
}

void append_ints(NodeAttribute& attribute, Span rest) {
  while (rest.size) {
    const uint64_t value = take_varint(rest);
    append(attribute, RKNN_TENSOR_INT64, {reinterpret_cast<const Byte*>(&value), 8});
  }
}

void append_tensor(NodeAttribute& attribute, Span tensor) {
  for_fields(tensor, [&](uint64_t field, Span bytes) {
    if (field == kTensorType) {
      const uint64_t code = take_varint(bytes);
      for (const ElementInfo& info : kElements) {
        if (uint64_t(info.onnx_code) == code) attribute.type = type_of(Element(&info - kElements));
      }
    } else if (field == kTensorInts) {
      append_ints(attribute, bytes);
    } else if (field == kTensorFloats || field == kTensorBytes) {
      append(attribute, attribute.type, bytes);
    }
  });
}

}  // namespace

std::map<std::string, NodeAttribute> read_node_attributes(Span node) {
  std::map<std::string, NodeAttribute> attributes;
  for_fields(node, [&](uint64_t number, Span message) {
    if (number != kNodeAttribute) return;
    std::string name;
    NodeAttribute attribute;
    for_fields(message, [&](uint64_t field, Span bytes) {
      if (field == kName) name.assign(bytes.data, bytes.data + bytes.size);
      if (field == kFloat || field == kFloats) append(attribute, RKNN_TENSOR_FLOAT32, bytes);
      if (field == kInt || field == kInts) append_ints(attribute, bytes);
      if (field == kStrings && !attribute.data.empty()) attribute.data.push_back(0);
      if (field == kString || field == kStrings) append(attribute, RKNN_TENSOR_UINT8, bytes);
      if (field == kTensor) append_tensor(attribute, bytes);
    });
    attribute.count = uint32_t(attribute.data.size() / about(element_of(attribute.type)).size);
    attribute.data.push_back(0);
    attributes[name] = std::move(attribute);
  });
  return attributes;
}

}  // namespace knapper::rknn_api
