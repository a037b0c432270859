// An instruction set's kernels for the layers that have no weights. Include after a simd.h.
#pragma once

#include "kernels/portable/movement.h"
#include "kernels/portable/statistics.h"
#include "kernels/portable/streams.h"

namespace knapper::KNAPPER_ISA {

constexpr RowKernels kRowKernels = {transpose,       map_bytes, convert,     normalize, combine_i8,
                                    combine_f16,     softmax,   log_softmax, norm,      sums,
                                    sums_of_squares, maxima,    minima,      blend};

}  // namespace knapper::KNAPPER_ISA
