// Convolution, transposed convolution and the linear layer, each put in the form of a Convolution.
#include <numeric>

#include "runtime/layers/convolution.h"
#include "runtime/layers/layers.h"

namespace knapper {
namespace {

Convolution read_convolution(LayerBuilder& layer) {
  const View input = layer.input_dense_along(0, 4, 1), output = layer.output_dense_along(4, 1);
  const Dims strides = layer.record.ints("strides", 1, kMaxWindow, 2);
  const Dims dilations = layer.record.ints("dilations", 1, kMaxWindow, 2);
  const Dims pads = layer.record.ints("pads", -kMaxWindow, kMaxWindow, 4);
  return {input,
          output,
          Filter(layer, input.coding, output.coding),
          layer.record.integer("groups", 1, kMaxSize),
          {strides[0], strides[1]},
          {dilations[0], dilations[1]},
          {pads[0], pads[1]}};
}

void add_convolution(LayerBuilder& layer, const Convolution& conv) {
  const Dims &in = conv.input.shape, &out = conv.output.shape, &w = conv.filter.weights.shape;
  require(
      in[0] == out[0] && out[1] == w[0] && w[0] % conv.groups == 0 && in[1] == w[1] * conv.groups,
      "its weights don't fit its tensors");
  if (conv.groups > 1 && conv.groups == in[1] && in[1] == out[1] && w[2] <= kMaxDepthwiseHeight) {
    add_depthwise_convolution(layer, conv);
  } else if (const WinogradKernel* winograd = winograd_for(layer, conv)) {
    add_winograd_convolution(layer, conv, *winograd);
  } else {
    add_dense_convolution(layer, conv);
  }
}

// The outputs at phase, phase + stride... of a transposed convolution are an ordinary convolution
// with the taps that land on them, in reverse order.
Convolution phase_of(Convolution conv, int axis, int64_t phase) {
  const int64_t stride = conv.stride[axis], dilation = conv.dilation[axis];
  const int64_t common = std::gcd(stride, dilation), spacing = stride / common;
  const int64_t position = phase + conv.pad[axis];
  int64_t last = conv.kernel(axis) - 1;
  while (last >= 0 && (position - last * dilation) % stride != 0) --last;
  conv.filter = conv.filter.with_taps(2 + axis, last, last < 0 ? 0 : last / spacing + 1, -spacing);
  const int64_t length = divide_up(conv.output.shape[2 + axis] - phase, stride);
  conv.output = conv.output.sliced(2 + axis, phase, length, stride);
  conv.pad[axis] = last < 0 ? 0 : (last * dilation - position) / stride;
  conv.stride[axis] = 1;
  conv.dilation[axis] = dilation / common;
  return conv;
}

// [..., features] as [1, features, 1, rows], if its strides and type allow.
std::optional<View> as_pixels(const View& view) {
  const int64_t features = view.shape.back();
  const auto rows = view.reshaped({1, 1, view.count() / features, features});
  if (!rows || !rows->dense_along(3) || view.coding.type == Type::u8) return std::nullopt;
  return rows->transposed({0, 3, 1, 2});
}

}  // namespace

void build_conv(LayerBuilder& layer) { add_convolution(layer, read_convolution(layer)); }

void build_conv_transpose(LayerBuilder& layer) {
  const Convolution conv = read_convolution(layer);
  for (int64_t y = 0; y < std::min(conv.stride[0], conv.output.shape[2]); ++y) {
    for (int64_t x = 0; x < std::min(conv.stride[1], conv.output.shape[3]); ++x) {
      add_convolution(layer, phase_of(phase_of(conv, 0, y), 1, x));
    }
  }
}

void build_linear(LayerBuilder& layer) {
  const View input = layer.input(0), output = layer.output();
  require(input.rank() > 0 && output.rank() > 0, "it has a tensor without axes");
  auto source = as_pixels(input), destination = as_pixels(output);
  if (!source) source = as_pixels(layer.staged_input(input));
  if (!destination) destination = as_pixels(layer.staged_output(output));
  require(source->shape[3] == destination->shape[3], "its shapes don't agree");
  add_convolution(layer, {*source,
                          *destination,
                          Filter(layer, source->coding, destination->coding),
                          1,
                          {1, 1},
                          {1, 1},
                          {0, 0}});
}

}  // namespace knapper
