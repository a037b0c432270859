// Steps that work element by element on views of any layout and coding.
#pragma once

#include "runtime/step.h"

namespace knapper {

constexpr Activation kNoActivation = {Function::none, 0, 0};

struct Term {
  Operator op;
  View operand;
};

// destination = activation(((source op term) op term)...), computed in float32.
Step make_arithmetic(const Kernels& kernels, const View& destination, const View& source,
                     const std::vector<Term>& terms, Activation activation = kNoActivation);

// Converts if the codings differ.
Step make_copy(const Kernels& kernels, const View& destination, const View& source);

// The int8 codes at which a clip stops, or else the ends of the type.
std::pair<int32_t, int32_t> code_range(const Activation& activation, const Coding& coding);

void copy_block(const Block& destination, const Block& source, int64_t item_size);

}  // namespace knapper
