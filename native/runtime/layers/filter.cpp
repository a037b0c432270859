#include "runtime/layers/filter.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace knapper {
namespace {

constexpr int64_t kChannelSlack = 64;  // kernels load whole vectors of per-channel values

int32_t code_of(float value, const Coding& coding) {
  const float steps = std::fmax(-256.0f, std::fmin(256.0f, value * (1 / coding.scale)));
  return std::clamp(int32_t(std::lrintf(steps)) + coding.zero_point, -128, 127);
}

}  // namespace

Epilogue make_epilogue(Heap& heap, float input_scale, const std::vector<float>& weight_scales,
                       Activation activation, const Coding& output) {
  require(output.type == Type::i8 || output.type == Type::f16, "its output has the wrong type");
  Epilogue epilogue = {nullptr, activation, output, false, -128, 127};
  if (weight_scales.empty()) return epilogue;
  const bool clips = activation.function == Function::clip;
  epilogue.direct = output.type == Type::i8 && (clips || activation.function == Function::none);
  if (epilogue.direct && clips) {
    epilogue.high = code_of(activation.beta, output);
    epilogue.low = std::min(code_of(activation.alpha, output), epilogue.high);
  }
  float* multipliers = heap.allocate<float>(weight_scales.size() + kChannelSlack);
  for (size_t c = 0; c < weight_scales.size(); ++c) {
    multipliers[c] = input_scale * weight_scales[c];
    if (epilogue.direct) multipliers[c] /= output.scale;
  }
  epilogue.multipliers = multipliers;
  return epilogue;
}

Filter::Filter(LayerBuilder& layer, const Coding& input_coding, const Coding& output)
    : input(input_coding) {
  const Tensor &w = layer.constant(1), &b = layer.constant(2);
  require(is_int8() ? w.element == Element::int8 && b.element == Element::int32
                    : input.type == Type::f16 && w.element == Element::float16 &&
                          b.element == Element::float32,
          "its weights don't have the type of its input");
  require(w.shape.size() == 2 || w.shape.size() == 4, "its weights have the wrong rank");
  require(b.shape == Dims{w.shape[0]}, "its bias has the wrong shape");
  Dims shape = w.shape;
  shape.resize(4, 1);
  weights = view_of(nullptr, plain(input.type), shape);
  source = &w;
  bias = &b;
  // A tensor has one of each, or one per channel.
  zero_points.assign(w.zero_points.begin(), w.zero_points.end());
  zero_points.resize(shape[0], int32_t(w.zero_points[0]));
  std::vector<float> scales = w.scales;
  scales.resize(is_int8() ? shape[0] : 0, w.scales[0]);
  epilogue = make_epilogue(layer.heap, input.scale, scales, layer.activation(), output);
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
  return layer.packed((count + kChannelSlack) * 4, [&](Byte* folded) {
    fold_bias(reinterpret_cast<uint32_t*>(folded), first, count);
  });
}

void Filter::fold_bias(uint32_t* folded, int64_t first, int64_t count) const {
  std::memcpy(folded, bias->values() + first * 4, count * 4);
  if (!is_int8()) return;
  const int64_t length = weights.count() / weights.shape[0];
  const auto flat = weights.reshaped({weights.shape[0], length});
  for (int64_t c = 0; c < count; ++c) {
    uint32_t sum = uint32_t(-zero_points[first + c] * length);
    const auto add_run = [&sum](const Byte* w, int64_t size, int64_t step) {
      uint32_t run = 0;
      for (int64_t i = 0; i < size; ++i) run += int8_t(w[i * step]);
      sum += run;
    };
    if (flat && flat->steps[1] == 1) {
      add_run(tap(first + c, 0, 0), length, 1);
    } else {
      for (int64_t y = 0; y < weights.shape[2]; ++y) {
        for (int64_t x = 0; x < weights.shape[3]; ++x) {
          add_run(tap(first + c, y, x), weights.shape[1], weights.steps[1]);
        }
      }
    }
    folded[c] -= uint32_t(input.zero_point) * sum;
  }
}

Epilogue Filter::epilogue_from(int64_t first_channel) const {
  Epilogue shifted = epilogue;
  if (shifted.multipliers) shifted.multipliers += first_channel;
  return shifted;
}

}  // namespace knapper
