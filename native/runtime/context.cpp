#include "runtime/context.h"

#include <algorithm>
#include <chrono>

#include "runtime/elementwise.h"
#include "runtime/error.h"

namespace knapper {
namespace {

const Port& port_at(const std::vector<Port>& ports, int index, const std::string& kind) {
  if (index < 0 || index >= int(ports.size())) {
    reject_argument("there is no " + kind + " " + std::to_string(index) + ": the model has " +
                    std::to_string(ports.size()));
  }
  return ports[index];
}

void check_buffer(const Port& port, const void* data, size_t size, Type type) {
  if (!data) reject_argument("the buffer for '" + port.name + "' is null");
  const size_t needed = port.view.count() * item_size(type);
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

}  // namespace

Context::Context(std::shared_ptr<const Program> program, int threads)
    : program_(std::move(program)),
      arena_(program_->arena_size),
      scratch_(program_->scratch_size),
      pool_(threads),
      input_is_set_(program_->inputs.size()) {}

void Context::set_input(int index, const void* data, size_t size, Type type, uint32_t flags) {
  const Port& port = port_at(program_->inputs, index, "input");
  check_buffer(port, data, size, type);
  if (flags & ~(KNAPPER_CHANNELS_LAST | KNAPPER_NORMALIZED)) reject_argument("unknown input flags");
  Dims order;
  if (flags & KNAPPER_CHANNELS_LAST) {
    if (port.channel_axis < 0) reject_argument("'" + port.name + "' has no channel axis");
    order = order_ending_with(port.view.rank(), port.channel_axis);
  }
  const View source = view_of(data, plain(type), port.view.shape, order);
  std::vector<Term> terms;
  std::vector<float> mean, std;
  if (!(flags & KNAPPER_NORMALIZED)) {
    if (!all_equal(port.mean, 0)) {
      terms.push_back({Operator::sub, per_channel(port.mean, port.channel_axis, source, mean)});
    }
    if (!all_equal(port.std, 1)) {
      terms.push_back({Operator::div, per_channel(port.std, port.channel_axis, source, std)});
    }
  }
  make_arithmetic(program_->kernels, port.view, source, terms)(workspace());
  input_is_set_[index] = true;
}

void Context::run(double* seconds) {
  for (size_t i = 0; i < input_is_set_.size(); ++i) {
    if (!input_is_set_[i])
      reject_argument("the input '" + program_->inputs[i].name + "' is not set");
  }
  using Clock = std::chrono::steady_clock;
  const Workspace memory = workspace();
  for (const auto& steps : program_->layers) {
    const auto start = seconds ? Clock::now() : Clock::time_point();
    for (const Step& step : steps) step(memory);
    if (seconds) *seconds++ = std::chrono::duration<double>(Clock::now() - start).count();
  }
  has_run_ = true;
}

void Context::get_output(int index, void* data, size_t size, Type type) {
  const Port& port = port_at(program_->outputs, index, "output");
  if (type != Type::f32 && type != port.view.coding.type) {
    reject_argument("'" + port.name + "' can be read only as float32 or in its own type");
  }
  check_buffer(port, data, size, type);
  if (!has_run_) reject_argument("the model has not run yet");
  const Coding coding = type == Type::f32 ? plain(type) : port.view.coding;
  make_copy(program_->kernels, view_of(data, coding, port.view.shape), port.view)(workspace());
}

}  // namespace knapper
