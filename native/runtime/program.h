// A model file, checked and prepared for one instruction set. It never changes once built.
#pragma once

#include "runtime/memory.h"
#include "runtime/step.h"

namespace knapper {

// An input or output of the model.
struct Port {
  std::string name;
  View view;
  int channel_axis = -1;
  bool bgr = false;
  std::vector<float> mean, std;  // one, or one per channel
};

struct Program {
  Program(Span file, const Kernels& kernels);

  const Kernels& kernels;
  Heap heap;
  std::vector<Port> inputs, outputs;
  std::vector<std::vector<Step>> layers;
  int64_t arena_size = 0, scratch_size = 0;
};

}  // namespace knapper
