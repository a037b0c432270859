// Lays weights out in the panels that a GemmKernel reads. Files store them: see kPackingVersion.
#pragma once

#include "runtime/memory.h"

namespace knapper {

class PanelLayout {
 public:
  PanelLayout(const GemmKernel& kernel, int64_t channels, int64_t segments, int64_t length);

  int64_t size() const;
  // Where the panel that starts at `channel` lies.
  int64_t offset_of(int64_t channel) const { return channel * segments_ * padded_ * weight_size_; }

  // Stores one segment of one channel from int8, int16 or float16 values, and zeros after its end.
  void pack(Byte* panels, int64_t channel, int64_t segment, const Byte* values, int64_t step,
            int32_t zero_point) const;

 private:
  const GemmKernel& kernel_;
  int64_t channels_, segments_, length_, padded_, weight_size_;
};

// The zero point that goes with an 8-bit weight.
constexpr int32_t offset_zero_point(int32_t zero_point) { return zero_point + 128; }

// How a product of `rows` by `channels` is cut into tasks.
struct GemmTiling {
  GemmTiling(const GemmKernel& kernel, int64_t rows, int64_t channels, int64_t depth, int threads);
  int64_t row_blocks, channel_blocks;
  int64_t block_rows, block_channels;
  int64_t grain;  // the fewest tasks that are worth a thread
};

}  // namespace knapper
