#include "runtime/packed_weights.h"

#include <algorithm>

#include "runtime/error.h"

namespace knapper {
namespace {

constexpr int64_t kAlignment = 64;

std::vector<PackedWeights::Piece> read_pieces(const Record& record, const Kernels& kernels) {
  if (record.text("isa") != kernels.name ||
      record.integer("version", 0, INT64_MAX) != kPackingVersion) {
    return {};
  }
  const Span data = record.bytes("data");
  const Dims sizes = record.ints("sizes", 1, data.size);
  const Dims layers = record.ints("layers", 0, INT64_MAX, sizes.size());
  std::vector<PackedWeights::Piece> pieces;
  int64_t offset = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (offset + sizes[i] + kOverRead > data.size) return {};
    pieces.push_back({layers[i], {data.data + offset, sizes[i]}});
    offset += round_up(sizes[i], kAlignment);
  }
  return pieces;
}

}  // namespace

PackedWeights::PackedWeights(const std::vector<Record>& records, const Kernels& kernels,
                             const KeptPart& kept) {
  for (const Record& record : records) {
    if (record.kind() != "packed" || !stored_.empty()) continue;
    try {
      stored_ = read_pieces(record, kernels);
    } catch (const Error&) {
      // It may be another version's, and the file is complete without it.
    }
  }
  if (stored_.empty() || !kept.owner) return;
  // A kept part always runs to the end of the file.
  const int64_t offset = stored_[0].bytes.data - kept.original.data;
  if (offset < 0 || reinterpret_cast<uintptr_t>(kept.data + offset) % kAlignment) return;
  for (Piece& piece : stored_)
    piece.bytes.data = kept.data + (piece.bytes.data - kept.original.data);
  owner_ = kept.owner;
}

void PackedWeights::start_layer(int64_t layer) {
  layer_ = layer;
  while (position_ < stored_.size() && stored_[position_].layer < layer) ++position_;
}

const Byte* PackedWeights::next(Heap& heap, int64_t size, const std::function<void(Byte*)>& pack) {
  const Byte* piece = nullptr;
  if (position_ < stored_.size() && stored_[position_].layer == layer_) {
    const Span stored = stored_[position_++].bytes;
    if (stored.size == size) piece = stored.data;
  }
  bool lasts = piece && owner_;
  std::vector<Byte> draft;
  if (!piece && !shared_.empty()) {
    draft.resize(size);
    pack(draft.data());
    const auto twin = std::find_if(shared_.begin(), shared_.end(), [&](const Piece& other) {
      return other.bytes.size == size && std::equal(draft.begin(), draft.end(), other.bytes.data);
    });
    lasts = twin != shared_.end();
    piece = lasts ? twin->bytes.data : draft.data();
  }
  if (!lasts) {
    Byte* own = heap.allocate<Byte>(size);
    if (piece) {
      std::copy_n(piece, size, own);
    } else {
      pack(own);
    }
    piece = own;
  }
  handed_out_.push_back({layer_, {piece, size}});
  return piece;
}

std::vector<Byte> PackedWeights::joined() const {
  std::vector<Byte> data;
  for (const Piece& piece : handed_out_) {
    data.insert(data.end(), piece.bytes.data, piece.bytes.data + piece.bytes.size);
    data.resize(round_up(data.size(), kAlignment));
  }
  data.resize(data.size() + kOverRead);
  return data;
}

}  // namespace knapper
