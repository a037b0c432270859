// A 3x3 convolution as 16 matrix products over tiles of 2x2 outputs. See portable/winograd.h.
#include <algorithm>

#include "runtime/layers/convolution.h"
#include "runtime/layers/packing.h"

namespace knapper {
namespace {

constexpr int kPoints = 16;
constexpr int64_t kLeastDepth = 16;
// Four times the greatest sum, 9 * 128 * 255 per channel, must fit an int32.
constexpr int64_t kMostInt8Depth = 1827;
constexpr int64_t kMostTiles = 96, kTileUnit = 6, kOperandBytesInCache = 400 << 10;

int64_t tiles_along(const Convolution& conv, int axis) {
  return divide_up(conv.output.shape[2 + axis], 2);
}

int64_t tile_count(const Convolution& conv) {
  return conv.output.shape[0] * tiles_along(conv, 0) * tiles_along(conv, 1);
}

// Twice the usual transform of a kernel's row or column. Each is a run of `depth` values.
template <class Value>
void transform(const Value* taps, int64_t step, Value* to, int64_t pitch, int64_t depth) {
  for (int64_t k = 0; k < depth; ++k) {
    const Value a = taps[k], b = taps[step + k], c = taps[2 * step + k];
    to[k] = a + a;
    to[pitch + k] = a + b + c;
    to[2 * pitch + k] = a - b + c;
    to[3 * pitch + k] = c + c;
  }
}

// Each panel of channels has its 16 points' weights in a row, since they are used in that order.
template <class Value>
void pack_points(Byte* panels, const Filter& filter, const GemmKernel& kernel) {
  const int64_t depth = filter.weights.shape[1], step = filter.weights.steps[1];
  const int64_t padded = round_up(depth, kernel.depth), width = kernel.panel_width;
  constexpr int kGroup = 4 / sizeof(Value);  // which is the kernel's depth
  std::vector<Value> taps(9 * padded), rows(12 * padded), points(kPoints * padded);
  for (int64_t c = 0; c < filter.weights.shape[0]; ++c) {
    for (int tap = 0; tap < 9; ++tap) {
      const Byte* w = filter.tap(c, tap / 3, tap % 3);
      const int32_t zero_point = filter.zero_points[c];
      for (int64_t k = 0; k < depth; ++k) {
        taps[tap * padded + k] = kGroup == 2
                                     ? Value(int8_t(w[k * step]) - zero_point)
                                     : Value(half_to_float(unaligned<uint16_t>(w + k * step)));
      }
    }
    for (int y = 0; y < 3; ++y)
      transform(&taps[3 * y * padded], padded, &rows[4 * y * padded], padded, padded);
    transform(rows.data(), 4 * padded, points.data(), 4 * padded, 4 * padded);
    Value* to = reinterpret_cast<Value*>(panels) + c / width * width * kPoints * padded +
                c % width * kGroup;
    for (int64_t i = 0; i < kPoints * padded; i += kGroup)
      std::memcpy(to + i * width, &points[i], 4);
  }
}

struct Plan {
  View input, output;
  int64_t top, left, tiles_down, tiles_across;
  const GemmKernel *stored, *product;
  const Byte *panels, *padding;
  const void *bias, *zeros;
  Epilogue epilogue;
  int64_t row_size, point_pitch;      // of the transformed inputs, in bytes
  int64_t sums_offset, spare_offset;  // in a thread's memory

  // Transforms the tile's 4x4 inputs, and says where its 2x2 outputs go.
  void spread(const Workspace& workspace, int64_t tile, Byte* to, Byte** outputs) const {
    const int64_t batch = tile / tiles_across / tiles_down;
    const int64_t y = tile / tiles_across % tiles_down * 2, x = tile % tiles_across * 2;
    const auto pixel = [&](const View& view, int64_t row, int64_t col, const Byte* outside) {
      if (uint64_t(row) >= uint64_t(view.shape[2]) || uint64_t(col) >= uint64_t(view.shape[3])) {
        return const_cast<Byte*>(outside);
      }
      return workspace.address(view) + batch * view.steps[0] + row * view.steps[2] +
             col * view.steps[3];
    };
    const Byte* pixels[kPoints];
    for (int i = 0; i < kPoints; ++i)
      pixels[i] = pixel(input, y + i / 4 - top, x + i % 4 - left, padding);
    stored->winograd.spread(pixels, input.shape[1], to, point_pitch);
    const Byte* spare = workspace.local() + spare_offset;
    for (int i = 0; i < 4; ++i) outputs[i] = pixel(output, y + i / 2, x + i % 2, spare);
  }

  void run(const Workspace& workspace, int64_t first_tile, int count, int64_t channel,
           int64_t end) const {
    Byte *const operands = workspace.local(), *const sums = operands + sums_offset;
    const int64_t width = product->panel_width, depth = input.shape[1], sum_size = 4 * width;
    const int64_t panel_size = round_up(depth, product->depth) * width * product->operand_size;
    Byte *outputs[4 * kMostTiles], *rows[kMostTiles], *results[kMostTiles];
    for (int i = 0; i < count; ++i) {
      rows[i] = operands + i * row_size;
      spread(workspace, first_tile + i, rows[i], outputs + 4 * i);
    }
    const Epilogue as_they_are = {nullptr, kNoActivation, plain(Type::f32), false, 0, 0};
    for (; channel < end; channel += width) {
      for (int64_t point = 0; point < kPoints; ++point) {
        for (int i = 0; i < count; ++i) results[i] = sums + (i * kPoints + point) * sum_size;
        const int64_t offset = point * point_pitch;
        product->run({rows, results, count, &offset, 1, depth,
                      panels + (channel / width * kPoints + point) * panel_size, 0, width, zeros,
                      nullptr, &as_they_are});
      }
      stored->winograd.gather({sums, outputs, count, channel, bias, &epilogue});
    }
  }
};

}  // namespace

bool suits_winograd(const Convolution& conv, const Kernels& kernels) {
  const bool is_int8 = conv.input.coding.type == Type::i8;
  const GemmKernel& kernel = gemm_for(kernels, conv.input.coding.type);
  const int64_t depth = conv.input.shape[1];
  for (int axis : {0, 1}) {
    if (conv.kernel(axis) != 3 || conv.stride[axis] != 1 || conv.dilation[axis] != 1) return false;
    if (conv.output.shape[2 + axis] < 4) return false;
  }
  // With few tiles, the larger weights cost more to fetch than the products save.
  return kernel.winograd.spread && conv.groups == 1 && tile_count(conv) >= (is_int8 ? 16 : 32) &&
         depth >= kLeastDepth && (!is_int8 || depth <= kMostInt8Depth) &&
         conv.output.shape[1] % kernel.panel_width == 0;
}

void add_winograd_convolution(LayerBuilder& layer, const Convolution& conv) {
  const Coding coding = conv.input.coding;
  const GemmKernel& stored = gemm_for(layer.kernels, coding.type);
  const GemmKernel& product = coding.type == Type::i8 ? stored : layer.kernels.gemm_f32;
  const int64_t depth = conv.input.shape[1], channels = conv.output.shape[1];
  const int64_t size = product.operand_size, width = product.panel_width, tiles = tile_count(conv);

  Byte* padding = layer.heap.allocate<Byte>(depth * conv.input.item_size());
  if (coding.type == Type::i8) std::memset(padding, coding.zero_point, depth);
  const void* bias = conv.filter.folded_bias(layer, 0, channels);
  const Byte* panels =
      layer.packed(kPoints * channels * round_up(depth, product.depth) * size, [&](Byte* to) {
        (size == 2 ? pack_points<int16_t> : pack_points<float>)(to, conv.filter, product);
      });

  // The extra lines keep rows and points out of each other's cache sets.
  const int64_t row_size = round_up(depth * size, 64) | 64;
  const int64_t fitting = kOperandBytesInCache / (kPoints * row_size);
  const int64_t most = std::min(tiles, std::clamp<int64_t>(fitting, 54, kMostTiles));
  const int64_t pitch = most * row_size | 64, sums_size = most * kPoints * 4 * width;
  const Plan plan = {conv.input,
                     conv.output,
                     conv.pad[0],
                     conv.pad[1],
                     tiles_along(conv, 0),
                     tiles_along(conv, 1),
                     &stored,
                     &product,
                     panels,
                     padding,
                     bias,
                     layer.heap.allocate<float>(width),
                     conv.filter.epilogue,
                     row_size,
                     pitch,
                     kPoints * pitch,
                     kPoints * pitch + sums_size};
  layer.reserve_local(plan.spare_offset + channels * conv.output.item_size());

  layer.add([=](const Workspace& workspace) {
    const int64_t threads = workspace.pool.size();
    int64_t blocks = divide_up(tiles, most);
    if (blocks > 1) blocks = round_up(blocks, threads);
    const int64_t block_tiles = std::min(round_up(divide_up(tiles, blocks), kTileUnit), most);
    blocks = divide_up(tiles, block_tiles);
    // Threads that share a block each transform its inputs.
    const int64_t share = round_up(divide_up(channels, divide_up(threads, blocks)), width);
    const int64_t shares = divide_up(channels, share);
    workspace.pool.for_ranges(blocks * shares, 1, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t first = index / shares * block_tiles, channel = index % shares * share;
        plan.run(workspace, first, int(std::min(block_tiles, tiles - first)), channel,
                 std::min(channel + share, channels));
      }
    });
  });
}

}  // namespace knapper
