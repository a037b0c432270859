// A 3x3 convolution as a matrix product for each point of a tile. See portable/winograd_*.h.
#include <algorithm>
#include <cstring>

#include "runtime/layers/convolution.h"
#include "runtime/layers/winograd_weights.h"

namespace knapper {
namespace {

constexpr int kMostPoints = 36, kMostOutputs = 16;
constexpr int64_t kLeastDepth = 16;
// With small tiles four times the greatest sum, 9 * 128 * 255 per channel, must fit an int32.
constexpr int64_t kMostInt8Depth = 1827;
constexpr int64_t kFewestTiles = 54, kMostTiles = 96;  // of a block
constexpr int64_t kOperandBytesInCache = 400 << 10;

int64_t tiles_along(const Convolution& conv, int axis, int side) {
  return divide_up(conv.output.shape[2 + axis], side);
}

int64_t tile_count(const Convolution& conv, int side) {
  return conv.output.shape[0] * tiles_along(conv, 0, side) * tiles_along(conv, 1, side);
}

struct Plan {
  View input, output;
  int64_t top, left, tiles_down, tiles_across;
  WinogradKernel kernel;
  int64_t width;  // of a panel
  const Byte *panels, *padding;
  const void *bias, *zeros;
  Epilogue epilogue;
  int64_t row_size, point_pitch;                  // of the transformed inputs, in bytes
  int64_t sums_offset, sums_pitch, spare_offset;  // in a thread's memory

  // The addresses of a square of pixels, and `outside` for those beyond the edges.
  static void point_at(Byte** to, const Workspace& workspace, const View& view, int64_t batch,
                       int64_t y, int64_t x, int side, const Byte* outside) {
    Byte* const picture = workspace.address(view) + batch * view.steps[0];
    const uint64_t height = view.shape[2], width = view.shape[3];
    const int64_t row_step = view.steps[2], col_step = view.steps[3];
    for (int64_t row = y; row < y + side; ++row) {
      for (int64_t col = x; col < x + side; ++col) {
        const bool inside = uint64_t(row) < height && uint64_t(col) < width;
        *to++ = inside ? picture + row * row_step + col * col_step : const_cast<Byte*>(outside);
      }
    }
  }

  // Transforms the tile's inputs, and says where its outputs go.
  void spread(const Workspace& workspace, int64_t tile, Byte* to, Byte** outputs) const {
    const int side = kernel.side;
    const int64_t batch = tile / tiles_across / tiles_down;
    const int64_t y = tile / tiles_across % tiles_down * side, x = tile % tiles_across * side;
    Byte* pixels[kMostPoints];
    point_at(pixels, workspace, input, batch, y - top, x - left, side + 2, padding);
    kernel.spread(pixels, input.shape[1], to, point_pitch);
    point_at(outputs, workspace, output, batch, y, x, side, workspace.local() + spare_offset);
  }

  void run(const Workspace& workspace, int64_t first_tile, int count, int64_t channel,
           int64_t end) const {
    Byte *const operands = workspace.local(), *const sums = operands + sums_offset;
    const int64_t depth = input.shape[1], points = (kernel.side + 2) * (kernel.side + 2);
    const int64_t panel_size =
        round_up(depth * winograd_operand_size(input.coding.type), 4) * width;
    Byte *outputs[kMostOutputs * kMostTiles], *rows[kMostTiles];
    for (int i = 0; i < count; ++i) {
      rows[i] = operands + i * row_size;
      spread(workspace, first_tile + i, rows[i], outputs + kernel.side * kernel.side * i);
    }
    Epilogue finishing = epilogue;
    finishing.discarded = operands + spare_offset;
    for (; channel < end; channel += width) {
      for (int64_t point = 0; point < points; ++point) {
        Byte* const results = sums + point * sums_pitch;
        const int64_t offset = point * point_pitch;
        kernel.multiply({rows, &results, count, &offset, 1, depth,
                         panels + (channel / width * points + point) * panel_size, 0, width, zeros,
                         nullptr, nullptr});
      }
      kernel.gather({sums, sums_pitch, outputs, count, channel, bias, &finishing});
    }
  }
};

}  // namespace

const WinogradKernel* winograd_for(LayerBuilder& layer, const Convolution& conv) {
  const bool is_int8 = conv.input.coding.type == Type::i8;
  const GemmKernel& direct = gemm_for(layer.kernels, conv.input.coding.type);
  const int64_t depth = conv.input.shape[1], channels = conv.output.shape[1];
  for (int axis : {0, 1}) {
    if (conv.kernel(axis) != 3 || conv.stride[axis] != 1 || conv.dilation[axis] != 1)
      return nullptr;
    if (conv.output.shape[2 + axis] < 4) return nullptr;
  }
  if (conv.groups != 1 || depth < kLeastDepth || channels % direct.panel_width) return nullptr;
  // With few tiles, the larger weights cost more to fetch than the products save.
  const int64_t large = tile_count(conv, 4), pixels = conv.output.count() / channels;
  // A set that multiplies bytes directly gains half as much.
  const bool large_pays = direct.operand_size == 1
                              ? large >= 36 && depth >= 64 && pixels >= 13 * large
                              : large >= 16 && pixels >= 12 * large;
  if (direct.large_winograd.side && large_pays && sums_fit_large_tiles(layer, conv.filter)) {
    return &direct.large_winograd;
  }
  const bool has_rival = &direct_gemm_for(layer.kernels, conv) != &direct;
  const bool small_pays = tile_count(conv, 2) >= (!is_int8 ? 32 : has_rival ? 20 : 16);
  const bool small_fits = !is_int8 || depth <= kMostInt8Depth;
  return direct.small_winograd.side && small_pays && small_fits ? &direct.small_winograd : nullptr;
}

void add_winograd_convolution(LayerBuilder& layer, const Convolution& conv,
                              const WinogradKernel& kernel) {
  const Coding coding = conv.input.coding;
  const int64_t depth = conv.input.shape[1], channels = conv.output.shape[1];
  const int64_t width = gemm_for(layer.kernels, coding.type).panel_width;
  const int64_t tiles = tile_count(conv, kernel.side),
                points = (kernel.side + 2) * (kernel.side + 2);

  Byte* padding = layer.heap.allocate<Byte>(depth * conv.input.item_size());
  if (coding.type == Type::i8) std::memset(padding, coding.zero_point, depth);
  const void* bias = conv.filter.folded_bias(layer, 0, channels);
  const Byte* panels = winograd_panels(layer, conv.filter, kernel.side, width);

  // The extra lines keep rows and points out of each other's cache sets.
  const int64_t row_size = round_up(depth * winograd_operand_size(coding.type), 64) | 64;
  const int64_t fitting = kOperandBytesInCache / (points * row_size);
  const int64_t most = std::min(tiles, std::clamp(fitting, kFewestTiles, kMostTiles));
  const int64_t pitch = most * row_size | 64, sums_pitch = most * 4 * width | 64;
  const Plan plan = {conv.input,
                     conv.output,
                     conv.pad[0],
                     conv.pad[1],
                     tiles_along(conv, 0, kernel.side),
                     tiles_along(conv, 1, kernel.side),
                     kernel,
                     width,
                     panels,
                     padding,
                     bias,
                     layer.heap.allocate<float>(width),
                     conv.filter.epilogue,
                     row_size,
                     pitch,
                     points * pitch,
                     sums_pitch,
                     points * (pitch + sums_pitch)};
  layer.reserve_local(plan.spare_offset + channels * conv.output.item_size());

  layer.add([=](const Workspace& workspace) {
    const int64_t threads = workspace.pool.size();
    int64_t blocks = divide_up(tiles, most);
    if (blocks > 1) blocks = round_up(blocks, threads);
    const int64_t block_tiles = divide_up(tiles, blocks);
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
