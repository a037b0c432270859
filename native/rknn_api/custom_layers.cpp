#include "rknn_api/custom_layers.h"

#include <algorithm>

#include "rknn_api/calls.h"

namespace knapper::rknn_api {

CustomLayers::Instance::~Instance() {
  if (op.destroy) op.destroy(&context);
}

bool CustomLayers::add(const rknn_custom_op& op) {
  const std::string type = text_of(op.op_type);
  if (number_in(op.target) != RKNN_TARGET_TYPE_CPU) {
    reject_argument("'" + type + "' is not for the CPU, and no other target is simulated");
  }
  if (!op.compute || op.compute_native) {
    reject_argument("'" + type + "' must have compute, and no compute_native");
  }
  bool used = false;
  for (const auto& layer : loaded_.sets[0].program->host_layers) {
    if (!layer || layer->kind != HostLayer::Kind::custom || layer->op_type != type) continue;
    used = true;
    auto instance =
        std::unique_ptr<Instance>(new Instance{op, {}, read_node_attributes(layer->onnx)});
    instance->context.target = RKNN_TARGET_TYPE_CPU;
    instance->context.internal_ctx = reinterpret_cast<uintptr_t>(instance.get());
    const int status = call(*instance, op.init, *layer, blanks(*layer, layer->inputs),
                            blanks(*layer, layer->outputs));
    if (status != RKNN_SUCC) {
      instance->op.destroy = nullptr;
      throw Failure(RKNN_ERR_FAIL, "the init of '" + type + "' returned " + std::to_string(status) +
                                       ", and there is no built-in operator to use instead");
    }
    instances_[layer->name] = std::move(instance);
  }
  return used;
}

void CustomLayers::add_all_of(const CustomLayers& other) {
  for (const auto& [name, instance] : other.instances_) {
    if (!instances_.count(name)) add(instance->op);
  }
}

const Loaded::ShapeSet& CustomLayers::set_of(const HostLayer& layer) const {
  return *std::find_if(loaded_.sets.begin(), loaded_.sets.end(), [&](const Loaded::ShapeSet& set) {
    const auto& layers = set.program->host_layers;
    return std::any_of(layers.begin(), layers.end(),
                       [&](auto& each) { return each && &*each == &layer; });
  });
}

std::vector<HostValue> CustomLayers::blanks(const HostLayer& layer, const Dims& tensors) const {
  std::vector<HostValue> values;
  for (int64_t index : tensors) {
    const Loaded::Declared& tensor = set_of(layer).tensors[index];
    Dims shape = tensor.shape;
    for (int64_t& size : shape) size = std::max<int64_t>(size, 0);
    const HostValue& value = values.emplace_back(tensor.element, shape);
    std::fill_n(value.data(), value.size(), 0);
  }
  return values;
}

int CustomLayers::call(Instance& instance, knapper_rknn_op_step step, const HostLayer& layer,
                       const std::vector<HostValue>& inputs,
                       const std::vector<HostValue>& outputs) const {
  if (!step) return RKNN_SUCC;
  const auto described = [&](const std::vector<HostValue>& values, const Dims& indices) {
    std::vector<rknn_custom_op_tensor> tensors;
    for (const HostValue& value : values) {
      const std::string& name = set_of(layer).tensors[indices[tensors.size()]].name;
      tensors.push_back(
          {plain_attributes(uint32_t(tensors.size()), name, value.element, value.shape),
           {value.data(), 0, -1, 0, uint32_t(value.size()), 0, nullptr}});
    }
    return tensors;
  };
  auto sources = described(inputs, layer.inputs), results = described(outputs, layer.outputs);
  return step(&instance.context, sources.data(), uint32_t(sources.size()), results.data(),
              uint32_t(results.size()));
}

std::vector<HostValue> CustomLayers::compute(const HostLayer& layer,
                                             const std::vector<HostValue>& inputs) {
  const auto found = instances_.find(layer.name);
  if (found == instances_.end()) {
    throw Error(KNAPPER_ERROR_HOST, "its operator, '" + layer.op_type +
                                        "', is not registered. Call rknn_register_custom_ops");
  }
  Instance& instance = *found->second;
  const std::vector<HostValue> outputs = blanks(layer, layer.outputs);
  for (const knapper_rknn_op_step step : {instance.op.prepare, instance.op.compute}) {
    if (const int status = call(instance, step, layer, inputs, outputs)) {
      throw Error(KNAPPER_ERROR_HOST, "its operator returned " + std::to_string(status));
    }
  }
  return outputs;
}

}  // namespace knapper::rknn_api

void rknn_custom_op_get_op_attr(rknn_custom_op_context* context, const char* name,
                                rknn_custom_op_attr* attr) {
  using namespace knapper::rknn_api;
  guarded(__func__, [&] {
    std::memset(present(attr, "the place for the attribute"), 0, sizeof *attr);
    set_text(attr->name, present(name, "the name"));
    const auto address = uintptr_t(present(context, "the context")->internal_ctx);
    auto* instance = present(reinterpret_cast<CustomLayers::Instance*>(address), "the context");
    const auto found = instance->attributes.find(name);
    if (found == instance->attributes.end()) return;
    attr->dtype = found->second.type;
    attr->n_elems = found->second.count;
    attr->data = found->second.data.data();
  });
}
