// Packs a computed matrix as weights. It happens on every run, so it moves blocks, not values.
#pragma once

#include "runtime/layers/packing.h"

namespace knapper {

class LivePacker {
 public:
  LivePacker(const Kernels& kernels, const GemmKernel& gemm, int64_t channels, int64_t depth,
             int32_t zero_point);

  const PanelLayout& layout() const { return layout_; }
  // The panel that starts at `channel`, from a matrix with a column per channel.
  void pack(Byte* panels, int64_t channel, const Block& matrix) const;

 private:
  template <class Weight, class Convert>
  void pack_words(Byte* panel, int64_t width, const Block& part, Convert convert) const;

  const Kernels& kernels_;
  const GemmKernel& gemm_;
  PanelLayout layout_;
  int32_t zero_point_;
};

}  // namespace knapper
