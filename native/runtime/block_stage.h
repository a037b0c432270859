// Lets a kernel that needs dense rows work on blocks of any layout.
#pragma once

#include "kernels/row_kernels.h"
#include "runtime/loop_nest.h"

namespace knapper {

// As copy_block, but a transposition goes through its kernel.
void move_block(const Kernels& kernels, const Block& to, const Block& from, int64_t item_size);

// Dense stand-ins for those of a loop nest's blocks that need one. The first block is the result.
class BlockStage {
 public:
  // Rows shorter than `shortest_row` are joined into one. Longer rows stay as they are if they
  // repeat one value, from the block `first_repeating` on.
  BlockStage(const Kernels& kernels, const LoopNest& nest, const Block* blocks,
             int64_t shortest_row, int first_repeating);

  const Block* blocks() const { return blocks_; }
  // Takes the result to its place.
  void finish() const;

 private:
  const Kernels& kernels_;
  Block result_;
  int64_t result_size_;
  Block blocks_[LoopNest::kMaxOperands];
  alignas(64) Byte room_[LoopNest::kMaxOperands][LoopNest::kBlockSize * sizeof(float)];
};

}  // namespace knapper
