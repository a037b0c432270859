#include "runtime/context.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "runtime/elementwise.h"
#include "runtime/error.h"
#include "runtime/turns.h"

namespace knapper {
namespace {

const Port& port_at(const std::vector<Port>& ports, int index, const std::string& kind) {
  if (index < 0 || index >= int(ports.size())) {
    reject_argument("there is no " + kind + " " + std::to_string(index) + ": the model has " +
                    std::to_string(ports.size()));
  }
  return ports[index];
}

void check_buffer(const Port& port, const Dims& shape, const void* data, size_t size,
                  Element type) {
  const size_t needed = host_count(shape) * about(type).size;
  if (!data && needed) reject_argument("the buffer for '" + port.name + "' is null");
  if (size != needed) {
    reject_argument("'" + port.name + "' takes " + std::to_string(needed) +
                    " bytes of this type, and the buffer has " + std::to_string(size));
  }
}

// A mean or std as an operand for `source`. For interleaved pixels it is repeated along a whole
// picture row, so that the loops stay long. `storage` holds the values.
View per_channel(const std::vector<float>& values, int axis, const View& source,
                 std::vector<float>& storage) {
  Dims shape(source.rank(), 1);
  storage = values;
  if (std::equal(values.begin() + 1, values.end(), values.begin())) {
    return view_of(storage.data(), plain(Type::f32), shape);
  }
  shape[axis] = values.size();
  const Dims order = order_ending_with(source.rank(), axis);
  if (source.dense_along(axis) && source.rank() > 1) {
    const int64_t width_axis = order[source.rank() - 2];
    shape[width_axis] = source.shape[width_axis];
    for (int64_t x = 1; x < shape[width_axis]; ++x) {
      storage.insert(storage.end(), values.begin(), values.end());
    }
  }
  return view_of(storage.data(), plain(Type::f32), shape, order);
}

bool all_equal(const std::vector<float>& values, float neutral) {
  return std::all_of(values.begin(), values.end(), [=](float value) { return value == neutral; });
}

View view_like(const View& original, const HostValue& values) {
  return view_of(values.data(), original.coding, original.shape);
}

}  // namespace

Context::Context(std::shared_ptr<const Program> program, int threads, uint32_t cores,
                 bool zero_copy)
    : program_(std::move(program)),
      arena_(program_->arena_size),
      scratch_(program_->scratch_size),
      locals_(program_->local_size * threads),
      pool_(threads),
      host_(*program_, threads),
      input_is_set_(program_->inputs.size()),
      pictures_(program_->inputs.size()),
      cores_(cores) {
  if (program_->segments.empty()) return;
  check_core_mask(cores, program_->segments[0].cores);
  const rknn::Library library = rknn::open_library(zero_copy);
  for (const Segment& segment : program_->segments) {
    sessions_.push_back(std::make_shared<NpuSession>(library, segment, program_->kernels, cores));
    raw_.emplace_back(segment.inputs.size());
  }
}

Context::Context(std::shared_ptr<const Program> program, const HostRunner& host, int threads)
    : program_(std::move(program)),
      arena_(program_->arena_size),
      scratch_(program_->scratch_size),
      locals_(program_->local_size * threads),
      pool_(threads),
      host_(host),
      input_is_set_(program_->inputs.size()),
      pictures_(program_->inputs.size()),
      cores_(0) {}

Context::Context(Context& original, const HostRunner& host, int threads, uint32_t cores)
    : Context(original.program_, host, threads) {
  cores_ = cores;
  for (size_t i = 0; i < original.sessions_.size(); ++i) {
    const auto& session = original.sessions_[i];
    sessions_.push_back(session->can_be_copied()
                            ? std::make_shared<NpuSession>(*session, program_->kernels, cores)
                            : session);
    raw_.emplace_back(program_->segments[i].inputs.size());
  }
}

void Context::set_input(int index, const void* data, size_t size, Element type, uint32_t flags) {
  const Port& port = port_at(program_->inputs, index, "input");
  check_buffer(port, port.shape, data, size, type);
  if (flags & ~(KNAPPER_CHANNELS_LAST | KNAPPER_NORMALIZED)) reject_argument("unknown input flags");
  if (flags & KNAPPER_CHANNELS_LAST && port.channel_axis < 0) {
    reject_argument("'" + port.name + "' has no channel axis");
  }
  if (port.codes == Element::int8 && is_signed_integer(type) && !(flags & KNAPPER_NORMALIZED)) {
    const HostValue pixels = as(Element::int8, HostValue(type, port.shape, data), port);
    auto* const first = reinterpret_cast<uint8_t*>(pixels.data());
    const size_t count = host_count(port.shape);
    std::for_each(first, first + count, [](uint8_t& code) { code ^= 0x80; });
    return set_input(index, first, count, Element::uint8, flags);
  }
  if (port.codes && is_real(type)) flags |= KNAPPER_NORMALIZED;
  input_is_set_[index] = false;
  pictures_[index].bound.reset();
  if (port.on_host) {
    set_host_input(port, HostValue(type, port.shape, data), flags);
  } else if (about(type).kernel_type) {
    set_arena_input(index, data, *about(type).kernel_type, flags);
  } else {
    const HostValue real = as(Element::float32, HostValue(type, port.shape, data), port);
    set_arena_input(index, real.data(), Type::f32, flags);
  }
  input_is_set_[index] = true;
}

void Context::set_stored_input(int index, const void* data, bool channels_last) {
  const Port& port = port_at(program_->inputs, index, "input");
  if (port.on_host) {
    const uint32_t flags = KNAPPER_NORMALIZED | (channels_last ? KNAPPER_CHANNELS_LAST : 0);
    set_host_input(port, HostValue(port.element, port.shape, data), flags);
  } else {
    const Dims order =
        channels_last ? order_ending_with(port.view.rank(), port.channel_axis) : Dims();
    const View source = view_of(data, port.view.coding, port.shape, order);
    make_copy(program_->kernels, port.view, source)(workspace());
  }
  input_is_set_[index] = true;
}

HostValue Context::as(Element element, const HostValue& value, const Port& port) {
  if (auto result = converted(value, element, program_->kernels, workspace())) return *result;
  reject_argument("'" + port.name + "' takes " + about(element).name +
                  ", which can't hold all of these " + about(value.element).name + " values");
}

void Context::set_host_input(const Port& port, HostValue value, uint32_t flags) {
  if (flags & KNAPPER_CHANNELS_LAST) value = from_channels_last(value, port.channel_axis);
  if (port.normalizes() && !(flags & KNAPPER_NORMALIZED)) {
    value = as(port.element == Element::float64 ? Element::float64 : Element::float32, value, port);
    normalize(value, port.channel_axis, port.mean, port.std);
  }
  host_[port.tensor] = as(port.element, value, port);
}

// It normalizes and quantizes. `mean` and `std` hold its operands.
Step Context::arena_step(const Port& port, const View& source, std::vector<float>& mean,
                         std::vector<float>& std) const {
  std::vector<Term> terms;
  if (!all_equal(port.mean, 0))
    terms.push_back({Operator::sub, per_channel(port.mean, port.channel_axis, source, mean)});
  if (!all_equal(port.std, 1))
    terms.push_back({Operator::div, per_channel(port.std, port.channel_axis, source, std)});
  return make_arithmetic(program_->kernels, port.view, source, terms);
}

void Context::set_arena_input(int index, const void* data, Type type, uint32_t flags) {
  const Port& port = program_->inputs[index];
  Dims order;
  if (flags & KNAPPER_CHANNELS_LAST) order = order_ending_with(port.view.rank(), port.channel_axis);
  const View source = view_of(data, plain(type), port.view.shape, order);
  const bool normalized = flags & KNAPPER_NORMALIZED;
  const Kernels& kernels = program_->kernels;
  std::vector<float> mean, std;
  if (port.read_on_cpu) {
    (normalized ? make_arithmetic(kernels, port.view, source, {})
                : arena_step(port, source, mean, std))(workspace());
  }
  std::vector<Term> to_raw;
  if (normalized && !all_equal(port.std, 1)) {
    to_raw.push_back({Operator::mul, per_channel(port.std, port.channel_axis, source, std)});
  }
  if (normalized && !all_equal(port.mean, 0)) {
    to_raw.push_back({Operator::add, per_channel(port.mean, port.channel_axis, source, mean)});
  }

  // A compiled segment applies mean and std itself.
  const Coding coding = plain(type == Type::u8 && to_raw.empty() ? Type::u8 : Type::f32);
  for (size_t segment = 0; segment < raw_.size(); ++segment) {
    for (size_t i = 0; i < raw_[segment].size(); ++i) {
      const Segment::Input& input = program_->segments[segment].inputs[i];
      if (input.port != index) continue;
      const View raw = raw_[segment][i].reset(coding, source.shape, input.order);
      (to_raw.empty() ? make_copy(kernels, raw, source)
                      : make_arithmetic(kernels, raw, source, to_raw))(workspace());
    }
  }
}

void Context::require_inputs() const {
  for (size_t i = 0; i < input_is_set_.size(); ++i) {
    if (!input_is_set_[i] && !keeps(program_->inputs[i]))
      reject_argument("the input '" + program_->inputs[i].name + "' is not set");
  }
}

void Context::run(double* seconds) {
  require_inputs();
  read_bound_inputs(false);
  load_state();
  shown_.clear();
  using Clock = std::chrono::steady_clock;
  const Workspace memory = workspace();
  const std::vector<Segment>& segments = program_->segments;
  if (seconds) std::fill_n(seconds, program_->layers.size(), 0.0);
  Turn turn(priority, cores_);
  for (size_t layer = 0, next; layer < program_->layers.size(); layer = next) {
    halt->check();
    if (program_->host_layers[layer]) {
      turn.leave();
    } else {
      if (program_->is_cut[layer]) turn.offer();
      turn.take();
    }
    const auto start = seconds ? Clock::now() : Clock::time_point();
    next = program_->host_layers[layer] ? host_.run(layer, memory, *halt) : layer + 1;
    for (size_t i = 0; i < segments.size(); ++i) {
      if (segments[i].first_layer != int64_t(layer)) continue;
      sessions_[i]->run(memory, raw_[i]);
      next = segments[i].end_layer;
    }
    const std::vector<Step>& joined = program_->joined[layer];
    for (const Step& step : joined.empty() ? program_->layers[layer] : joined) step(memory);
    if (!joined.empty()) ++next;
    if (seconds) seconds[layer] += std::chrono::duration<double>(Clock::now() - start).count();
  }
  turn.leave();
  show_own_outputs();
  save_state();
}

void Context::run_layers(int64_t first, int64_t end, void (*after)(int64_t layer)) {
  const int64_t count = program_->layers.size();
  if (first < 0 || end > count || !sessions_.empty()) reject_argument("these layers can't be run");
  show_outputs({});
  const Workspace memory = workspace();
  for (int64_t layer = first, next; layer < end; layer = next) {
    halt->check();
    next = program_->host_layers[layer] ? host_.run(layer, memory, *halt) : layer + 1;
    for (const Step& step : program_->layers[layer]) step(memory);
    if (after) after(layer);
  }
  if (end == count) show_own_outputs();
}

void Context::show_own_outputs() {
  for (const Port& port : program_->outputs) shown_.push_back(host_[port.tensor]);
}

void Context::require_outputs() const {
  if (shown_.empty()) reject_argument("the model has not run yet, or its last run failed");
}

Context::Stored Context::stored_output(int index) {
  require_outputs();
  const Port& port = program_->outputs[index];
  if (port.on_host || shown_[index].storage)
    return {shown_[index].data(), output_shape(index), nullptr};
  return {workspace().address(port.view), port.shape, &port.view.steps};
}

const Dims& Context::output_shape(int index) const {
  const Port& port = program_->outputs[index];
  return port.on_host && !shown_.empty() ? shown_[index].shape : port.shape;
}

void Context::get_output(int index, void* data, size_t size, Element type) {
  const Port& port = port_at(program_->outputs, index, "output");
  if (type != Element::float32 && type != port.element) {
    reject_argument("'" + port.name + "' can be read only as float32 or in its own type");
  }
  require_outputs();
  check_buffer(port, output_shape(index), data, size, type);
  const HostValue& shown = shown_[index];
  if (port.on_host) {
    if (size) std::memcpy(data, as(type, shown, port).data(), size);
    return;
  }
  const Coding coding = type == Element::float32 ? plain(Type::f32) : port.view.coding;
  const View source = shown.storage ? view_like(port.view, shown) : port.view;
  make_copy(program_->kernels, view_of(data, coding, port.shape), source)(workspace());
}

HostValue Context::saved(const Port& port) {
  if (port.on_host) return host_[port.tensor];
  const HostValue values(port.element, port.shape);
  make_copy(program_->kernels, view_like(port.view, values), port.view)(workspace());
  return values;
}

Context::Inputs Context::save_inputs() {
  require_inputs();
  read_bound_inputs(true);
  Inputs inputs = {{}, raw_};
  for (const Port& port : program_->inputs) {
    inputs.stored.push_back(port.read_on_cpu ? saved(port) : HostValue());
  }
  return inputs;
}

void Context::restore_inputs(Inputs inputs) {
  for (size_t i = 0; i < inputs.stored.size(); ++i) {
    const Port& port = program_->inputs[i];
    if (port.on_host) {
      host_[port.tensor] = inputs.stored[i];
    } else if (port.read_on_cpu) {
      make_copy(program_->kernels, port.view, view_like(port.view, inputs.stored[i]))(workspace());
    }
    input_is_set_[i] = true;
  }
  raw_ = std::move(inputs.raw);
}

std::vector<HostValue> Context::save_outputs() {
  std::vector<HostValue> outputs;
  for (const Port& port : program_->outputs) outputs.push_back(saved(port));
  return outputs;
}

void Context::show_outputs(std::vector<HostValue> outputs) { shown_ = std::move(outputs); }

}  // namespace knapper
