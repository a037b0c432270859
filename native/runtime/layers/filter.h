// A layer's weights and bias, and the epilogue that follows from their scales.
#pragma once

#include "runtime/layer_builder.h"

namespace knapper {

// Weights as [output channel][input channel of the group][height][width].
struct Filter {
  // From the layer's second and third inputs.
  Filter(LayerBuilder& layer, const Coding& input, const Coding& output);

  bool is_int8() const { return input.type == Type::i8; }
  // Keeps `count` taps of a spatial axis (2 or 3). With none, one tap of zeros stands in.
  Filter with_taps(int axis, int64_t first, int64_t count, int64_t stride) const;

  const Byte* tap(int64_t channel, int64_t y, int64_t x) const;
  // The bias of channels first..first + count, less the input's zero point times their weights,
  // so that kernels can multiply the stored codes.
  const void* folded_bias(LayerBuilder& layer, int64_t first, int64_t count) const;
  Epilogue epilogue_from(int64_t first_channel) const;

  Coding input;
  View weights;                      // its offset counts from the start of the tensor's values
  const Tensor *source, *bias;       // without a source, the weights are zeros
  std::vector<int32_t> zero_points;  // per channel
  Epilogue epilogue;

 private:
  void fold_bias(uint32_t* folded, int64_t first, int64_t count) const;
};

// `weight_scales` has an entry per channel, or none for float sums.
Epilogue make_epilogue(Heap& heap, float input_scale, const std::vector<float>& weight_scales,
                       Activation activation, const Coding& output);

}  // namespace knapper
