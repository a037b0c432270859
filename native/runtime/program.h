// A model's layers for one set of input shapes, checked and prepared for one instruction set. It
// never changes once built.
#pragma once

#include "runtime/host_layer.h"
#include "runtime/memory.h"
#include "runtime/packed_weights.h"
#include "runtime/segment.h"
#include "runtime/step.h"

namespace knapper {

// An input or output of the model.
struct Port {
  std::string name;
  int64_t tensor;
  Element element;
  Dims shape;
  bool on_host;
  View view = {};            // unless it is on the host
  bool read_on_cpu = false;  // otherwise only the NPU needs this input
  int channel_axis = -1;
  bool bgr = false;
  std::vector<float> mean, std;  // one, or one per channel
  // The source's own input type, if mean and std only stand for its quantization.
  std::optional<Element> codes;
  std::string resize, side;  // how a picture fills it, or what the picture's size gives it
  int fed_by = -1;           // if it is state: the output whose value it takes on the next run

  bool normalizes() const;
};

// A program's records other than layers and segments, checked. The first is its `model` record.
struct Declarations {
  explicit Declarations(const std::vector<Record>& records, const Loans* loans = nullptr);

  int64_t arena_size;
  std::vector<Tensor> tensors;
  std::vector<Port> inputs, outputs;
};

struct Program {
  Program(const std::vector<Record>& records, const Kernels& kernels, bool on_npu,
          PackedWeights& packed, const Loans* loans = nullptr);

  const Kernels& kernels;
  std::string recipe, metadata;  // JSON, or empty
  Heap heap;
  std::shared_ptr<const void> packed_owner;  // of the packed weights that are not in the heap
  std::vector<Port> inputs, outputs;
  std::vector<std::vector<Step>> layers;  // those in a segment have no steps
  std::vector<std::vector<Step>> joined;  // per layer: if any, they do its work and the next's
  std::vector<std::optional<HostLayer>> host_layers;  // per layer
  std::vector<Segment> segments;                      // in running order; none when simulating
  std::vector<bool> is_cut;  // per layer: a more urgent model may run before it
  size_t tensor_count = 0;
  int64_t arena_size = 0, scratch_size = 0, local_size = 0;
};

}  // namespace knapper
