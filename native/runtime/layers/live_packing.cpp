#include "runtime/layers/live_packing.h"

#include <algorithm>
#include <utility>

#include "runtime/block_stage.h"

namespace knapper {

LivePacker::LivePacker(const Kernels& kernels, const GemmKernel& gemm, int64_t channels,
                       int64_t depth, int32_t zero_point)
    : kernels_(kernels), gemm_(gemm), layout_(gemm, channels, 1, depth), zero_point_(zero_point) {}

// Where a channel's weights go in words of four bytes, a panel is the transpose of those words.
template <class Weight, class Convert>
void LivePacker::pack_words(Byte* panel, int64_t width, const Block& part, Convert convert) const {
  constexpr int64_t kChannels = 16, kLength = 256, kPerWord = 4 / sizeof(Weight);
  Byte turned[kChannels][kLength];
  Weight weights[kChannels][kLength];
  for (int64_t first = 0; first < part.cols; first += kChannels) {
    for (int64_t start = 0; start < part.rows; start += kLength) {
      const int64_t count = std::min(kChannels, part.cols - first);
      const int64_t length = std::min(kLength, part.rows - start);
      Block codes = {part.data + first * part.col_step + start * part.row_step, count, length,
                     part.col_step, part.row_step};
      if (codes.col_step != 1) {
        const Block dense = {turned[0], count, length, kLength, 1};
        move_block(kernels_, dense, std::exchange(codes, dense), 1);
      }
      const int64_t words = divide_up(length, kPerWord);
      for (int64_t c = 0; c < count; ++c) {
        const Byte* row = codes.data + c * codes.row_step;
        std::fill_n(weights[c] + (words - 1) * kPerWord, kPerWord, Weight());
        std::transform(row, row + length, weights[c], convert);
      }
      move_block(kernels_,
                 {panel + (start / kPerWord * width + first) * 4, words, count, width * 4, 4},
                 {reinterpret_cast<Byte*>(weights), words, count, 4, sizeof weights[0]}, 4);
    }
  }
}

void LivePacker::pack(Byte* panels, int64_t channel, const Block& matrix) const {
  const Block part = {matrix.data + channel * matrix.col_step, matrix.rows,
                      std::min<int64_t>(gemm_.panel_width, matrix.cols - channel), matrix.row_step,
                      matrix.col_step};
  const int64_t width = round_up(part.cols, gemm_.lanes);
  Byte* panel = panels + layout_.offset_of(channel);
  const auto is = [&](WeightFormat format, int depth) {
    return gemm_.format == format && gemm_.depth == depth;
  };
  if (is(WeightFormat::f16, 1)) {
    move_block(kernels_, {panel, part.rows, part.cols, width * 2, 2}, part, 2);
  } else if (is(WeightFormat::centred_i16, 2)) {
    pack_words<int16_t>(panel, width, part, [zero = int16_t(zero_point_)](Byte code) {
      return int16_t(int8_t(code) - zero);
    });
  } else if (is(WeightFormat::offset_u8, 4)) {
    pack_words<Byte>(panel, width, part, [](Byte code) { return Byte(code ^ 0x80); });
  } else if (is(WeightFormat::i8, 4)) {
    pack_words<Byte>(panel, width, part, [](Byte code) { return code; });
  } else {
    for (int64_t c = 0; c < part.cols; ++c) {
      layout_.pack(panels, channel + c, 0, part.data + c * part.col_step, part.row_step,
                   zero_point_);
    }
  }
}

}  // namespace knapper
