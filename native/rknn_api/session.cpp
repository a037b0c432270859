#include "rknn_api/session.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

namespace knapper::rknn_api {
namespace {

template <class Item>
const Item& item_at(const std::vector<Item>& items, uint32_t index, const std::string& kind) {
  if (index >= items.size()) {
    reject_argument("there is no " + kind + " " + std::to_string(index) + ": the model has " +
                    std::to_string(items.size()));
  }
  return items[index];
}

std::string quoted(const Terminal& terminal) { return "'" + terminal.port.name + "'"; }

Element stored_element(const Terminal& terminal) {
  return element_of(type_of(terminal.port.element));
}

bool has_shape(const Terminal& input, const rknn_tensor_attr& attr) {
  const int32_t format = number_in(attr.fmt);
  const Dims dims =
      (format == RKNN_TENSOR_NC1HWC2 ? input.aligned(format) : input.dense(format)).dims();
  return attr.n_dims == dims.size() && std::equal(dims.begin(), dims.end(), attr.dims);
}

}  // namespace

Session::Session(std::shared_ptr<const Loaded> model, uint32_t given)
    : loaded(std::move(model)),
      flags(given),
      custom(*loaded),
      contexts_(loaded->sets.size()),
      is_set_(shapes().inputs.size()) {}

Context& Session::context() {
  if (flags & RKNN_FLAG_COLLECT_MODEL_INFO_ONLY) {
    throw Failure(RKNN_ERR_CTX_INVALID,
                  "with COLLECT_MODEL_INFO_ONLY a context only answers queries");
  }
  std::unique_ptr<Context>& context = contexts_[selected_];
  if (!context) {
    context = std::make_unique<Context>(shapes().program, *shapes().host, loaded->threads);
    context->host().custom = [this](const HostLayer& layer, const std::vector<HostValue>& inputs) {
      return custom.compute(layer, inputs);
    };
  }
  return *context;
}

Terminal Session::output_now(uint32_t index) const {
  Terminal output = item_at(shapes().outputs, index, "output");
  if (contexts_[selected_]) output.shape = contexts_[selected_]->output_shape(int(index));
  return output;
}

void Session::choose_shapes(const rknn_tensor_attr* attrs, uint32_t count) {
  const std::vector<Loaded::ShapeSet>& sets = loaded->sets;
  size_t best = 0, most_kept = 0;
  for (size_t number = 0; number < sets.size(); ++number) {
    const std::vector<Terminal>& inputs = sets[number].inputs;
    const bool fits = std::all_of(attrs, attrs + count, [&](const rknn_tensor_attr& attr) {
      return has_shape(item_at(inputs, attr.index, "input"), attr);
    });
    size_t kept = 1;
    for (const auto& [index, shape] : asked_shapes_) kept += inputs[index].shape == shape;
    if (fits && kept > most_kept) best = number, most_kept = kept;
  }
  if (!most_kept) {
    throw Failure(RKNN_ERR_FAIL,
                  "the model was not converted for these shapes. "
                  "RKNN_QUERY_INPUT_DYNAMIC_RANGE lists those that it was");
  }
  for (uint32_t i = 0; i < count; ++i) {
    asked_shapes_[attrs[i].index] = sets[best].inputs[attrs[i].index].shape;
  }
  if (best == selected_) return;
  selected_ = best;
  is_set_.assign(is_set_.size(), false);
  held_inputs_.clear();
  last_outputs_.clear();
  has_outputs_ = false;
}

void Session::feed(uint32_t index, const Form& form, const Byte* data) {
  const Terminal& input = shapes().inputs[index];
  const Arrangement own = input.own();
  const int64_t item_size = about(form.element).size;
  // The kernels need whole elements at aligned addresses.
  std::vector<Byte> copy;
  if (!form.arrangement.is_like(own) || uintptr_t(data) % item_size) {
    copy.resize(own.count() * item_size);
    form.arrangement.copy_to(own, copy.data(), data, item_size);
    data = copy.data();
  }
  const bool last = input.needs_channels_last();
  if (form.stored && form.element == input.port.element) {
    return context().set_stored_input(int(index), data, last);
  }
  context().set_input(int(index), data, own.count() * item_size, form.element,
                      (last ? KNAPPER_CHANNELS_LAST : 0) | (form.stored ? KNAPPER_NORMALIZED : 0));
}

// NCHW is 0, so it is what a zeroed struct says.
void Session::check_format(const Terminal& input, int32_t format) {
  if (format != RKNN_TENSOR_NCHW || input.own().format != RKNN_TENSOR_NHWC) return;
  const std::string mistake =
      quoted(input) +
      " is given as RKNN_TENSOR_NCHW, which a board refuses for an input of "
      "four axes. Pass it with its channels last, and set fmt to RKNN_TENSOR_NHWC";
  const char* given = std::getenv("KNAPPER_STRICT");
  const std::string strict = given && *given ? given : "0";
  if (strict == "1") reject_argument(mistake);
  if (strict != "0") reject_argument("KNAPPER_STRICT is '" + strict + "'. Give 1 or 0");
  if (!std::exchange(has_warned_of_format_, true)) {
    say("WARNING",
        "THIS WILL FAIL ON A BOARD: " + mistake + ". KNAPPER_STRICT=1 refuses it here too");
  }
}

void Session::set_input(const rknn_input& given) {
  const Terminal& input = item_at(shapes().inputs, given.index, "input");
  const auto* data = static_cast<const Byte*>(present(given.buf, "an input's buffer"));
  Form form = {input.native(), stored_element(input), true};
  if (!given.pass_through) {
    check_format(input, number_in(given.fmt));
    form = {input.dense(number_in(given.fmt)), element_of(number_in(given.type)), false};
  } else if (given.size != form.size()) {
    form.arrangement = input.own();
  }
  // Programs often pass a queried size, whatever their buffer's type or the present shape.
  bool fits = given.size == form.size();
  for (const Loaded::ShapeSet& set : loaded->sets) {
    const Terminal& other = set.inputs[given.index];
    for (const int64_t count : {other.own().count(), other.ordinary().count()}) {
      fits |= given.size > form.size() && (given.size == count * about(form.element).size ||
                                           given.size == count * about(other.port.element).size);
    }
  }
  if (!fits) {
    reject_argument(quoted(input) + " takes " + std::to_string(form.size()) + " bytes of " +
                    about(form.element).name + ", and the size is " + std::to_string(given.size));
  }
  context();
  is_set_[given.index] = false;
  bound_inputs_.erase(given.index);
  if (internal_memory_ ||
      flags & (RKNN_FLAG_MEM_ALLOC_OUTSIDE | RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE)) {
    held_inputs_.insert_or_assign(given.index, Held{form, {data, data + form.size()}});
  } else {
    feed(given.index, form, data);
  }
  is_set_[given.index] = true;
}

Session::Form Session::bound_form(const Terminal& terminal, const rknn_tensor_attr& attr) const {
  const Element own = stored_element(terminal);
  if (attr.pass_through) return {terminal.native(), own, true};
  const Element element = element_of(number_in(attr.type));
  const int32_t format = number_in(attr.fmt);
  if (!terminal.is_input) {
    if (element != own && element != Element::float32) {
      reject_argument(quoted(terminal) + " can be bound only as float32 or in its own type");
    }
    const bool converted = element != own && format != RKNN_TENSOR_NC1HWC2;
    return {converted ? terminal.dense(format) : terminal.aligned(format), element, element == own};
  }
  Arrangement arrangement = terminal.aligned(format);
  if (attr.h_stride && arrangement.format == RKNN_TENSOR_NHWC) {
    if (attr.h_stride < arrangement.rows) reject_argument("h_stride is less than the height");
    arrangement.rows = attr.h_stride;
  }
  const bool prepared = element == own && !terminal.port.on_host && is_signed_integer(own);
  return {arrangement, element, prepared};
}

void Session::bind(const Region& region, const rknn_tensor_attr& attr) {
  const auto is_in = [&](const std::vector<Terminal>& terminals) {
    return attr.index < terminals.size() &&
           terminals[attr.index].port.name.substr(0, RKNN_MAX_NAME_LEN - 1) == text_of(attr.name);
  };
  // A tensor may be both, and only an input's attributes have a w_stride.
  const bool is_input = is_in(shapes().inputs) && (attr.w_stride || !is_in(shapes().outputs));
  if (!is_input && !is_in(shapes().outputs)) {
    reject_argument("no input or output has the index " + std::to_string(attr.index) +
                    " and the name '" + text_of(attr.name) + "'. Start from queried attributes");
  }
  const Terminal& terminal = (is_input ? shapes().inputs : shapes().outputs)[attr.index];
  if (is_input && !attr.pass_through) check_format(terminal, number_in(attr.fmt));
  const Form form = bound_form(terminal, attr);
  if (const Arrangement& rows = form.arrangement;
      is_input && rows.format != RKNN_TENSOR_UNDEFINED) {
    if ((attr.w_stride ? attr.w_stride : rows.shape[3]) != rows.columns) {
      reject_argument("the rows of " + quoted(terminal) + " are " + std::to_string(rows.columns) +
                      " pixels apart on the " + loaded->chip.name + ". Keep the queried w_stride");
    }
  }
  region.bytes(form.size(), quoted(terminal));
  (is_input ? bound_inputs_ : bound_outputs_)[attr.index] = {region, attr};
  if (is_input) held_inputs_.erase(attr.index);
}

void Session::set_weight_memory(const Region& region) {
  region.bytes(loaded->weight_size, "the weights");
  weight_memory_ = region;
}

void Session::set_internal_memory(const Region& region) {
  region.bytes(loaded->internal_size, "the internal tensors");
  if (!internal_memory_ && held_inputs_.empty()) is_set_.assign(is_set_.size(), false);
  internal_memory_ = region;
}

void Session::feed_inputs() {
  for (uint32_t index = 0; index < is_set_.size(); ++index) {
    const Terminal& input = shapes().inputs[index];
    if (const auto bound = bound_inputs_.find(index); bound != bound_inputs_.end()) {
      const Form form = bound_form(input, bound->second.attr);
      feed(index, form, bound->second.region.bytes(form.size(), quoted(input)));
    } else if (!is_set_[index]) {
      throw Failure(RKNN_ERR_INPUT_INVALID, "the input " + quoted(input) + " is not set");
    } else if (const auto held = held_inputs_.find(index); held != held_inputs_.end()) {
      feed(index, held->second.form, held->second.bytes.data());
    }
  }
}

void Session::run() {
  Context& running = context();
  if (weight_memory_ || (flags & RKNN_FLAG_MEM_ALLOC_OUTSIDE && !loaded->lender)) {
    weight_memory_.bytes(loaded->weight_size, "the weights");
  }
  if (internal_memory_ ||
      flags & (RKNN_FLAG_MEM_ALLOC_OUTSIDE | RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE)) {
    Byte* memory = internal_memory_.bytes(loaded->internal_size, "the internal tensors");
    running.use_arena(memory + -uintptr_t(memory) % 64);
  }
  has_outputs_ = false;
  feed_inputs();
  if (flags & RKNN_FLAG_COLLECT_PERF_MASK) layer_seconds_.resize(shapes().layers.size());
  const auto start = std::chrono::steady_clock::now();
  running.run(layer_seconds_.empty() ? nullptr : layer_seconds_.data());
  const auto elapsed = std::chrono::steady_clock::now() - start;
  run_microseconds_ = std::chrono::ceil<std::chrono::microseconds>(elapsed).count();
  ++frame;

  for (const auto& [index, binding] : bound_outputs_) {
    const Terminal output = output_now(index);
    const Form form = bound_form(output, binding.attr);
    fetch(index, form, binding.region.bytes(form.size(), quoted(output)));
  }
  // Another model may be next to use the program's memory.
  if (internal_memory_ || flags & RKNN_FLAG_ASYNC_MASK) {
    std::vector<HostValue> outputs = running.save_outputs();
    running.show_outputs(last_outputs_.empty() ? outputs : last_outputs_);
    if (flags & RKNN_FLAG_ASYNC_MASK) last_outputs_ = std::move(outputs);
  }
  has_outputs_ = true;
}

void Session::fetch(uint32_t index, const Form& form, Byte* data) {
  const Terminal output = output_now(index);
  const Arrangement own = output.own();
  const int64_t item_size = about(form.element).size, size = own.count() * item_size;
  const Element element = form.element == Element::float32 ? form.element : output.port.element;
  if (form.arrangement.is_like(own) && uintptr_t(data) % item_size == 0) {
    return context().get_output(int(index), data, size, element);
  }
  std::vector<Byte> values(size);
  context().get_output(int(index), values.data(), size, element);
  own.copy_to(form.arrangement, data, values.data(), item_size);
}

void Session::get_output(rknn_output& given, uint32_t index) {
  const Terminal output = output_now(index);
  if (!has_outputs_) {
    throw Failure(RKNN_ERR_OUTPUT_INVALID, "the model has not run yet, or its last run failed");
  }
  const Form form = {output.own(), given.want_float ? Element::float32 : stored_element(output),
                     false};
  if (given.is_prealloc) {
    if (!given.buf || given.size < form.size()) {
      reject_argument(quoted(output) + " needs a buffer of " + std::to_string(form.size()) +
                      " bytes");
    }
  } else {
    std::unique_ptr<Byte[]> buffer(new Byte[form.size()]);
    given.buf = buffer.get();
    lent_outputs_[given.buf] = std::move(buffer);
  }
  fetch(index, form, static_cast<Byte*>(given.buf));
  given.index = index;
  // A buffer for the largest of several shapes must stay known as that large.
  if (!given.is_prealloc) given.size = uint32_t(form.size());
}

void Session::release_output(rknn_output& given) {
  if (!given.is_prealloc && lent_outputs_.erase(given.buf)) given.buf = nullptr;
}

}  // namespace knapper::rknn_api
