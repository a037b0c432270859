#include "runtime/view.h"

#include <numeric>

#include "runtime/error.h"

namespace knapper {

int64_t item_size(Type type) {
  return type == Type::f32 ? 4 : type == Type::f16 || type == Type::i16 ? 2 : 1;
}

int64_t count_of(const Dims& shape) {
  int64_t count = 1;
  for (int64_t size : shape) {
    require(size >= 1 && size <= kMaxSize / count, "a tensor is empty or too large");
    count *= size;
  }
  return count;
}

bool same_coding(const Coding& a, const Coding& b) {
  return a.type == b.type && a.scale == b.scale && a.zero_point == b.zero_point;
}

int64_t View::item_size() const { return knapper::item_size(coding.type); }
int64_t View::count() const { return count_of(shape); }

int64_t View::extent() const {
  int64_t bytes = item_size();
  for (int axis = 0; axis < rank(); ++axis) bytes += (shape[axis] - 1) * steps[axis];
  return bytes;
}

View View::sliced(int axis, int64_t start, int64_t length, int64_t stride) const {
  const int64_t last = start + (length - 1) * stride;
  require(length >= 1 && start >= 0 && start < shape[axis] && last >= 0 && last < shape[axis],
          "a slice reaches outside its tensor");
  View view = *this;
  view.offset += start * steps[axis];
  view.shape[axis] = length;
  if (length > 1) view.steps[axis] *= stride;
  return view;
}

View View::transposed(const Dims& order) const {
  require(order.size() == shape.size(), "a permutation has the wrong length");
  View view = *this;
  unsigned seen = 0;
  for (int i = 0; i < rank(); ++i) {
    require(order[i] >= 0 && order[i] < rank() && !(seen >> order[i] & 1), "invalid permutation");
    seen |= 1u << order[i];
    view.shape[i] = shape[order[i]];
    view.steps[i] = steps[order[i]];
  }
  return view;
}

View View::broadcast(const Dims& target) const {
  const int added = int(target.size()) - rank();
  require(added >= 0, "its shapes don't broadcast");
  View view = {coding, space, offset, target, Dims(target.size(), 0)};
  for (int i = 0; i < rank(); ++i) {
    require(shape[i] == 1 || shape[i] == target[added + i], "its shapes don't broadcast");
    if (shape[i] > 1) view.steps[added + i] = steps[i];
  }
  return view;
}

std::optional<View> View::reshaped(const Dims& target) const {
  require(count_of(target) == count(), "a reshape changes the number of elements");
  View view = {coding, space, offset, target, Dims(target.size(), 0)};
  int source = rank();
  int64_t left = 1, step = 0;  // what remains of the run of source axes that is being shared out
  for (int axis = int(target.size()) - 1; axis >= 0; --axis) {
    while (left % target[axis]) {
      if (shape[--source] == 1) continue;
      if (left == 1) step = steps[source];
      if (steps[source] != step * left) return std::nullopt;
      left *= shape[source];
    }
    view.steps[axis] = step;
    step *= target[axis];
    left /= target[axis];
  }
  return view;
}

Dims order_ending_with(int rank, int axis) {
  Dims order;
  for (int i = 0; i < rank; ++i) {
    if (i != axis) order.push_back(i);
  }
  order.push_back(axis);
  return order;
}

View dense_view(Coding coding, Space space, int64_t offset, const Dims& shape, Dims order) {
  if (order.empty()) {
    order.resize(shape.size());
    std::iota(order.begin(), order.end(), 0);
  }
  View view = {coding, space, offset, shape, Dims(shape.size())};
  int64_t step = view.item_size();
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    view.steps[*axis] = step;
    step *= shape[*axis];
  }
  return view;
}

View view_of(const void* data, Coding coding, const Dims& shape, const Dims& order) {
  return dense_view(coding, Space::fixed, int64_t(reinterpret_cast<intptr_t>(data)), shape, order);
}

}  // namespace knapper
