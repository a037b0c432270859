#include "runtime/layer_builder.h"

namespace knapper {
namespace {

bool same_elements(const View& a, const View& b) {
  if (a.space != b.space || a.offset != b.offset || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.steps[axis] != b.steps[axis]) return false;
  }
  return same_coding(a.coding, b.coding);
}

bool is_usable(const View& view, int axis) {
  return view.dense_along(axis) && view.coding.type != Type::u8;
}

}  // namespace

LayerBuilder::LayerBuilder(const Record& layer, const std::vector<Tensor>& tensors,
                           const Kernels& chosen, Heap& memory, PackedWeights& packed_weights)
    : record(layer), kernels(chosen), heap(memory), packed_weights_(packed_weights) {
  const int64_t last = int64_t(tensors.size()) - 1;
  for (int64_t index : record.ints("inputs", 0, last)) inputs_.push_back(&tensors[index]);
  output_ = &tensors[record.integer("outputs", 0, last)];
}

const Tensor& LayerBuilder::tensor(size_t index) const {
  require(index < inputs_.size(), "it has too few inputs");
  return *inputs_[index];
}

const Tensor& LayerBuilder::constant(size_t index) const {
  require(tensor(index).is_constant(), "its weights are not constant");
  return tensor(index);
}

View LayerBuilder::input(size_t index) {
  return index == 0 && copied_input_ ? *copied_input_ : tensor(index).readable(heap);
}

const Byte* LayerBuilder::packed(int64_t size, const std::function<void(Byte*)>& pack) {
  if (!follower_) pieces_.push_back({packed_weights_.next(heap, size, pack), size});
  require(pieces_used_ < pieces_.size() && pieces_[pieces_used_].size == size,
          "its packed weights don't agree");
  return pieces_[pieces_used_++].data;
}

Activation LayerBuilder::activation() const {
  if (!record.has("activation")) return kNoActivation;
  const auto function = choice<Function>("activation", {{"clip", Function::clip},
                                                        {"leaky_relu", Function::leaky_relu},
                                                        {"sigmoid", Function::sigmoid},
                                                        {"tanh", Function::tanh},
                                                        {"silu", Function::silu},
                                                        {"hard_sigmoid", Function::hard_sigmoid},
                                                        {"hard_swish", Function::hard_swish},
                                                        {"gelu", Function::gelu},
                                                        {"gelu_tanh", Function::gelu_tanh},
                                                        {"mish", Function::mish},
                                                        {"softplus", Function::softplus},
                                                        {"elu", Function::elu},
                                                        {"exp", Function::exp},
                                                        {"log", Function::log},
                                                        {"sqrt", Function::sqrt},
                                                        {"abs", Function::abs},
                                                        {"erf", Function::erf},
                                                        {"pow", Function::pow}});
  return {function, record.real("alpha"), record.real("beta")};
}

View LayerBuilder::scratch(Coding coding, const Dims& shape, const Dims& order) {
  const int64_t offset = scratch_size_;
  scratch_size_ += round_up(count_of(shape) * item_size(coding.type), 64);
  return dense_view(coding, Space::scratch, offset, shape, order);
}

View LayerBuilder::staged_input(const View& view, const Dims& order) {
  const View stand_in = scratch(as_signed(view.coding), view.shape, order);
  copy(stand_in, view);
  return stand_in;
}

View LayerBuilder::staged_output(const View& view, const Dims& order) {
  const View stand_in = scratch(as_signed(view.coding), view.shape, order);
  closing_steps_.push_back(make_copy(kernels, view, stand_in));
  return stand_in;
}

View LayerBuilder::input_dense_along(size_t index, int rank, int axis) {
  const View view = input(index);
  require(view.rank() == rank && axis >= 0, "an input has the wrong rank");
  return is_usable(view, axis) ? view : staged_input(view, order_ending_with(rank, axis));
}

View LayerBuilder::output_dense_along(int rank, int axis) {
  const View view = output();
  require(view.rank() == rank && axis >= 0, "its output has the wrong rank");
  return is_usable(view, axis) ? view : staged_output(view, order_ending_with(rank, axis));
}

void LayerBuilder::copy(const View& destination, const View& source) {
  // The planner lets most reshapes, slices and concatenations share memory with their inputs.
  if (!same_elements(destination, source)) add(make_copy(kernels, destination, source));
}

std::vector<Step> LayerBuilder::finish() {
  steps_.insert(steps_.end(), closing_steps_.rbegin(), closing_steps_.rend());
  return std::move(steps_);
}

void LayerBuilder::restart(const Follower& follower, const View& output, bool copies_input) {
  steps_.clear();
  closing_steps_.clear();
  scratch_size_ = pieces_used_ = 0;
  follower_ = &(*heap.allocate<Follower>(1) = follower);
  followed_output_ = output;
  if (!copies_input) return;
  // With its strides, on which the packing depends.
  View view = input(0);
  const Dims bytes = {view.extent()};
  const View copied = scratch(plain(Type::i8), bytes);
  copy(copied, dense_view(copied.coding, view.space, view.offset, bytes));
  view.space = copied.space, view.offset = copied.offset;
  copied_input_ = view;
}

}  // namespace knapper
