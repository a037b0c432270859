#include "runtime/custom_operator.h"

namespace knapper {
namespace {

int32_t add_output(void* outputs, const CustomTensor* output) {
  try {
    static_cast<std::vector<HostValue>*>(outputs)->emplace_back(
        Element(output->type), Dims(output->shape, output->shape + output->rank), output->data);
    return 0;
  } catch (const std::exception&) {
    return -1;
  }
}

std::vector<HostValue> run_custom(CustomCallback callback, const HostLayer& layer,
                                  const std::vector<HostValue>& inputs) {
  if (!callback) {
    throw Error(KNAPPER_ERROR_HOST, "the custom operator '" + layer.op_type +
                                        "' needs code, so this model runs only from Python, or "
                                        "after rknn_register_custom_ops");
  }
  std::vector<CustomTensor> tensors;
  for (const HostValue& input : inputs) {
    tensors.push_back(
        {int32_t(input.element), int32_t(input.shape.size()), input.shape.data(), input.data()});
  }
  std::vector<int32_t> types;
  for (Element element : layer.elements) types.push_back(int32_t(element));
  std::vector<HostValue> outputs;
  const CustomCall call = {layer.name.c_str(),
                           layer.op_type.c_str(),
                           layer.onnx.data,
                           layer.onnx.size,
                           int32_t(tensors.size()),
                           int32_t(types.size()),
                           tensors.data(),
                           types.data(),
                           add_output,
                           &outputs};
  if (const int64_t failure = callback(&call)) throw CustomFailure(failure);
  if (outputs.size() != types.size()) throw Error(KNAPPER_ERROR_HOST, "it left out an output");
  return outputs;
}

}  // namespace

CustomOperator calling(CustomCallback callback) {
  return [callback](const HostLayer& layer, const std::vector<HostValue>& inputs) {
    return run_custom(callback, layer, inputs);
  };
}

}  // namespace knapper
