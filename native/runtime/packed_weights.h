// Weights in the form that the kernels read: from a program's `packed` record, or packed afresh.
#pragma once

#include <functional>

#include "runtime/memory.h"
#include "runtime/records.h"

namespace knapper {

// Raise this whenever the content of a piece changes for any instruction set.
constexpr int64_t kPackingVersion = 4;

class PackedWeights {
 public:
  struct Piece {
    int64_t layer;
    Span bytes;
  };

  // A record that is malformed, or for other kernels, is left unused. Pieces that lie in `kept`
  // are used there, and others are copied.
  PackedWeights(const std::vector<Record>& records, const Kernels& kernels, const KeptPart& kept);

  // Where one of these has the content of a new piece, it is used instead. They must outlast it.
  void share(std::vector<Piece> pieces) { shared_ = std::move(pieces); }
  void start_layer(int64_t layer);
  // The layer's next piece. Unless one of this size is stored, `pack` fills zeroed memory.
  const Byte* next(Heap& heap, int64_t size, const std::function<void(Byte*)>& pack);

  // Of the pieces that are not in the heap.
  const std::shared_ptr<const void>& owner() const { return owner_; }
  const std::vector<Piece>& handed_out() const { return handed_out_; }
  // Those, as the `data` of a record.
  std::vector<Byte> joined() const;

 private:
  std::vector<Piece> stored_, shared_, handed_out_;
  std::shared_ptr<const void> owner_;
  size_t position_ = 0;  // in `stored_`
  int64_t layer_ = 0;
};

}  // namespace knapper
