// Which kernels to use and on how many threads: the caller's choice, the environment's, or the
// best.
#pragma once

#include "kernels/kernels.h"

namespace knapper {

const Kernels& choose_kernels(const char* name);
int choose_threads(int requested);
// For a process that emulates those instructions, as a test does.
void assume_avx_vnni();

}  // namespace knapper
