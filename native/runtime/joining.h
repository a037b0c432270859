// Runs a convolution and the sum or conversion after it as one, with the same bits.
#pragma once

#include "runtime/layer_builder.h"

namespace knapper {

// Restarts `first` to do the work of `second` too, if it can. Both are finished, and only
// `second` reads the output of `first`.
bool restart_joined(LayerBuilder& first, LayerBuilder& second);

}  // namespace knapper
