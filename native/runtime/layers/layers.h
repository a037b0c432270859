// One function per kind of layer. Each checks its record and adds the steps that compute it.
#pragma once

#include "runtime/layer_builder.h"

namespace knapper {

constexpr int64_t kMaxWindow = 1 << 20;  // of a kernel, stride, dilation or pad

void build_conv(LayerBuilder&);
void build_conv_transpose(LayerBuilder&);
void build_linear(LayerBuilder&);
void build_matmul(LayerBuilder&);
void build_recurrence(LayerBuilder&);
void build_pool(LayerBuilder&);
void build_resize(LayerBuilder&);

void build_binary(LayerBuilder&);
void build_activation(LayerBuilder&);

void build_expand(LayerBuilder&);
void build_reshape(LayerBuilder&);
void build_transpose(LayerBuilder&);
void build_slice(LayerBuilder&);
void build_gather(LayerBuilder&);
void build_concat(LayerBuilder&);
void build_pad(LayerBuilder&);

void build_softmax(LayerBuilder&);
void build_norm(LayerBuilder&);
void build_reduce(LayerBuilder&);

}  // namespace knapper
