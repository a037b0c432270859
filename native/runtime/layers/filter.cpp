#include "runtime/layers/filter.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

namespace knapper {
namespace {

constexpr int64_t kChannelSlack = 64;  // kernels load whole vectors of per-channel values

bool types_agree(Type input, const Tensor& weights, Element bias) {
  const Element element = weights.element;
  if (input == Type::i8) {
    return (element == Element::int8 || element == Element::uint8) && !weights.is_int4 &&
           bias == Element::int32;
  }
  if (input == Type::i16) return element == Element::int16 && bias == Element::int64;
  return input == Type::f16 && (element == Element::float16 || element == Element::int8) &&
         bias == Element::float32;
}

}  // namespace

const GemmKernel& gemm_for(const Kernels& kernels, Type type) {
  return type == Type::i8    ? kernels.gemm_i8
         : type == Type::i16 ? kernels.gemm_i16
                             : kernels.gemm_f16;
}

Epilogue make_epilogue(Heap& heap, const Coding& input, const std::vector<float>& weight_scales,
                       Activation activation, const Coding& output) {
  require(input.type == Type::i16 ? output.type == Type::i16
                                  : output.type == Type::i8 || output.type == Type::f16,
          "its output has the wrong type");
  Epilogue epilogue = {nullptr, activation, output, false, -128, 127};
  if (weight_scales.empty()) return epilogue;
  const bool clips = activation.function == Function::clip;
  epilogue.direct = output.type == Type::i8 && (clips || activation.function == Function::none);
  if (epilogue.direct && clips) {
    std::tie(epilogue.low, epilogue.high) = code_range(activation, output);
  }
  float* multipliers = heap.allocate<float>(weight_scales.size() + kChannelSlack);
  for (size_t c = 0; c < weight_scales.size(); ++c) {
    multipliers[c] = input.scale * weight_scales[c];
    if (epilogue.direct) multipliers[c] /= output.scale;
  }
  epilogue.multipliers = multipliers;
  return epilogue;
}

Filter::Filter(LayerBuilder& layer, const Coding& input_coding, const Coding& output)
    : input(input_coding) {
  const Tensor &w = layer.constant(1), &b = layer.constant(2);
  require(types_agree(input.type, w, b.element), "its weights don't have the type of its input");
  require(w.shape.size() == 2 || w.shape.size() == 4, "its weights have the wrong rank");
  require(b.shape == Dims{w.shape[0]}, "its bias has the wrong shape");
  Dims shape = w.shape;
  shape.resize(4, 1);
  weights = view_of(nullptr, plain(input.type), shape);
  require(input.type != Type::i16 || weights.count() / shape[0] <= kMaxWideDepth,
          "it sums too many int16 products");
  source = std::make_shared<Weights>(w, input.type);
  bias = &b;
  zero_points.assign(shape[0], 0);
  std::vector<float> scales(is_quantized(input.type) ? shape[0] : 0);
  for (size_t c = 0; c < scales.size(); ++c) {
    const size_t entry = w.scales.size() > 1 ? c : 0;
    scales[c] = w.scales[entry];
    zero_points[c] = int32_t(w.zero_points[entry]) - (w.element == Element::uint8 ? 128 : 0);
  }
  epilogue = make_epilogue(layer.heap, input, scales, layer.activation(),
                           layer.follower() ? layer.own_output().coding : output);
  epilogue.follower = layer.follower();
}

Filter Filter::with_taps(int axis, int64_t first, int64_t count, int64_t stride) const {
  Filter filter = *this;
  if (count > 0) {
    filter.weights = weights.sliced(axis, first, count, stride);
    return filter;
  }
  Dims shape = weights.shape;
  shape[axis] = 1;
  filter.weights = view_of(nullptr, weights.coding, {}).broadcast(shape);
  filter.source = nullptr;
  filter.zero_points.assign(shape[0], 0);
  return filter;
}

const Byte* Filter::tap(int64_t channel, int64_t y, int64_t x) const {
  static const Byte kZero[2] = {};
  if (!source) return kZero;
  const Dims& steps = weights.steps;
  return source->values() + weights.offset + channel * steps[0] + y * steps[2] + x * steps[3];
}

const void* Filter::folded_bias(LayerBuilder& layer, int64_t first, int64_t count) const {
  return layer.packed((count + kChannelSlack) * about(bias->element).size,
                      [&](Byte* folded) { fold_bias(folded, first, count); });
}

template <class Code>
int64_t Filter::centred_sum(int64_t channel, bool flat) const {
  const int64_t length = weights.count() / weights.shape[0];
  int64_t sum = -zero_points[channel] * length;
  const auto add_run = [&sum](const Byte* w, int64_t size, int64_t step) {
    // An int8 layer's sums wrap anyway, and narrow ones vectorize better.
    std::conditional_t<sizeof(Code) == 1, uint32_t, int64_t> run = 0;
    for (int64_t i = 0; i < size; ++i) run += unaligned<Code>(w + i * step);
    sum += run;
  };
  if (flat) {
    add_run(tap(channel, 0, 0), length, sizeof(Code));
    return sum;
  }
  for (int64_t y = 0; y < weights.shape[2]; ++y) {
    for (int64_t x = 0; x < weights.shape[3]; ++x) {
      add_run(tap(channel, y, x), weights.shape[1], weights.steps[1]);
    }
  }
  return sum;
}

void Filter::fold_bias(Byte* folded, int64_t first, int64_t count) const {
  const int64_t size = about(bias->element).size;
  std::memcpy(folded, bias->values() + first * size, count * size);
  const auto rows = weights.reshaped({weights.shape[0], weights.count() / weights.shape[0]});
  const bool flat = rows && rows->steps[1] == weights.item_size();
  for (int64_t c = 0; c < count; ++c) {
    if (input.type == Type::i8) {
      reinterpret_cast<uint32_t*>(folded)[c] -=
          uint32_t(input.zero_point) * uint32_t(centred_sum<int8_t>(first + c, flat));
    } else if (input.type == Type::i16) {
      const int64_t given = unaligned<int64_t>(folded + c * size);
      require(given >= -kMaxWideBias && given <= kMaxWideBias, "its bias is too large");
      const double total = double(given - input.zero_point * centred_sum<int16_t>(first + c, flat));
      std::memcpy(folded + c * size, &total, size);
    }
  }
}

Epilogue Filter::epilogue_from(int64_t first_channel) const {
  Epilogue shifted = epilogue;
  if (shifted.multipliers) shifted.multipliers += first_channel;
  return shifted;
}

}  // namespace knapper
