#include "runtime/layers/layers.h"

namespace knapper {

void build_binary(LayerBuilder& layer) {
  const auto op = layer.choice<Operator>("op", {{"add", Operator::add},
                                                {"sub", Operator::sub},
                                                {"mul", Operator::mul},
                                                {"div", Operator::div},
                                                {"max", Operator::max},
                                                {"min", Operator::min},
                                                {"prelu", Operator::prelu}});
  const View left = layer.input(0), right = layer.input(1);
  layer.add(
      make_arithmetic(layer.kernels, layer.output(), left, {{op, right}}, layer.activation()));
}

void build_activation(LayerBuilder& layer) {
  layer.add(make_arithmetic(layer.kernels, layer.output(), layer.input(0), {}, layer.activation()));
}

}  // namespace knapper
