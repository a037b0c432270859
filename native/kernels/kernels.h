// What the runtime asks of an instruction set. Only plain data here: inline code in this header
// would be compiled with one set's flags and could be linked into another's path.
#pragma once

#include <cstddef>
#include <cstdint>

namespace knapper {

using Byte = unsigned char;

// Kernels may read, but never use, this many bytes past the end of a tensor or a packed array.
constexpr int64_t kOverRead = 256;
// Float buffers handed to row kernels have room for this many elements past their end.
constexpr int64_t kRowSlack = 16;
constexpr int kMaxGemmRows = 192;

enum class Type { f32, f16, i8, u8, i16 };

// real = (stored - zero_point) * scale
struct Coding {
  Type type;
  float scale;
  int32_t zero_point;
};

// A strided matrix. Steps are in bytes, and may be zero or negative.
struct Block {
  Byte* data;
  int64_t rows, cols;
  int64_t row_step, col_step;
};

enum class Function {
  none,
  clip,
  leaky_relu,
  sigmoid,
  tanh,
  silu,
  hard_sigmoid,
  hard_swish,
  gelu,
  gelu_tanh,
  mish,
  softplus,
  elu,
  exp,
  log,
  sqrt,
  abs,
  erf,
  pow
};

struct Activation {
  Function function;
  float alpha, beta;
};

enum class Operator { add, sub, mul, div, max, min, prelu };

// A sum or a conversion that takes a layer's outputs, rounded as if they had been stored.
struct Follower {
  Coding output;  // int8 or float16, as is the addend
  bool adds;
  Coding addend;
  int64_t addend_offset;  // from an output's address
  float low, high;        // where real values stop, or codes
};

// Turns a layer's sums into its stored outputs.
struct Epilogue {
  const float* multipliers;  // per channel for integer sums; null for float sums
  Activation activation;
  Coding output;  // f32 stands for the sums as they are: int32 or float
  bool direct;    // the multipliers lead straight to int8 codes, which stop at low and high
  int32_t low, high;
  const Follower* follower = nullptr;  // then the outputs' addresses are the follower's
  const Byte* discarded = nullptr;     // an address that stands for no output, and has no addend
};

// How a kernel wants its weights: w, w + 128, w - zero point, or real values.
enum class WeightFormat { i8, offset_u8, centred_i16, centred_f32, f16, f32 };

// Each row is a receptive field: `segments` runs of `length` operands at fixed offsets.
struct GemmTask {
  const Byte* const* rows;
  Byte* const* outputs;  // per row, where channel 0 goes
  int row_count;
  const int64_t* segment_offsets;
  int64_t segments, length;
  const Byte* panels;  // the panel that starts at first_channel, then those after it
  int64_t first_channel, end_channel;
  const void* bias;            // per channel: int32 for int8, double for int16, or float
  const int32_t* zero_points;  // of 8-bit weights, plus 128
  const Epilogue* epilogue;
  Byte* scratch = nullptr;    // if the kernel asks for it
  bool repeats_rows = false;  // those of the last task that had this scratch
};

// One panel's products for some Winograd tiles, as [point][tile][channel].
struct WinogradSums {
  const Byte* sums;
  int64_t point_pitch;
  Byte* const* outputs;  // each tile's pixels
  int64_t tiles, channel;
  const void* bias;
  const Epilogue* epilogue;
};

// Null where the direct way is faster.
struct WinogradKernel {
  int side;  // of a tile's outputs. It has (side + 2)^2 inputs, and as many points.
  // From the stored pixels to a row of operands per point, `pitch` bytes apart and padded to 64.
  void (*spread)(const Byte* const* pixels, int64_t channels, Byte* to, int64_t pitch);
  void (*multiply)(const GemmTask&);  // int16 or float, by one panel, into the first output
  void (*gather)(const WinogradSums&);
};

// A panel holds [segment][length / depth][channel][depth], its channels padded to `lanes`.
struct GemmKernel {
  WeightFormat format;
  int panel_width, lanes, depth;
  int operand_size;
  void (*stage)(const Block& source, Byte* dense);  // null: operands are read as stored
  void (*run)(const GemmTask&);
  WinogradKernel small_winograd, large_winograd;
  int64_t (*scratch_size)(int64_t rows, int64_t segments, int64_t length) = nullptr;
};

// One output row of a depthwise convolution.
struct DepthwiseTask {
  const Byte* const* rows;  // per kernel row; null where it lies in the padding
  int64_t kernel_height, kernel_width, stride, dilation, pad_left;
  int64_t input_width, input_step, output_width, output_step;
  int64_t channels;
  const Byte* padding;  // a pixel of the input's zero
  const void*
      weights;  // [channels / 16][tap][16]: floats, or w - zero point (int8: in the low half)
  const void* bias;
  Byte* output;
  const Epilogue* epilogue;
};
constexpr int kDepthwiseGroup = 16;

// What a group's weights are in place of single taps.
enum class TapFormat {
  // Three columns of w + 128, a byte per row, and then such a column of zero points.
  columns,
  // Pairs of w - zero point: each column's upper two, then 0 and the lowest row's three. The
  // channels' order is 0-3, 8-11, 4-7, 12-15.
  pairs
};

// Optional, for int8 at strides 1 and 2 without dilation.
struct Depthwise3x3 {
  TapFormat format;
  void (*run)(const DepthwiseTask&);
};

// The part of a pooling window that lies inside the input. Each element is a pixel's channels.
struct Window {
  Block pixels;
  int64_t channels;
};

struct RowKernels;

struct Kernels {
  const char* name;
  void (*widen)(const Block& source, const Coding&, float* values);
  void (*narrow)(const float* values, const Coding&, const Block& destination);
  void (*activate)(const Activation&, float* values, int64_t count);
  void (*combine)(Operator, float* values, const float* operands, int64_t count);
  void (*max_window_i8)(const Window&, Byte* output);
  void (*reduce_window)(const Window&, const Coding&, Operator add_or_max, float* values);
  void (*depthwise_i8)(const DepthwiseTask&);
  void (*depthwise_f16)(const DepthwiseTask&);
  void (*depthwise_i16)(const DepthwiseTask&);
  Depthwise3x3 depthwise_3x3_i8;
  GemmKernel gemm_i8, gemm_f16, gemm_i16;
  const RowKernels* rows;
  // Optional. It first prepares each block of rows, and so is the faster for many channels.
  const GemmKernel* wide_gemm_i8 = nullptr;
};

float half_to_float(uint16_t bits);
uint16_t float_to_half(float value);

const Kernels& scalar_kernels();
const Kernels& avx2_kernels();
const Kernels& avxvnni_kernels();
const Kernels& avx512_kernels();
const Kernels& neon_kernels();
const Kernels& dotprod_kernels();

}  // namespace knapper
