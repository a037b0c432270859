#include "runtime/program.h"

#include <algorithm>

#include "runtime/layers/layers.h"

namespace knapper {
namespace {

constexpr char kArithmetic[] = "float32-multiply-nearest-even";
constexpr int64_t kMaxArenaSize = int64_t(1) << 36;

void build_layer(LayerBuilder& layer) {
  layer.choice<void (*)(LayerBuilder&)>("op", {{"conv", build_conv},
                                               {"conv_transpose", build_conv_transpose},
                                               {"linear", build_linear},
                                               {"matmul", build_matmul},
                                               {"max_pool", build_pool},
                                               {"avg_pool", build_pool},
                                               {"resize", build_resize},
                                               {"add", build_binary},
                                               {"sub", build_binary},
                                               {"mul", build_binary},
                                               {"div", build_binary},
                                               {"max", build_binary},
                                               {"min", build_binary},
                                               {"prelu", build_binary},
                                               {"activation", build_activation},
                                               {"convert", build_expand},
                                               {"expand", build_expand},
                                               {"reshape", build_reshape},
                                               {"transpose", build_transpose},
                                               {"slice", build_slice},
                                               {"gather", build_gather},
                                               {"concat", build_concat},
                                               {"pad", build_pad},
                                               {"softmax", build_softmax},
                                               {"norm", build_norm},
                                               {"reduce", build_reduce}})(layer);
}

Port read_port(const Record& record, const std::vector<Tensor>& tensors) {
  Port port;
  port.name = record.text("name");
  port.view = tensors[record.integer("tensor", 0, int64_t(tensors.size()) - 1)].in_arena();
  if (record.kind() == "output") return port;
  port.channel_axis = int(record.integer("channel_axis", -1, port.view.rank() - 1));
  port.bgr = record.integer("bgr", 0, 1);
  port.mean = record.floats("mean");
  port.std = record.floats("std", port.mean.size());
  const int64_t channels = port.channel_axis < 0 ? 1 : port.view.shape[port.channel_axis];
  require(port.mean.size() == 1 || int64_t(port.mean.size()) == channels,
          "an input has the wrong number of means");
  return port;
}

}  // namespace

Program::Program(Span file, const Kernels& chosen) : kernels(chosen) {
  const std::vector<Record> records = read_records(file);
  require(!records.empty() && records[0].kind() == "model", "it has no model record");
  require(records[0].text("arithmetic") == kArithmetic,
          "its arithmetic is unknown. Upgrade Knapper");
  arena_size = records[0].integer("arena_size", 0, kMaxArenaSize);

  std::vector<Tensor> tensors;
  for (const Record& record : records) {
    if (record.kind() == "tensor") {
      tensors.emplace_back(record, arena_size);
    } else if (record.kind() == "input" || record.kind() == "output") {
      (record.kind() == "input" ? inputs : outputs).push_back(read_port(record, tensors));
    } else if (record.kind() == "layer") {
      try {
        LayerBuilder layer(record, tensors, kernels, heap);
        build_layer(layer);
        layers.push_back(layer.finish());
        scratch_size = std::max(scratch_size, layer.scratch_size());
      } catch (const Error& error) {
        reject_model("layer '" + record.text("name") + "' is invalid: " + error.what());
      }
    }
  }
  require(!outputs.empty(), "it has no outputs");
}

}  // namespace knapper
