// A convolution as a matrix product whose rows point into the input, so patches are never copied.
#include <algorithm>
#include <cstring>

#include "runtime/layers/convolution.h"
#include "runtime/layers/packing.h"

namespace knapper {
namespace {

bool reads_padding(const Convolution& conv) {
  for (int axis : {0, 1}) {
    if (conv.pad[axis] != 0 || conv.reach(axis) > conv.input.shape[2 + axis]) return true;
  }
  return false;
}

void fill_zeros(Byte* to, int64_t count, int64_t operand_size, int32_t zero_point) {
  if (operand_size == 2) {
    std::fill_n(reinterpret_cast<int16_t*>(to), count, int16_t(zero_point));
  } else if (operand_size == 8) {
    std::fill_n(reinterpret_cast<double*>(to), count, double(zero_point));
  } else {
    std::memset(to, zero_point, count * operand_size);
  }
}

// A dense copy of the input with its padding, in the type that the kernel multiplies.
View stage_input(LayerBuilder& layer, const Convolution& conv, const GemmKernel& kernel) {
  const View input = conv.input;
  const int64_t size = kernel.operand_size, channels = input.shape[1];
  const int64_t height = conv.reach(0), width = conv.reach(1), top = conv.pad[0],
                left = conv.pad[1];
  const Type unit = size == 1 ? Type::i8 : size == 2 ? Type::f16 : Type::f32;
  const int64_t units = channels * size / item_size(unit);
  const View staged =
      layer.scratch(plain(unit), {input.shape[0], units, height, width}, {0, 2, 3, 1});
  const int64_t first = std::clamp<int64_t>(left, 0, width);
  const int64_t end = std::clamp<int64_t>(left + input.shape[3], first, width);

  layer.add([=, &kernel](const Workspace& workspace) {
    const int64_t grain = divide_up(4 * kThreadGrain, width * channels);
    workspace.pool.for_ranges(input.shape[0] * height, grain, [&](int64_t begin, int64_t stop) {
      const int32_t zero = input.coding.zero_point;
      for (int64_t row = begin; row < stop; ++row) {
        Byte* to = workspace.address(staged) + row * staged.steps[2];
        const int64_t y = row % height - top;
        if (y < 0 || y >= input.shape[2] || first == end) {
          fill_zeros(to, width * channels, size, zero);
          continue;
        }
        fill_zeros(to, first * channels, size, zero);
        fill_zeros(to + end * staged.steps[3], (width - end) * channels, size, zero);
        Block from = {workspace.address(input) + row / height * input.steps[0] +
                          y * input.steps[2] + (first - left) * input.steps[3],
                      end - first, channels, input.steps[3], input.item_size()};
        if (from.row_step == channels * from.col_step) from.cols *= std::exchange(from.rows, 1);
        to += first * staged.steps[3];
        if (kernel.stage) {
          kernel.stage(from, to);
        } else {
          copy_block({to, from.rows, from.cols, channels, 1}, from, 1);
        }
      }
    });
  });
  return staged;
}

struct Group {
  const Byte* panels;
  const void* bias;
  const int32_t* zero_points;
  Epilogue epilogue;
};

// `taps` neighbouring taps of a kernel row make one segment.
void pack_panels(Byte* panels, const Filter& filter, const PanelLayout& layout, int64_t first,
                 int64_t channels, int64_t taps) {
  const View& w = filter.weights;
  const int64_t size = w.item_size(), depth = w.shape[1];
  std::vector<Byte> segment(taps * depth * size);
  for (int64_t c = 0; c < channels; ++c) {
    const int32_t zero_point = filter.zero_points[first + c];
    for (int64_t tap = 0; tap < w.shape[2] * w.shape[3]; tap += taps) {
      const Byte* values = filter.tap(first + c, tap / w.shape[3], tap % w.shape[3]);
      if (taps > 1) {
        copy_block({segment.data(), taps, depth, depth * size, size},
                   {const_cast<Byte*>(values), taps, depth, w.steps[3], w.steps[1]}, size);
        values = segment.data();
      }
      layout.pack(panels, c, tap / taps, values, taps > 1 ? size : w.steps[1], zero_point);
    }
  }
}

Group pack_group(LayerBuilder& layer, const Filter& filter, const PanelLayout& layout,
                 int64_t first, int64_t channels, int64_t taps) {
  int32_t* zero_points = layer.heap.allocate<int32_t>(channels);
  std::transform(&filter.zero_points[first], &filter.zero_points[first] + channels, zero_points,
                 offset_zero_point);
  const void* bias = filter.folded_bias(layer, first, channels);
  const Byte* panels = layer.packed(
      layout.size(), [&](Byte* to) { pack_panels(to, filter, layout, first, channels, taps); });
  return {panels, bias, zero_points, filter.epilogue_from(first)};
}

// Where each pixel of the output is read or written, counting through batch, rows and columns.
class PixelOrder {
 public:
  PixelOrder(const Dims& shape, int64_t batch_step, int64_t row_step, int64_t col_step)
      : height_(shape[2]),
        width_(shape[3]),
        batch_step_(batch_step),
        row_step_(row_step),
        col_step_(col_step) {
    if (row_step == width_ * col_step) width_ *= std::exchange(height_, 1);
  }

  // Calls body(pixels before, first address, length, step) for each evenly spaced run.
  template <class Body>
  void for_runs(Byte* base, int64_t first, int64_t count, Body body) const {
    for (int64_t row = first / width_, x = first % width_, done = 0; done < count; ++row, x = 0) {
      const int64_t run = std::min(count - done, width_ - x);
      body(done, base + row / height_ * batch_step_ + row % height_ * row_step_ + x * col_step_,
           run, col_step_);
      done += run;
    }
  }

  void point(Byte** pointers, Byte* base, int64_t first, int64_t count) const {
    for_runs(base, first, count, [=](int64_t done, Byte* pixel, int64_t run, int64_t step) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < run; ++i) pointers[done + i] = pixel + i * step;
    });
  }

 private:
  int64_t height_, width_, batch_step_, row_step_, col_step_;
};

// Widens `depth` values of each pixel into `dense`.
void stage_pixels(const PixelOrder& order, Byte* base, int64_t first, int count, int64_t depth,
                  int64_t size, const GemmKernel& kernel, Byte* dense) {
  const int64_t pitch = depth * kernel.operand_size;
  order.for_runs(base, first, count, [&](int64_t done, Byte* pixel, int64_t run, int64_t step) {
    const Block from = step == depth * size ? Block{pixel, 1, run * depth, 0, size}
                                            : Block{pixel, run, depth, step, size};
    kernel.stage(from, dense + done * pitch);
  });
}

}  // namespace

const GemmKernel& direct_gemm_for(const Kernels& kernels, const Convolution& conv) {
  const Type type = conv.input.coding.type;
  const int64_t channels = conv.output.shape[1] / conv.groups;
  const int64_t depth = conv.filter.weights.shape[1];
  const bool is_wide = channels >= 48 && depth >= 16 && depth * conv.kernel(1) >= 24;
  return type == Type::i8 && is_wide && kernels.wide_gemm_i8 ? *kernels.wide_gemm_i8
                                                             : gemm_for(kernels, type);
}

void add_dense_convolution(LayerBuilder& layer, const Convolution& conv) {
  const GemmKernel& kernel = direct_gemm_for(layer.kernels, conv);
  // A pointwise layer widens each block of pixels as it needs it, while that is in the cache.
  const bool pads = reads_padding(conv);
  const bool stages_blocks = kernel.stage && !pads && conv.kernel(0) * conv.kernel(1) == 1;
  const View input =
      pads || (kernel.stage && !stages_blocks) ? stage_input(layer, conv, kernel) : conv.input;
  const View output = conv.output;
  const int64_t depth = conv.filter.weights.shape[1], channels = output.shape[1] / conv.groups;

  const bool taps_adjoin = input.steps[3] * conv.dilation[1] == depth * kernel.operand_size;
  const int64_t taps = taps_adjoin ? conv.kernel(1) : 1;
  Dims offsets;
  for (int64_t y = 0; y < conv.kernel(0); ++y) {
    for (int64_t x = 0; x < conv.kernel(1); x += taps) {
      offsets.push_back(y * conv.dilation[0] * input.steps[2] +
                        x * conv.dilation[1] * input.steps[3]);
    }
  }
  const int64_t segments = offsets.size(), length = taps * depth;
  const PanelLayout layout(kernel, channels, segments, length);
  std::vector<Group> groups;
  for (int64_t g = 0; g < conv.groups; ++g) {
    groups.push_back(pack_group(layer, conv.filter, layout, g * channels, channels, taps));
  }

  const int64_t pixels = output.count() / output.shape[1];
  const PixelOrder sources(output.shape, input.steps[0], input.steps[2] * conv.stride[0],
                           input.steps[3] * conv.stride[1]);
  const PixelOrder results(output.shape, output.steps[0], output.steps[2], output.steps[3]);
  const int64_t group_step = depth * (stages_blocks ? input.item_size() : kernel.operand_size);
  const int64_t most_rows = std::min<int64_t>(pixels, kMaxGemmRows);
  const int64_t pitch = depth * kernel.operand_size;
  const int64_t staged = stages_blocks ? round_up(most_rows * pitch, 64) : 0;
  layer.reserve_local(staged +
                      (kernel.scratch_size ? kernel.scratch_size(most_rows, segments, length) : 0));
  layer.add([=, &kernel](const Workspace& workspace) {
    const GemmTiling tiling(kernel, pixels, channels, segments * length, workspace.pool.size());
    const int64_t per_block = groups.size() * tiling.channel_blocks;
    std::vector<int64_t> prepared(workspace.pool.size(), -1);  // the rows in each thread's memory
    workspace.pool.for_ranges(
        tiling.row_blocks * per_block, tiling.grain, [&](int64_t begin, int64_t end) {
          Byte *rows[kMaxGemmRows], *outputs[kMaxGemmRows];
          Byte* const local = workspace.local();
          for (int64_t index = begin; index < end; ++index) {
            const int64_t first = index / per_block * tiling.block_rows;
            const int64_t g = index % per_block / tiling.channel_blocks;
            const int64_t channel = index % tiling.channel_blocks * tiling.block_channels;
            const int count = int(std::min(tiling.block_rows, pixels - first));
            Byte* const source = workspace.address(input) + g * group_step;
            const int64_t block = index / tiling.channel_blocks;
            const bool repeats = std::exchange(prepared[ThreadPool::member()], block) == block;
            if (stages_blocks) {
              if (!repeats) {
                stage_pixels(sources, source, first, count, depth, input.item_size(), kernel,
                             local);
              }
              for (int i = 0; i < count; ++i) rows[i] = local + i * pitch;
            } else {
              sources.point(rows, source, first, count);
            }
            results.point(outputs, workspace.address(output) + g * channels * output.item_size(),
                          first, count);
            const Group& group = groups[g];
            kernel.run({rows, outputs, count, offsets.data(), segments, length,
                        group.panels + layout.offset_of(channel), channel,
                        std::min(channel + tiling.block_channels, channels), group.bias,
                        group.zero_points, &group.epilogue, local + staged, repeats});
          }
        });
  });
}

}  // namespace knapper
