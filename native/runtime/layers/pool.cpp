#include <algorithm>
#include <cmath>

#include "runtime/layers/layers.h"

namespace knapper {
namespace {

constexpr int64_t kChannelBlock = 512;

// One output position's taps along one axis.
struct Taps {
  int64_t first, inside;  // those that lie in the input
  int64_t counted;        // those that an average divides by
};

std::vector<Taps> taps_along(const Record& record, int axis, int64_t input_size,
                             int64_t output_size) {
  const int64_t kernel = record.ints("kernel", 1, kMaxWindow, 2)[axis];
  const int64_t stride = record.ints("strides", 1, kMaxWindow, 2)[axis];
  const int64_t dilation = record.ints("dilations", 1, kMaxWindow, 2)[axis];
  const Dims pads = record.ints("pads", 0, kMaxWindow, 4);
  const bool count_pads = record.has("count_pads") && record.integer("count_pads", 0, 1);
  std::vector<Taps> all;
  for (int64_t i = 0; i < output_size; ++i) {
    const int64_t start = i * stride - pads[axis];
    const auto before = [&](int64_t limit) {
      return std::min(kernel, divide_up(std::max<int64_t>(limit - start, 0), dilation));
    };
    const int64_t inside = before(input_size) - before(0);
    all.push_back({inside ? start + before(0) * dilation : 0, inside,
                   count_pads ? before(input_size + pads[2 + axis]) : inside});
  }
  return all;
}

}  // namespace

void build_pool(LayerBuilder& layer) {
  const View input = layer.input_dense_along(0, 4, 1), output = layer.output_dense_along(4, 1);
  require(input.shape[0] == output.shape[0] && input.shape[1] == output.shape[1],
          "its shapes don't agree");
  const bool maximum = layer.record.text("op") == "max_pool";
  const bool on_codes =
      maximum && input.coding.type == Type::i8 && same_coding(input.coding, output.coding);
  const auto rows = taps_along(layer.record, 0, input.shape[2], output.shape[2]);
  const auto cols = taps_along(layer.record, 1, input.shape[3], output.shape[3]);
  const Dims dilations = layer.record.ints("dilations", 1, kMaxWindow, 2);
  const Kernels& kernels = layer.kernels;

  const auto through_floats = [=, &kernels](Window window, Byte* to, int64_t counted) {
    alignas(64) float values[kChannelBlock + kRowSlack];
    for (int64_t left = window.channels; left > 0; left -= kChannelBlock) {
      window.channels = std::min(left, kChannelBlock);
      kernels.reduce_window(window, input.coding, maximum ? Operator::max : Operator::add, values);
      const float share = 1.0f / float(std::max<int64_t>(counted, 1));
      for (int64_t c = 0; !maximum && c < window.channels; ++c) values[c] *= share;
      kernels.narrow(values, output.coding, {to, 1, window.channels, 0, output.item_size()});
      window.pixels.data += window.channels * input.item_size();
      to += window.channels * output.item_size();
    }
  };
  layer.add([=, &kernels](const Workspace& workspace) {
    const int64_t channels = output.shape[1], height = output.shape[2];
    const int64_t grain = divide_up(kThreadGrain, output.shape[3] * channels);
    workspace.pool.for_ranges(output.shape[0] * height, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const Taps& down = rows[row % height];
        Byte* from =
            workspace.address(input) + row / height * input.steps[0] + down.first * input.steps[2];
        Byte* to = workspace.address(output) + row / height * output.steps[0] +
                   row % height * output.steps[2];
        for (const Taps& across : cols) {
          const Window window = {
              {from + across.first * input.steps[3], across.inside ? down.inside : 0, across.inside,
               dilations[0] * input.steps[2], dilations[1] * input.steps[3]},
              channels};
          if (on_codes) {
            kernels.max_window_i8(window, to);
          } else {
            through_floats(window, to, down.counted * across.counted);
          }
          to += output.steps[3];
        }
      }
    });
  });
}

}  // namespace knapper
