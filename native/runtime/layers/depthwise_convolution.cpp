#include <algorithm>
#include <cstring>

#include "runtime/layers/convolution.h"

namespace knapper {
namespace {

void pack_weights(uint32_t* packed, const Filter& filter) {
  const Dims& shape = filter.weights.shape;
  const int64_t taps = shape[2] * shape[3];
  for (int64_t c = 0; c < shape[0]; ++c) {
    uint32_t* to = packed + c / kDepthwiseGroup * kDepthwiseGroup * taps + c % kDepthwiseGroup;
    for (int64_t tap = 0; tap < taps; ++tap, to += kDepthwiseGroup) {
      const Byte* weight = filter.tap(c, tap / shape[3], tap % shape[3]);
      if (filter.input.type == Type::i8) {
        *to = uint16_t(int8_t(*weight) - filter.zero_points[c]);
      } else if (filter.input.type == Type::i16) {
        *to = uint32_t(unaligned<int16_t>(weight) - filter.zero_points[c]);
      } else {
        const float value = half_to_float(uint16_t(weight[0] | weight[1] << 8));
        std::memcpy(to, &value, 4);
      }
    }
  }
}

void pack_columns(Byte* packed, const Filter& filter) {
  for (int64_t c = 0; c < filter.weights.shape[0]; ++c) {
    Byte* to = packed + (c / kDepthwiseGroup * kDepthwiseGroup * 4 + c % kDepthwiseGroup) * 4;
    for (int x = 0; x < 4; ++x, to += kDepthwiseGroup * 4) {
      for (int y = 0; y < 3; ++y)
        to[y] = (x < 3 ? *filter.tap(c, y, x) : filter.zero_points[c]) ^ 0x80;
    }
  }
}

void pack_pairs(int16_t* packed, const Filter& filter) {
  constexpr int kTaps[10] = {0, 3, 1, 4, 2, 5, -1, 6, 7, 8}, kQuarters[4] = {0, 2, 1, 3};
  for (int64_t c = 0; c < filter.weights.shape[0]; ++c) {
    const int64_t lane = kQuarters[c / 4 % 4] * 4 + c % 4;
    int16_t* to = packed + c / kDepthwiseGroup * kDepthwiseGroup * 10 + lane * 2;
    for (int i = 0; i < 10; ++i) {
      if (kTaps[i] < 0) continue;
      to[i / 2 * kDepthwiseGroup * 2 + i % 2] =
          int16_t(int8_t(*filter.tap(c, kTaps[i] / 3, kTaps[i] % 3)) - filter.zero_points[c]);
    }
  }
}

}  // namespace

void add_depthwise_convolution(LayerBuilder& layer, const Convolution& conv) {
  const View input = conv.input, output = conv.output;
  const int64_t channels = output.shape[1], height = output.shape[2];
  Byte* padding = layer.heap.allocate<Byte>(2 * channels + kOverRead);
  const Type type = input.coding.type;
  if (type == Type::i16) {
    std::fill_n(reinterpret_cast<int16_t*>(padding), channels + kDepthwiseGroup,
                int16_t(input.coding.zero_point));
  } else {
    std::memset(padding, input.coding.zero_point, 2 * channels + kOverRead);
  }
  const Depthwise3x3 special = layer.kernels.depthwise_3x3_i8;
  const bool is_special = special.run && type == Type::i8 && conv.kernel(0) == 3 &&
                          conv.kernel(1) == 3 && conv.stride[1] <= 2 && conv.dilation[1] == 1;
  const bool by_columns = special.format == TapFormat::columns;
  const int64_t words = !is_special ? conv.kernel(0) * conv.kernel(1) : by_columns ? 4 : 5;
  const Byte* weights =
      layer.packed(round_up(channels, kDepthwiseGroup) * words * 4, [&](Byte* to) {
        if (!is_special) return pack_weights(reinterpret_cast<uint32_t*>(to), conv.filter);
        if (by_columns) return pack_columns(to, conv.filter);
        pack_pairs(reinterpret_cast<int16_t*>(to), conv.filter);
      });
  const DepthwiseTask shared = {nullptr,          conv.kernel(0),
                                conv.kernel(1),   conv.stride[1],
                                conv.dilation[1], conv.pad[1],
                                input.shape[3],   input.steps[3],
                                output.shape[3],  output.steps[3],
                                channels,         padding,
                                weights,          conv.filter.folded_bias(layer, 0, channels),
                                nullptr,          nullptr};
  const auto kernel = is_special          ? special.run
                      : type == Type::i8  ? layer.kernels.depthwise_i8
                      : type == Type::i16 ? layer.kernels.depthwise_i16
                                          : layer.kernels.depthwise_f16;
  const Epilogue epilogue = conv.filter.epilogue;
  const int64_t stride = conv.stride[0], dilation = conv.dilation[0], top = conv.pad[0];

  layer.add([=](const Workspace& workspace) {
    const int64_t grain = divide_up(kThreadGrain / 2, output.shape[3] * channels);
    workspace.pool.for_ranges(output.shape[0] * height, grain, [&](int64_t begin, int64_t end) {
      const Byte* rows[kMaxDepthwiseHeight];
      DepthwiseTask task = shared;
      task.rows = rows;
      task.epilogue = &epilogue;
      for (int64_t row = begin; row < end; ++row) {
        const int64_t batch = row / height, y = row % height;
        const Byte* picture = workspace.address(input) + batch * input.steps[0];
        for (int64_t k = 0; k < task.kernel_height; ++k) {
          const int64_t at = y * stride - top + k * dilation;
          rows[k] = at >= 0 && at < input.shape[2] ? picture + at * input.steps[2] : nullptr;
        }
        task.output = workspace.address(output) + batch * output.steps[0] + y * output.steps[2];
        kernel(task);
      }
    });
  });
}

}  // namespace knapper
