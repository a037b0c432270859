// A layer that reads or writes host tensors, checked.
#pragma once

#include "runtime/memory.h"
#include "runtime/tensor.h"

namespace knapper {

struct HostLayer {
  enum class Kind { onnx, custom, to_arena, to_host, split_batch, join_batch };

  // Nothing for a layer that touches no host tensor.
  static std::optional<Kind> kind_of(const Record& record, const std::vector<Tensor>& tensors);
  HostLayer(Kind kind, const Record& record, const std::vector<Tensor>& tensors, Heap& heap);

  Kind kind;
  std::string name;
  Dims inputs, outputs;           // its host tensors
  std::vector<Element> elements;  // of those outputs
  std::vector<View> views;        // its other tensors
  Span onnx = {};                 // the model, or a custom operator's node
  std::string op_type;
  size_t join = 0;  // of a split_batch: the layer that ends its loop
  Dims last_uses;   // the host tensors that can be freed after it
};

// `layers` has an entry per layer of the model. Checks that loops are closed and that host tensors
// are written before they are read, and fills in `join` and `last_uses`.
void link_host_layers(std::vector<std::optional<HostLayer>>& layers, size_t tensor_count,
                      const Dims& model_inputs, const Dims& model_outputs);

}  // namespace knapper
