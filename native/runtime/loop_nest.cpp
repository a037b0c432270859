#include "runtime/loop_nest.h"

#include "runtime/error.h"

namespace knapper {
namespace {
constexpr int64_t kTransposeTile = 64, kShortestTransposedRow = 8;
}

LoopNest::LoopNest(std::vector<View> views) : views_(std::move(views)) {
  const Dims& shape = views_[0].shape;
  for (const View& view : views_) require(view.shape == shape, "its shapes don't agree");
  std::vector<Axis> axes;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    axes.push_back({shape[i]});
    for (int v = 0; v < size(); ++v) axes.back().steps[v] = views_[v].steps[i];
  }
  std::stable_sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) {
    return std::abs(a.steps[0]) < std::abs(b.steps[0]);
  });
  for (const Axis& axis : axes) {
    bool continues = !axes_.empty();
    for (int v = 0; continues && v < size(); ++v) {
      continues = axis.steps[v] == axes_.back().steps[v] * axes_.back().size;
    }
    if (continues) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
  axes_.resize(std::max<size_t>(axes_.size(), 2));

  // In a transposition, a tile spans the axis that is dense in each of the two tensors.
  const auto dense_in_source = std::find_if(axes_.begin(), axes_.end(), [&](const Axis& axis) {
    return axis.steps[1] == views_[1].item_size();
  });
  const bool transposing = dense_in_source != axes_.begin() && dense_in_source != axes_.end();
  if (transposing) std::rotate(axes_.begin() + 1, dense_in_source, dense_in_source + 1);
  // A picture's planes are read along their length.
  if (transposing && axes_[0].size < std::min(kShortestTransposedRow, axes_[1].size)) {
    std::swap(axes_[0], axes_[1]);
  }

  Axis &cols = axes_[0], &rows = axes_[1];
  const int64_t widest =
      transposing
          ? std::max(kTransposeTile, kBlockSize / rows.size / kTransposeTile * kTransposeTile)
          : kBlockSize;
  cols.tile = std::min(cols.size, widest);
  rows.tile = std::min(rows.size, kBlockSize / cols.tile);
  for (const Axis& axis : axes_) block_count_ *= divide_up(axis.size, axis.tile);
}

bool LoopNest::repeats_along_rows(int operand) const {
  return axes_[0].size > 1 && axes_[0].steps[operand] == 0;
}

void LoopNest::locate(const Workspace& workspace, int64_t index, Block* blocks) const {
  for (int v = 0; v < size(); ++v) {
    blocks[v] = {workspace.address(views_[v]), 0, 0, axes_[1].steps[v], axes_[0].steps[v]};
  }
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Axis& axis = axes_[i];
    const int64_t tiles = divide_up(axis.size, axis.tile), start = index % tiles * axis.tile;
    index /= tiles;
    for (int v = 0; v < size(); ++v) {
      blocks[v].data += start * axis.steps[v];
      if (i < 2) (i ? blocks[v].rows : blocks[v].cols) = std::min(axis.tile, axis.size - start);
    }
  }
}

}  // namespace knapper
