// A layer's weights and bias, and the epilogue that follows from their scales.
#pragma once

#include "runtime/layer_builder.h"
#include "runtime/layers/weights.h"

namespace knapper {

// Weights as [output channel][input channel of the group][height][width].
struct Filter {
  // From the layer's second and third inputs.
  Filter(LayerBuilder& layer, const Coding& input, const Coding& output);

  // Keeps `count` taps of a spatial axis (2 or 3). With none, one tap of zeros stands in.
  Filter with_taps(int axis, int64_t first, int64_t count, int64_t stride) const;

  const Byte* tap(int64_t channel, int64_t y, int64_t x) const;
  // The bias of channels first..first + count, less the input's zero point times their weights,
  // so that kernels can multiply the stored codes.
  const void* folded_bias(LayerBuilder& layer, int64_t first, int64_t count) const;
  Epilogue epilogue_from(int64_t first_channel) const;

  Coding input;
  View weights;                     // its offset counts from the start of the tensor's values
  std::shared_ptr<Weights> source;  // without one, the weights are zeros
  const Tensor* bias;
  std::vector<int32_t> zero_points;  // per channel
  Epilogue epilogue;

 private:
  template <class Code>
  int64_t centred_sum(int64_t channel, bool flat) const;
  void fold_bias(Byte* folded, int64_t first, int64_t count) const;
};

// Up to these, the sums of an int16 layer are exact in a double.
constexpr int64_t kMaxWideDepth = 1 << 20, kMaxWideBias = int64_t(1) << 51;

const GemmKernel& gemm_for(const Kernels& kernels, Type type);

// `weight_scales` has an entry per channel, or none for float sums.
Epilogue make_epilogue(Heap& heap, const Coding& input, const std::vector<float>& weight_scales,
                       Activation activation, const Coding& output);

}  // namespace knapper
