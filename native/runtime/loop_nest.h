// Walks several views of one shape together, a small matrix at a time.
#pragma once

#include <algorithm>
#include <array>

#include "runtime/memory.h"
#include "runtime/step.h"

namespace knapper {

class LoopNest {
 public:
  static constexpr int kMaxOperands = 4;
  static constexpr int64_t kBlockSize = 2048;  // elements; a few float copies fit the L1 cache

  // The first view is the destination, and decides the order of the loops.
  explicit LoopNest(std::vector<View> views);

  const View& view(int operand) const { return views_[operand]; }
  int size() const { return int(views_.size()); }
  // Whether each row of its blocks is one value.
  bool repeats_along_rows(int operand) const;

  // Calls body(blocks), with one block per view.
  template <class Body>
  void run(const Workspace& workspace, const Body& body) const {
    const int64_t grain = divide_up(kThreadGrain, axes_[0].tile * axes_[1].tile);
    workspace.pool.for_ranges(block_count_, grain, [&](int64_t begin, int64_t end) {
      Block blocks[kMaxOperands];
      for (int64_t index = begin; index < end; ++index) {
        locate(workspace, index, blocks);
        body(blocks);
      }
    });
  }

 private:
  struct Axis {
    int64_t size = 1, tile = 1;
    std::array<int64_t, kMaxOperands> steps{};
  };
  void locate(const Workspace& workspace, int64_t index, Block* blocks) const;

  std::vector<View> views_;
  std::vector<Axis> axes_;  // innermost first: columns, rows, then the rest
  int64_t block_count_ = 1;
};

}  // namespace knapper
