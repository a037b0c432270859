// The answers of rknn_query.
#include <algorithm>
#include <cstdio>

#include "rknn_api/session.h"

namespace knapper::rknn_api {
namespace {

template <class Answer>
Answer& place_for(void* answer, uint32_t size) {
  if (size < sizeof(Answer)) {
    reject_argument("this query fills " + std::to_string(sizeof(Answer)) +
                    " bytes, and the size is " + std::to_string(size));
  }
  return *static_cast<Answer*>(present(answer, "the place for the answer"));
}

bool is_among(int32_t what, std::initializer_list<rknn_query_cmd> queries) {
  return std::find(queries.begin(), queries.end(), what) != queries.end();
}

}  // namespace

rknn_tensor_attr Session::attributes(int32_t what, uint32_t index) const {
  const bool is_input = is_among(
      what, {RKNN_QUERY_INPUT_ATTR, RKNN_QUERY_NATIVE_INPUT_ATTR, RKNN_QUERY_NATIVE_NHWC_INPUT_ATTR,
             RKNN_QUERY_CURRENT_INPUT_ATTR, RKNN_QUERY_CURRENT_NATIVE_INPUT_ATTR});
  const bool is_current = what >= RKNN_QUERY_CURRENT_INPUT_ATTR || loaded->sets.size() == 1;
  const Loaded::ShapeSet& set = is_current ? shapes() : loaded->sets[0];
  const std::vector<Terminal>& terminals = is_input ? set.inputs : set.outputs;
  if (index >= terminals.size()) reject_argument("the index is " + std::to_string(index));
  const Terminal terminal = !is_input && is_current ? output_now(index) : terminals[index];
  Arrangement arrangement = terminal.ordinary();
  if (is_among(what, {RKNN_QUERY_NATIVE_NHWC_INPUT_ATTR, RKNN_QUERY_NATIVE_NHWC_OUTPUT_ATTR})) {
    arrangement = terminal.aligned(RKNN_TENSOR_NHWC);
  } else if (is_among(what, {RKNN_QUERY_NATIVE_INPUT_ATTR, RKNN_QUERY_NATIVE_OUTPUT_ATTR,
                             RKNN_QUERY_CURRENT_NATIVE_INPUT_ATTR,
                             RKNN_QUERY_CURRENT_NATIVE_OUTPUT_ATTR})) {
    arrangement = terminal.native();
  }
  return terminal.attributes(index, arrangement, loaded->fixed_point);
}

void Session::describe_range(rknn_input_range& range) const {
  if (loaded->sets.size() == 1) throw Failure(RKNN_ERR_MODEL_INVALID, "the model has one shape");
  const rknn_tensor_attr first = attributes(RKNN_QUERY_INPUT_ATTR, range.index);
  std::memset(&range, 0, sizeof range);
  range.index = first.index;
  range.n_dims = first.n_dims;
  range.fmt = first.fmt;
  set_text(range.name, first.name);
  for (const Loaded::ShapeSet& set : loaded->sets) {
    const Dims dims = set.inputs[range.index].ordinary().dims();
    std::copy_n(dims.begin(), std::min<size_t>(dims.size(), RKNN_MAX_DIMS),
                range.dyn_range[range.shape_number++]);
  }
}

void Session::describe_times() {
  time_table_ = "Simulated on this CPU. For the chip's estimated times, run `knapper profile`.\n";
  if (!(flags & RKNN_FLAG_COLLECT_PERF_MASK)) {
    time_table_ += "For each layer's time, give rknn_init the flag RKNN_FLAG_COLLECT_PERF_MASK.\n";
  } else {
    time_table_ += "ID    OpType          Target  Time(us)  FullName\n";
  }
  for (size_t i = 0; i < std::min(layer_seconds_.size(), shapes().layers.size()); ++i) {
    const Record& layer = shapes().layers[i];
    char row[64];
    std::snprintf(row, sizeof row, "%-5d %-15.15s %-7s %-9.0f ", int(i + 1),
                  layer.text("op").c_str(), layer.text("device") == "npu" ? "NPU" : "CPU",
                  layer_seconds_[i] * 1e6);
    time_table_ += row + layer.text("name") + "\n";
  }
  time_table_ +=
      "Total Operator Elapsed Per Frame Time(us): " + std::to_string(run_microseconds_) + "\n";
}

void Session::query(int32_t what, void* answer, uint32_t size) {
  if (what < 0 || what >= RKNN_QUERY_CMD_MAX) reject_argument("the query is unknown");
  switch (what) {
    case RKNN_QUERY_IN_OUT_NUM:
      place_for<rknn_input_output_num>(answer, size) = {uint32_t(shapes().inputs.size()),
                                                        uint32_t(shapes().outputs.size())};
      return;
    case RKNN_QUERY_PERF_DETAIL:
      describe_times();
      place_for<rknn_perf_detail>(answer, size) = {time_table_.data(), time_table_.size()};
      return;
    case RKNN_QUERY_PERF_RUN:
      place_for<rknn_perf_run>(answer, size) = {run_microseconds_};
      return;
    case RKNN_QUERY_SDK_VERSION:
      place_for<rknn_sdk_version>(answer, size) = {"2.3.2 (knapper@simulated)", "0.0.0"};
      return;
    case RKNN_QUERY_MEM_SIZE: {
      const uint64_t weights = loaded->weight_size, internal = loaded->internal_size;
      if (std::max(weights, internal) > UINT32_MAX) reject_model("it needs over 4 GiB");
      place_for<rknn_mem_size>(answer, size) = {
          uint32_t(weights), uint32_t(internal), weights + internal, 0, 0, {}};
      return;
    }
    case RKNN_QUERY_CUSTOM_STRING:
      return set_text(place_for<rknn_custom_string>(answer, size).string, loaded->custom_string);
    case RKNN_QUERY_DEVICE_MEM_INFO:
      place_for<rknn_tensor_mem>(answer, size) = {
          const_cast<Byte*>(loaded->file.data()), 0,      -1, 0, uint32_t(loaded->file.size()),
          RKNN_TENSOR_MEMORY_FLAGS_ALLOC_INSIDE,  nullptr};
      return;
    case RKNN_QUERY_INPUT_DYNAMIC_RANGE:
      return describe_range(place_for<rknn_input_range>(answer, size));
    default:
      rknn_tensor_attr& attr = place_for<rknn_tensor_attr>(answer, size);
      attr = attributes(what, attr.index);
  }
}

}  // namespace knapper::rknn_api
