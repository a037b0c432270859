// A 3x3 filter in the form that Winograd's products take.
#pragma once

#include "runtime/layers/filter.h"

namespace knapper {

// Of a transformed input or weight: int16 for int8, and float for float16.
inline int64_t winograd_operand_size(Type stored) { return stored == Type::i8 ? 2 : 4; }

// Whether no input can take an int8 filter's sums beyond what large tiles give back exactly.
bool sums_fit_large_tiles(LayerBuilder& layer, const Filter& filter);

// As [panel of `width` channels][point], each in the layout of a GemmKernel's panel.
const Byte* winograd_panels(LayerBuilder& layer, const Filter& filter, int side, int64_t width);

}  // namespace knapper
