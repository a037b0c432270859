// The ways to compute a convolution. Views are [batch, channel, height, width], channels dense.
#pragma once

#include "runtime/layers/filter.h"

namespace knapper {

struct Convolution {
  View input, output;
  Filter filter;
  int64_t groups;
  int64_t stride[2], dilation[2];
  int64_t pad[2];  // above and to the left; negative crops. The output's size implies the others.

  int64_t kernel(int axis) const { return filter.weights.shape[2 + axis]; }
  // The extent of the padded input that the output reads.
  int64_t reach(int axis) const {
    return (output.shape[2 + axis] - 1) * stride[axis] + (kernel(axis) - 1) * dilation[axis] + 1;
  }
};

const GemmKernel& direct_gemm_for(const Kernels& kernels, const Convolution& conv);
void add_dense_convolution(LayerBuilder& layer, const Convolution& conv);
void add_depthwise_convolution(LayerBuilder& layer, const Convolution& conv);
// Null where the direct way is faster.
const WinogradKernel* winograd_for(LayerBuilder& layer, const Convolution& conv);
void add_winograd_convolution(LayerBuilder& layer, const Convolution& conv,
                              const WinogradKernel& kernel);
constexpr int64_t kMaxDepthwiseHeight = 64;

}  // namespace knapper
