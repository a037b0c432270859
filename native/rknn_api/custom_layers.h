// The operators that a program has registered with one context, and each layer's state.
#pragma once

#include "rknn_api/loaded.h"
#include "rknn_api/node_attributes.h"
#include "rknn_custom_op.h"

namespace knapper::rknn_api {

class CustomLayers {
 public:
  explicit CustomLayers(const Loaded& loaded) : loaded_(loaded) {}
  CustomLayers(const CustomLayers&) = delete;

  // Returns whether the model has a layer of that type.
  bool add(const rknn_custom_op& op);
  void add_all_of(const CustomLayers& other);
  std::vector<HostValue> compute(const HostLayer& layer, const std::vector<HostValue>& inputs);

  struct Instance {
    ~Instance();

    rknn_custom_op op;
    rknn_custom_op_context context;
    std::map<std::string, NodeAttribute> attributes;
  };

 private:
  const Loaded::ShapeSet& set_of(const HostLayer& layer) const;
  int call(Instance& instance, knapper_rknn_op_step step, const HostLayer& layer,
           const std::vector<HostValue>& inputs, const std::vector<HostValue>& outputs) const;
  std::vector<HostValue> blanks(const HostLayer& layer, const Dims& tensors) const;

  const Loaded& loaded_;
  std::map<std::string, std::unique_ptr<Instance>> instances_;  // by the layer's name
};

}  // namespace knapper::rknn_api
