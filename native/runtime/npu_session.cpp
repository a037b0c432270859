#include "runtime/npu_session.h"

#include <algorithm>

#include "runtime/elementwise.h"
#include "runtime/error.h"

namespace knapper {
namespace {

template <size_t Size>
std::string text_of(const char (&field)[Size]) {
  return {field, std::find(field, field + Size, '\0')};
}

rknn::Layout layout_of(const Segment::Input& input) {
  if (!input.order.empty()) return rknn::Layout::nhwc;
  return input.view.rank() == 4 ? rknn::Layout::nchw : rknn::Layout::undefined;
}

}  // namespace

View Values::reset(Coding coding, const Dims& shape, const Dims& order) {
  type = coding.type;
  bytes.resize(count_of(shape) * item_size(type));
  return view_of(bytes.data(), coding, shape, order);
}

NpuSession::NpuSession(const rknn::Library& library, const Segment& segment, uint32_t cores)
    : library_(library), segment_(segment), context_(library.destroy) {
  // The file may be mapped read-only, and rknn_init doesn't promise not to write.
  std::vector<Byte> model(segment.data.data, segment.data.data + segment.data.size);
  check(library_.init(&context_.handle, model.data(), uint32_t(model.size()), 0, nullptr),
        "rknn_init");
  context_.open = true;
  rknn::Version version = {};
  if (library_.query(context_.handle, rknn::Query::version, &version, sizeof version) == 0) {
    versions_ = ". The board has runtime " + text_of(version.runtime) + " and driver " +
                text_of(version.driver);
  }
  check_ports();
  use_cores(cores);
}

NpuSession::NpuSession(NpuSession& original, uint32_t cores)
    : library_(original.library_),
      segment_(original.segment_),
      context_(library_.destroy),
      versions_(original.versions_) {
  check(library_.dup_context(&original.context_.handle, &context_.handle), "rknn_dup_context");
  context_.open = true;
  use_cores(cores);
}

void NpuSession::check_ports() {
  rknn::Counts counts = {};
  check(library_.query(context_.handle, rknn::Query::counts, &counts, sizeof counts), "rknn_query");
  if (counts.inputs != segment_.inputs.size() || counts.outputs != segment_.outputs.size()) {
    fail("the runtime reports " + std::to_string(counts.inputs) + " input(s) and " +
         std::to_string(counts.outputs) + " output(s) instead of " +
         std::to_string(segment_.inputs.size()) + " and " +
         std::to_string(segment_.outputs.size()));
  }
  for (uint32_t i = 0; i < counts.inputs; ++i) {
    check_size(rknn::Query::input, i, segment_.inputs[i].view);
  }
  for (uint32_t i = 0; i < counts.outputs; ++i) {
    check_size(rknn::Query::output, i, segment_.outputs[i]);
  }
}

void NpuSession::check_size(rknn::Query side, uint32_t index, const View& view) {
  rknn::Attributes found = {};
  found.index = index;
  check(library_.query(context_.handle, side, &found, sizeof found), "rknn_query");
  if (found.element_count == view.count()) return;
  fail("the runtime reports " + std::to_string(found.element_count) + " elements instead of " +
       std::to_string(view.count()) + " in " + (side == rknn::Query::input ? "input " : "output ") +
       std::to_string(index));
}

void NpuSession::use_cores(uint32_t cores) {
  // A chip with one core refuses every mask, even the one that names that core.
  if (!cores || segment_.cores == 1) return;
  check(library_.set_core_mask(context_.handle, int32_t(cores)), "rknn_set_core_mask");
}

void NpuSession::run(const Kernels& kernels, const Workspace& workspace, std::vector<Values>& raw) {
  std::vector<rknn::Input> inputs;
  for (uint32_t i = 0; i < raw.size(); ++i) {
    const Segment::Input& input = segment_.inputs[i];
    if (input.port < 0) {
      const View real = raw[i].reset(plain(Type::f32), input.view.shape, input.order);
      make_copy(kernels, real, input.view)(workspace);
    }
    const auto element = raw[i].type == Type::u8 ? rknn::Element::uint8 : rknn::Element::float32;
    inputs.push_back(
        {i, raw[i].bytes.data(), uint32_t(raw[i].bytes.size()), 0, element, layout_of(input)});
  }
  std::vector<rknn::Output> outputs;
  std::vector<View> reals;
  results_.resize(segment_.outputs.size());
  for (uint32_t i = 0; i < results_.size(); ++i) {
    reals.push_back(results_[i].reset(plain(Type::f32), segment_.outputs[i].shape));
    outputs.push_back({1, 1, i, results_[i].bytes.data(), uint32_t(results_[i].bytes.size())});
  }

  const rknn::Handle handle = context_.handle;
  const auto count = uint32_t(outputs.size());
  check(library_.inputs_set(handle, uint32_t(inputs.size()), inputs.data()), "rknn_inputs_set");
  check(library_.run(handle, nullptr), "rknn_run");
  check(library_.outputs_get(handle, count, outputs.data(), nullptr), "rknn_outputs_get");
  check(library_.outputs_release(handle, count, outputs.data()), "rknn_outputs_release");
  for (uint32_t i = 0; i < count; ++i) make_copy(kernels, segment_.outputs[i], reals[i])(workspace);
}

void NpuSession::check(int status, const char* call) const {
  if (status < 0) fail(std::string(call) + " returned " + rknn::describe_status(status));
}

void NpuSession::fail(const std::string& what) const {
  reject_device(what + " for layers " + std::to_string(segment_.first_layer) + " to " +
                std::to_string(segment_.end_layer - 1) + ", which rknn-toolkit2 " +
                segment_.toolkit_version + " compiled" + versions_ +
                ". Check that the chip is the model's target and that librknnrt.so matches the "
                "toolkit's version");
}

void check_core_mask(uint32_t cores, int chip_cores) {
  if (cores >> chip_cores) {
    reject_argument("the model's chip has " + std::to_string(chip_cores) +
                    " NPU core(s), numbered from 0, and the cores asked for include another");
  }
  const bool single = !(cores & (cores - 1)), from_first = !(cores & (cores + 1));
  if (!single && !from_first) {
    reject_argument("Rockchip's runtime can't combine these cores. Use one core, 0,1 or 0,1,2");
  }
}

}  // namespace knapper
