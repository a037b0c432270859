// The kernels of the layers that have no weights. As in kernels.h, only plain data here.
#pragma once

#include "kernels/kernels.h"

namespace knapper {

// What becomes of each of the 256 bytes.
struct ByteMap {
  Byte table[256];
  bool only_shifts;  // it adds `shift` to an int8 code, and saturates
  int8_t shift;
};

// Blocks of one shape: the result, the source, then the operands. Their rows are dense, but an
// operand's may be one value, with a column step of 0. The result may lie where another does.
// The bits are those of `widen`, `combine` and `narrow`.
struct Stream {
  const Block* blocks;
  const Coding* codings;
};

// A dense matrix, followed by kRowSlack elements.
struct FloatRows {
  float* values;
  int64_t count, length;
};

// A norm's (x - mean) / deviation * scale + bias.
struct NormTask {
  bool centre;
  float epsilon;
  const float *scales, *biases;
  int64_t scale_pitch, bias_pitch;  // from row to row
};

// Each of `count` results is a weighted sum of `taps` runs of floats.
struct BlendTask {
  const int64_t* sources;  // in runs
  const float* weights;
  int64_t count, taps;
  int64_t length, source_pitch;
};

struct RowKernels {
  // To a block with dense rows, from one with dense columns.
  void (*transpose)(const Block& to, const Block& from, int64_t item_size);
  void (*map_bytes)(const Block& to, const Block& from, const ByteMap&);  // dense rows

  // Among float32, float16 and int8.
  void (*convert)(const Stream&);
  // (x - mean) / std with float32 operands, from float32 or uint8 to float16 or int8.
  void (*normalize)(const Stream&);
  // A sum, difference or product, clipped. An int8 result stops at the codes `low` and `high`.
  void (*combine_i8)(const Stream&, Operator, int32_t low, int32_t high);
  void (*combine_f16)(const Stream&, Operator, float low, float high);

  // These add in one fixed order, so that every instruction set gives the same bits.
  void (*softmax)(const FloatRows&);
  void (*log_softmax)(const FloatRows&, float* spare);
  void (*norm)(const FloatRows&, const NormTask&);
  // These leave a value per row, packed from the start.
  void (*sums)(const FloatRows&);
  void (*sums_of_squares)(const FloatRows&);
  void (*maxima)(const FloatRows&);
  void (*minima)(const FloatRows&);

  // Both sides are followed by kRowSlack elements.
  void (*blend)(const BlendTask&, const float* from, float* to);
};

}  // namespace knapper
