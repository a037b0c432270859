// The product of two activations. The right one is packed as weights on every run.
#include <algorithm>

#include "runtime/layers/filter.h"
#include "runtime/layers/layers.h"
#include "runtime/layers/live_packing.h"

namespace knapper {
namespace {

// A kernel gets so few rows at a time that they and their outputs stay in the cache.
constexpr int64_t kRowsAtOnce = 48, kLongRow = 2048;  // the latter in bytes
static_assert(kRowsAtOnce <= kMaxGemmRows);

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

// What a column adds to each of its sums, since the kernel multiplies the left codes as stored.
void store_bias(Byte* biases, int64_t channel, const Block& matrix, const Coding& right,
                int32_t left_zero_point) {
  const Byte* column = matrix.data + channel * matrix.col_step;
  if (right.type == Type::i16) {
    const int64_t sum =
        centred_sum<int16_t>(column, matrix.row_step, matrix.rows, right.zero_point);
    reinterpret_cast<double*>(biases)[channel] = double(sum * -left_zero_point);
  } else {
    const int64_t sum = centred_sum<int8_t>(column, matrix.row_step, matrix.rows, right.zero_point);
    reinterpret_cast<uint32_t*>(biases)[channel] = uint32_t(sum * -left_zero_point);
  }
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
  const LivePacker packer(layer.kernels, kernel, channels, depth, right.coding.zero_point);
  const Epilogue epilogue =
      make_epilogue(layer.heap, left.coding,
                    std::vector<float>(is_quantized(type) ? channels : 0, right.coding.scale),
                    layer.activation(), output.coding);
  int32_t* zero_points = layer.heap.allocate<int32_t>(channels);
  std::fill_n(zero_points, channels, offset_zero_point(right.coding.zero_point));
  const View panels =
      layer.scratch(plain(Type::i8), {batches, round_up(packer.layout().size(), 64)});
  const int32_t left_zero_point = is_quantized(type) ? left.coding.zero_point : 0;
  const Dims bias_shape = {batches, round_up(channels, 64) * (type == Type::i16 ? 2 : 1)};
  const View biases = left_zero_point ? layer.scratch(plain(Type::f32), bias_shape)
                                      : view_of(layer.heap.allocate<float>(bias_shape[1]),
                                                plain(Type::f32), {bias_shape[1]})
                                            .broadcast(bias_shape);
  const int64_t row_size = depth * kernel.operand_size;
  const int64_t rows_at_once = std::min(rows, row_size < kLongRow ? kRowsAtOnce : kRowsAtOnce / 2);
  if (kernel.stage) layer.reserve_local(rows_at_once * row_size);

  layer.add([=, width = kernel.panel_width](const Workspace& workspace) {
    const int64_t per_batch = divide_up(channels, width);
    const int64_t grain = divide_up(kThreadGrain, width * depth);
    workspace.pool.for_ranges(batches * per_batch, grain, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t batch = index / per_batch, first = index % per_batch * width;
        const Block matrix = {matrix_at(workspace, right, batch), depth, channels,
                              right.steps[rank - 2], right.steps[rank - 1]};
        packer.pack(workspace.address(panels) + batch * panels.steps[0], first, matrix);
        for (int64_t c = first; left_zero_point && c < std::min(first + width, channels); ++c) {
          store_bias(workspace.address(biases) + batch * biases.steps[0], c, matrix, right.coding,
                     left_zero_point);
        }
      }
    });
  });

  layer.add([=, &kernel](const Workspace& workspace) {
    const GemmTiling tiling(kernel, rows, channels, depth,
                            int(divide_up(workspace.pool.size(), batches)));
    const int64_t per_batch = tiling.row_blocks * tiling.channel_blocks;
    workspace.pool.for_ranges(batches * per_batch, tiling.grain, [&](int64_t begin, int64_t end) {
      Byte *sources[kRowsAtOnce], *outputs[kRowsAtOnce], *staged = workspace.local();
      for (int64_t index = begin; index < end; ++index) {
        const int64_t batch = index / per_batch;
        const int64_t first = index % per_batch / tiling.channel_blocks * tiling.block_rows;
        const int64_t stop = std::min(first + tiling.block_rows, rows);
        const int64_t channel = index % tiling.channel_blocks * tiling.block_channels;
        Byte *source = matrix_at(workspace, left, batch),
             *result = matrix_at(workspace, output, batch);
        const Byte* weights = workspace.address(panels) + batch * panels.steps[0] +
                              packer.layout().offset_of(channel);
        const int64_t step = left.steps[rank - 2], offset = 0;
        for (int64_t row = first; row < stop; row += rows_at_once) {
          const int count = int(std::min(rows_at_once, stop - row));
          if (kernel.stage)
            kernel.stage({source + row * step, count, depth, step, left.item_size()}, staged);
          for (int i = 0; i < count; ++i) {
            sources[i] = kernel.stage ? staged + i * row_size : source + (row + i) * step;
            outputs[i] = result + (row + i) * output.steps[rank - 2];
          }
          kernel.run({sources, outputs, count, &offset, 1, depth, weights, channel,
                      std::min(channel + tiling.block_channels, channels),
                      workspace.address(biases) + batch * biases.steps[0], zero_points, &epilogue});
        }
      }
    });
  });
}

}  // namespace knapper
