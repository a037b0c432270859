#include "runtime/block_stage.h"

#include <utility>

#include "runtime/elementwise.h"

namespace knapper {
namespace {

Block flipped(const Block& block) {
  return {block.data, block.cols, block.rows, block.col_step, block.row_step};
}

Block dense_like(const Block& block, const Byte* data, int64_t size) {
  return {const_cast<Byte*>(data), block.rows, block.cols, block.cols * size, size};
}

}  // namespace

void move_block(const Kernels& kernels, const Block& to, const Block& from, int64_t size) {
  if (to.col_step == size && from.col_step != size && from.row_step == size) {
    kernels.rows->transpose(to, from, size);
  } else if (from.col_step == size && to.col_step != size && to.row_step == size) {
    kernels.rows->transpose(flipped(to), flipped(from), size);
  } else {
    copy_block(to, from, size);
  }
}

BlockStage::BlockStage(const Kernels& kernels, const LoopNest& nest, const Block* blocks,
                       int64_t shortest_row, int first_repeating)
    : kernels_(kernels), result_(blocks[0]), result_size_(nest.view(0).item_size()) {
  const bool joined = result_.cols < shortest_row && result_.rows > 1;
  for (int v = 0; v < nest.size(); ++v) {
    Block& block = blocks_[v] = blocks[v];
    const int64_t size = nest.view(v).item_size();
    const bool dense = block.col_step == size && (!joined || block.row_step == block.cols * size);
    const bool repeats = v >= first_repeating && !block.col_step && (!joined || !block.row_step);
    if (!dense && !repeats) {
      block = dense_like(block, room_[v], size);
      if (v > 0) move_block(kernels, block, blocks[v], size);
    }
    if (joined) block.cols *= std::exchange(block.rows, 1);
  }
}

void BlockStage::finish() const {
  if (blocks_[0].data != room_[0]) return;
  move_block(kernels_, result_, dense_like(result_, room_[0], result_size_), result_size_);
}

}  // namespace knapper
