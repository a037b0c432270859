// The product of two activations. The right one is packed as weights on every run.
#include <algorithm>

#include "runtime/layers/filter.h"
#include "runtime/layers/layers.h"
#include "runtime/layers/packing.h"

namespace knapper {
namespace {

Byte* matrix_at(const Workspace& workspace, const View& view, int64_t batch) {
  Byte* matrix = workspace.address(view);
  for (int axis = view.rank() - 3; axis >= 0; batch /= view.shape[axis--]) {
    matrix += batch % view.shape[axis] * view.steps[axis];
  }
  return matrix;
}

View with_batches(const View& view, Dims batches) {
  batches.insert(batches.end(), view.shape.end() - 2, view.shape.end());
  return view.broadcast(batches);
}

template <class Code>
int64_t centred_sum(const Byte* codes, int64_t step, int64_t count, int32_t zero_point) {
  int64_t sum = -zero_point * count;
  for (int64_t k = 0; k < count; ++k) sum += unaligned<Code>(codes + k * step);
  return sum;
}

}  // namespace

void build_matmul(LayerBuilder& layer) {
  const int rank = layer.output().rank(), left_rank = layer.input(0).rank();
  require(rank >= 2 && left_rank >= 2 && layer.input(1).rank() >= 2,
          "its tensors are not matrices");
  const View output = layer.output_dense_along(rank, rank - 1);
  const Dims batch_shape(output.shape.begin(), output.shape.end() - 2);
  const View left = with_batches(layer.input_dense_along(0, left_rank, left_rank - 1), batch_shape);
  const View second = layer.input(1);
  const View right = with_batches(
      second.coding.type == Type::u8 ? layer.staged_input(second) : second, batch_shape);
  const int64_t batches = count_of(batch_shape), rows = output.shape[rank - 2];
  const int64_t channels = output.shape[rank - 1], depth = left.shape[rank - 1];
  require(left.shape[rank - 2] == rows && right.shape[rank - 2] == depth &&
              right.shape[rank - 1] == channels,
          "its shapes don't agree");
  require(left.coding.type == right.coding.type && left.coding.type != Type::f32,
          "its types don't agree");

  const Type type = left.coding.type;
  require(type != Type::i16 || depth <= kMaxWideDepth, "it sums too many int16 products");
  const GemmKernel& kernel = gemm_for(layer.kernels, type);
  const PanelLayout layout(kernel, channels, 1, depth);
  const Epilogue epilogue =
      make_epilogue(layer.heap, left.coding,
                    std::vector<float>(is_quantized(type) ? channels : 0, right.coding.scale),
                    layer.activation(), output.coding);
  int32_t* zero_points = layer.heap.allocate<int32_t>(channels);
  std::fill_n(zero_points, channels, offset_zero_point(right.coding.zero_point));
  const View panels = layer.scratch(plain(Type::i8), {batches, round_up(layout.size(), 64)});
  const View biases = layer.scratch(
      plain(Type::f32), {batches, round_up(channels, 64) * (type == Type::i16 ? 2 : 1)});
  const View staged = layer.scratch(
      plain(Type::i8), {batches, rows, kernel.stage ? depth * kernel.operand_size : 1});

  layer.add([=, &kernel](const Workspace& workspace) {
    const int64_t grain = divide_up(kThreadGrain, channels * depth);
    workspace.pool.for_ranges(batches, grain, [&](int64_t begin, int64_t end) {
      const int64_t step = right.steps[rank - 2];
      for (int64_t batch = begin; batch < end; ++batch) {
        const Byte* matrix = matrix_at(workspace, right, batch);
        Byte* bias = workspace.address(biases) + batch * biases.steps[0];
        for (int64_t c = 0; c < channels; ++c) {
          const Byte* column = matrix + c * right.steps[rank - 1];
          layout.pack(workspace.address(panels) + batch * panels.steps[0], c, 0, column, step,
                      right.coding.zero_point);
          if (type == Type::i16) {
            const int64_t sum = centred_sum<int16_t>(column, step, depth, right.coding.zero_point);
            reinterpret_cast<double*>(bias)[c] = double(sum * -left.coding.zero_point);
          } else {
            const int64_t sum = centred_sum<int8_t>(column, step, type == Type::i8 ? depth : 0,
                                                    right.coding.zero_point);
            reinterpret_cast<uint32_t*>(bias)[c] = uint32_t(sum * -left.coding.zero_point);
          }
        }
        if (!kernel.stage) continue;
        kernel.stage({matrix_at(workspace, left, batch), rows, depth, left.steps[rank - 2],
                      left.item_size()},
                     workspace.address(staged) + batch * staged.steps[0]);
      }
    });
  });

  layer.add([=, &kernel](const Workspace& workspace) {
    const GemmTiling tiling(kernel, rows, channels, depth,
                            int(divide_up(workspace.pool.size(), batches)));
    const int64_t per_batch = tiling.row_blocks * tiling.channel_blocks;
    workspace.pool.for_ranges(batches * per_batch, tiling.grain, [&](int64_t begin, int64_t end) {
      Byte *sources[kMaxGemmRows], *outputs[kMaxGemmRows];
      for (int64_t index = begin; index < end; ++index) {
        const int64_t batch = index / per_batch;
        const int64_t first = index % per_batch / tiling.channel_blocks * tiling.block_rows;
        const int64_t channel = index % tiling.channel_blocks * tiling.block_channels;
        const int count = int(std::min(tiling.block_rows, rows - first));
        Byte* source = kernel.stage ? workspace.address(staged) + batch * staged.steps[0]
                                    : matrix_at(workspace, left, batch);
        const int64_t source_step = kernel.stage ? staged.steps[1] : left.steps[rank - 2];
        Byte* result = matrix_at(workspace, output, batch);
        for (int i = 0; i < count; ++i) {
          sources[i] = source + (first + i) * source_step;
          outputs[i] = result + (first + i) * output.steps[rank - 2];
        }
        const int64_t offset = 0;
        kernel.run({sources, outputs, count, &offset, 1, depth,
                    workspace.address(panels) + batch * panels.steps[0] + layout.offset_of(channel),
                    channel, std::min(channel + tiling.block_channels, channels),
                    workspace.address(biases) + batch * biases.steps[0], zero_points, &epilogue});
      }
    });
  });
}

}  // namespace knapper
