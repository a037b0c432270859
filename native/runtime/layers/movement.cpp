// Layers that only move values. Each is a list of strided copies.
#include <algorithm>

#include "runtime/layers/layers.h"

namespace knapper {
namespace {

enum class PadMode { constant, edge, reflect, wrap };

// The inside index that stands for position `at` of an axis of `size`.
int64_t padding_source(PadMode mode, int64_t at, int64_t size) {
  if (mode == PadMode::edge || size == 1) return std::clamp<int64_t>(at, 0, size - 1);
  const int64_t period = mode == PadMode::wrap ? size : 2 * (size - 1);
  const int64_t phase = (at % period + period) % period;
  return phase < size ? phase : period - phase;
}

// Copies source[indices] to destination from `first` on, a run of equal strides at a time.
void copy_indexed(LayerBuilder& layer, const View& destination, int64_t first, const View& source,
                  int axis, const Dims& indices) {
  for (size_t begin = 0, end; begin < indices.size(); begin = end) {
    end = begin + 1;
    const int64_t stride = end < indices.size() ? indices[end] - indices[begin] : 1;
    while (end < indices.size() && indices[end] - indices[end - 1] == stride) ++end;
    layer.copy(destination.sliced(axis, first + begin, end - begin),
               source.sliced(axis, indices[begin], end - begin, stride));
  }
}

int common_axis(const LayerBuilder& layer, const View& input, const View& output) {
  require(input.rank() == output.rank(), "its ranks don't agree");
  return int(layer.record.integer("axis", 0, output.rank() - 1));
}

}  // namespace

void build_expand(LayerBuilder& layer) {
  layer.copy(layer.output(), layer.input(0).broadcast(layer.output().shape));
}

void build_reshape(LayerBuilder& layer) {
  const View input = layer.input(0), output = layer.output();
  if (const auto source = input.reshaped(output.shape)) return layer.copy(output, *source);
  if (const auto destination = output.reshaped(input.shape)) return layer.copy(*destination, input);
  layer.copy(output, *layer.staged_input(input).reshaped(output.shape));
}

void build_transpose(LayerBuilder& layer) {
  layer.copy(layer.output(), layer.input(0).transposed(layer.record.ints("perm", 0, kMaxRank)));
}

void build_slice(LayerBuilder& layer) {
  View source = layer.input(0);
  const View output = layer.output();
  require(source.rank() == output.rank(), "its ranks don't agree");
  const Dims starts = layer.record.ints("starts", 0, kMaxSize, output.rank());
  const Dims steps = layer.record.ints("steps", -kMaxSize, kMaxSize, output.rank());
  for (int axis = 0; axis < output.rank(); ++axis) {
    source = source.sliced(axis, starts[axis], output.shape[axis], steps[axis]);
  }
  layer.copy(output, source);
}

void build_gather(LayerBuilder& layer) {
  const View input = layer.input(0), output = layer.output();
  const int axis = common_axis(layer, input, output);
  copy_indexed(layer, output, 0, input, axis,
               layer.record.ints("indices", 0, kMaxSize, output.shape[axis]));
}

void build_concat(LayerBuilder& layer) {
  const View output = layer.output();
  int64_t filled = 0;
  for (size_t i = 0; i < layer.input_count(); ++i) {
    const View part = layer.input(i);
    const int axis = common_axis(layer, part, output);
    layer.copy(output.sliced(axis, filled, part.shape[axis]), part);
    filled += part.shape[axis];
  }
}

void build_pad(LayerBuilder& layer) {
  const View input = layer.input(0), output = layer.output();
  const int rank = output.rank();
  require(input.rank() == rank, "its ranks don't agree");
  const Dims pads = layer.record.ints("pads", 0, kMaxWindow, 2 * rank);
  const auto mode = layer.choice<PadMode>("mode", {{"constant", PadMode::constant},
                                                   {"edge", PadMode::edge},
                                                   {"reflect", PadMode::reflect},
                                                   {"wrap", PadMode::wrap}});
  float* value = layer.heap.allocate<float>(1);
  *value = layer.record.real("value");

  // `grown[a]` is the output with the axes from `a` on not yet padded.
  std::vector<View> grown(rank + 1, output);
  for (int axis = rank - 1; axis >= 0; --axis) {
    require(output.shape[axis] == pads[axis] + input.shape[axis] + pads[rank + axis],
            "its output has the wrong shape");
    grown[axis] = grown[axis + 1].sliced(axis, pads[axis], input.shape[axis]);
  }
  layer.copy(grown[0], input);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = input.shape[axis], before = pads[axis];
    for (const auto& [first, length] :
         {std::pair(int64_t(0), before), {before + size, pads[rank + axis]}}) {
      if (length == 0) continue;
      if (mode == PadMode::constant) {
        const View border = grown[axis + 1].sliced(axis, first, length);
        layer.copy(border, view_of(value, plain(Type::f32), {}).broadcast(border.shape));
        continue;
      }
      Dims indices(length);
      for (int64_t i = 0; i < length; ++i)
        indices[i] = padding_source(mode, first + i - before, size);
      copy_indexed(layer, grown[axis + 1], first, grown[axis], axis, indices);
    }
  }
}

}  // namespace knapper
