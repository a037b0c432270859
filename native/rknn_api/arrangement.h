// How a program sees an input or output: its attributes, and where each value lies in memory.
#pragma once

#include <string>

#include "rknn_api.h"
#include "runtime/chips.h"
#include "runtime/program.h"

namespace knapper::rknn_api {

// Rejects the types that only matrix products have.
Element element_of(int32_t type);
// The nearest that the interface has.
rknn_tensor_type type_of(Element element);

// One way to lay out a tensor.
struct Arrangement {
  rknn_tensor_format format = RKNN_TENSOR_UNDEFINED;
  Dims shape;  // N, C, H and W, unless the format is undefined
  // With their padding.
  int64_t channels = 0, rows = 0, columns = 0;
  int64_t plane = 1;  // C2

  Dims dims() const;
  int64_t count() const;  // of the elements that it takes in memory
  bool is_like(const Arrangement& other) const;
  // Only between arrangements of the same shape. Padding is left as it is.
  void copy_to(const Arrangement& other, Byte* to, const Byte* from, int64_t item_size) const;

 private:
  // The steps between neighbours: in the batch, between planes, in a plane, down and across.
  struct Steps {
    int64_t batch, plane, channel, row, column;
  };
  Steps steps() const;
};

// An input or output, under a chip's rules.
class Terminal {
 public:
  Terminal(const Port& port, bool is_input, bool convolved, const Chip& chip);

  // As the runtime's `Context` takes or gives it.
  Arrangement own() const;
  bool needs_channels_last() const;
  // As an ordinary query reports it, and as the chip holds it.
  Arrangement ordinary() const;
  Arrangement native() const;
  // Without any padding, and with the chip's.
  Arrangement dense(int32_t format) const;
  Arrangement aligned(int32_t format) const;

  rknn_tensor_attr attributes(uint32_t index, const Arrangement& arrangement,
                              bool fixed_point) const;

  const Port& port;
  const bool is_input;
  Dims shape;  // the port's, or what the last run made of it

 private:
  bool is_picture() const;

  bool convolved_;
  Chip chip_;
};

rknn_tensor_attr plain_attributes(uint32_t index, const std::string& name, Element element,
                                  const Dims& shape);

}  // namespace knapper::rknn_api
