#include "runtime/program.h"

#include <algorithm>

#include "runtime/host_value.h"
#include "runtime/joining.h"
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
                                               {"recurrence", build_recurrence},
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

std::string optional_text(const Record& record, const char* name) {
  return record.has(name) ? record.text(name) : "";
}

Port read_port(const Record& record, const std::vector<Tensor>& tensors) {
  Port port;
  port.name = record.text("name");
  port.tensor = record.integer("tensor", 0, int64_t(tensors.size()) - 1);
  const Tensor& tensor = tensors[port.tensor];
  port.element = tensor.element;
  port.shape = tensor.shape;
  port.on_host = tensor.on_host;
  if (!port.on_host) port.view = tensor.in_arena();
  require(port.element != Element::other, "an input or output is not a plain tensor");
  if (record.kind() == "output") return port;
  require(!std::count(port.shape.begin(), port.shape.end(), -1), "an input has no fixed shape");
  host_count(port.shape);
  port.channel_axis = int(record.integer("channel_axis", -1, int64_t(port.shape.size()) - 1));
  port.bgr = record.integer("bgr", 0, 1);
  port.mean = record.floats("mean");
  port.std = record.floats("std", port.mean.size());
  const int64_t channels = port.channel_axis < 0 ? 1 : port.shape[port.channel_axis];
  require(port.mean.size() == 1 || (channels && int64_t(port.mean.size()) == channels),
          "an input has the wrong number of means");
  require(!port.on_host || is_real(port.element) || !port.normalizes(),
          "an input of whole numbers has a mean or std");
  port.resize = optional_text(record, "resize");
  port.side = optional_text(record, "side");
  if (record.has("codes")) {
    const std::string codes = record.text("codes");
    require(codes == "int8" || codes == "uint8", "an input's codes are of an unknown type");
    port.codes = codes == "int8" ? Element::int8 : Element::uint8;
  }
  return port;
}

int state_source(const Port& input, const std::string& name, const std::vector<Port>& outputs) {
  const auto found = std::find_if(outputs.begin(), outputs.end(),
                                  [&](const Port& port) { return port.name == name; });
  require(found != outputs.end(), "an input is fed by an output that it lacks");
  require(found->on_host || found->shape == input.shape, "the ends of its state differ in shape");
  return int(found - outputs.begin());
}

Dims host_tensors(const std::vector<Port>& ports) {
  Dims tensors;
  for (const Port& port : ports) {
    if (port.on_host) tensors.push_back(port.tensor);
  }
  return tensors;
}

// Per tensor, how often a layer or the caller reads it.
Dims count_readers(const std::vector<const Record*>& layers, const std::vector<Port>& outputs,
                   int64_t tensor_count) {
  Dims readers(tensor_count);
  for (const Port& port : outputs) ++readers[port.tensor];
  for (const Record* layer : layers) {
    if (!layer->has("inputs")) continue;
    for (int64_t index : layer->ints("inputs", INT64_MIN, INT64_MAX)) {
      if (index >= 0 && index < tensor_count) ++readers[index];
    }
  }
  return readers;
}

std::vector<Segment> read_segments(const std::vector<Record>& records,
                                   const std::vector<Tensor>& tensors,
                                   const std::vector<Port>& ports, int64_t layer_count) {
  std::vector<Segment> segments;
  for (const Record& record : records) {
    if (record.kind() != "segment") continue;
    Segment segment(record, tensors, layer_count);
    if (!segments.empty()) {
      require(segments.back().end_layer <= segment.first_layer,
              "its compiled segments overlap or are out of order");
      require(segments.back().cores == segment.cores, "its segments are for different chips");
    }
    for (Segment::Input& input : segment.inputs) {
      for (size_t i = 0; i < ports.size(); ++i) {
        if (ports[i].tensor != input.tensor) continue;
        input.port = int(i);
        if (input.order.empty() || input.order.back() != ports[i].channel_axis) continue;
        input.mean = ports[i].mean, input.std = ports[i].std;
      }
    }
    segments.push_back(std::move(segment));
  }
  if (segments.empty()) {
    reject_device(
        "it has no segments compiled for the NPU. Run `knapper export m.knap --format rknn -o "
        "m.rknn` on a PC, and load the m.rknn.knap that it writes");
  }
  return segments;
}

}  // namespace

bool Port::normalizes() const {
  return std::count(mean.begin(), mean.end(), 0.0f) + std::count(std.begin(), std.end(), 1.0f) !=
         2 * int64_t(mean.size());
}

Declarations::Declarations(const std::vector<Record>& records, const Loans* loans) {
  require(records[0].text("arithmetic") == kArithmetic,
          "its arithmetic is unknown. Upgrade Knapper");
  arena_size = records[0].integer("arena_size", 0, kMaxArenaSize);

  for (const Record& record : records) {
    if (record.kind() == "tensor") {
      tensors.emplace_back(record, arena_size, loans);
    } else if (record.kind() == "input" || record.kind() == "output") {
      (record.kind() == "input" ? inputs : outputs).push_back(read_port(record, tensors));
    }
  }
  require(!outputs.empty(), "it has no outputs");
  auto port = inputs.begin();
  for (const Record& record : records) {
    if (record.kind() != "input") continue;
    if (record.has("fed_by")) port->fed_by = state_source(*port, record.text("fed_by"), outputs);
    ++port;
  }
}

Program::Program(const std::vector<Record>& records, const Kernels& chosen, bool on_npu,
                 PackedWeights& packed, const Loans* loans)
    : kernels(chosen),
      recipe(optional_text(records[0], "recipe")),
      metadata(optional_text(records[0], "metadata")),
      packed_owner(packed.owner()) {
  if (!on_npu && records[0].has("npu_only")) {
    reject_device(
        "it holds its weights only as compiled for the NPU. Load it on that device, or simulate "
        "the file that it was made from");
  }
  const Declarations declared(records, loans);
  const std::vector<Tensor>& tensors = declared.tensors;
  arena_size = declared.arena_size;
  inputs = declared.inputs;
  outputs = declared.outputs;
  std::vector<const Record*> layer_records;
  for (const Record& record : records) {
    if (record.kind() == "layer") layer_records.push_back(&record);
  }
  layers.resize(layer_records.size());
  joined.resize(layers.size());
  host_layers.resize(layers.size());
  is_cut.resize(layers.size());
  if (records[0].has("cuts")) {
    for (int64_t cut : records[0].ints("cuts", 0, int64_t(layers.size()) - 1)) is_cut[cut] = true;
  }
  tensor_count = tensors.size();
  const Dims readers = count_readers(layer_records, outputs, tensor_count);
  if (on_npu) segments = read_segments(records, tensors, inputs, layers.size());
  for (const Segment& segment : segments) {
    for (int64_t i = segment.first_layer; i < segment.end_layer; ++i) {
      require(!HostLayer::kind_of(*layer_records[i], tensors),
              "a compiled segment has a host layer");
      layer_records[i] = nullptr;
    }
  }

  std::vector<bool> read_on_cpu(tensors.size(), !on_npu);
  const auto build = [&](LayerBuilder& layer) {
    build_layer(layer);
    scratch_size = std::max(scratch_size, layer.scratch_size());
    local_size = std::max(local_size, layer.local_size());
    return layer.finish();
  };
  std::unique_ptr<LayerBuilder> layer;
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::unique_ptr<LayerBuilder> previous = std::move(layer);
    if (!layer_records[i]) continue;
    const Record& record = *layer_records[i];
    try {
      if (const auto kind = HostLayer::kind_of(record, tensors)) {
        host_layers[i].emplace(*kind, record, tensors, heap);
      } else {
        packed.start_layer(i);
        layer = std::make_unique<LayerBuilder>(record, tensors, kernels, heap, packed);
        layers[i] = build(*layer);
        if (previous && !is_cut[i] &&
            readers[previous->record.integer("outputs", 0, INT64_MAX)] == 1 &&
            restart_joined(*previous, *layer)) {
          joined[i - 1] = build(*previous);
          if (previous->stages_output()) joined[i - 1].clear();
        }
      }
    } catch (const Error& error) {
      reject_model("layer '" + record.text("name") + "' is invalid: " + error.what());
    }
    for (int64_t index : record.ints("inputs", 0, int64_t(tensors.size()) - 1))
      read_on_cpu[index] = true;
  }
  link_host_layers(host_layers, tensor_count, host_tensors(inputs), host_tensors(outputs));
  for (const Port& port : outputs) read_on_cpu[port.tensor] = true;
  for (Port& port : inputs) port.read_on_cpu = read_on_cpu[port.tensor];
}

}  // namespace knapper
