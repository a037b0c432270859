// What a layer's implementation uses to turn its record into steps.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "runtime/elementwise.h"
#include "runtime/error.h"
#include "runtime/memory.h"
#include "runtime/packed_weights.h"
#include "runtime/tensor.h"

namespace knapper {

class LayerBuilder {
 public:
  LayerBuilder(const Record& record, const std::vector<Tensor>& tensors, const Kernels& kernels,
               Heap& heap, PackedWeights& packed_weights);

  const Record& record;
  const Kernels& kernels;
  Heap& heap;

  size_t input_count() const { return inputs_.size(); }
  const Tensor& constant(size_t index) const;
  View input(size_t index);
  View own_output() const { return output_->in_arena(); }
  View output() const { return follower_ ? followed_output_ : own_output(); }
  const Follower* follower() const { return follower_; }
  Activation activation() const;

  // The value paired with the text of the record's field.
  template <class T>
  T choice(const char* field, std::initializer_list<std::pair<const char*, T>> choices) const {
    const std::string text = record.text(field);
    for (const auto& [name, value] : choices) {
      if (text == name) return value;
    }
    reject_model("its " + std::string(field) + " '" + text + "' is unknown. Upgrade Knapper");
  }

  // Bytes that follow from the layer's constants. `pack` makes them if the file doesn't hold them.
  const Byte* packed(int64_t size, const std::function<void(Byte*)>& pack);

  // Memory that lasts until the layer ends.
  View scratch(Coding coding, const Dims& shape, const Dims& order = {});
  // Asks for this much at each thread's `Workspace::local`.
  void reserve_local(int64_t size) {
    local_size_ = std::max(local_size_, round_up(size + kOverRead, 64));
  }

  // Any layout is accepted. A layer that can't use one gets a dense stand-in with its axes in
  // `order`, filled before its steps or copied out after them. A stand-in for uint8 is int8, and
  // the dense views are never uint8.
  View staged_input(const View& view, const Dims& order = {});
  View staged_output(const View& view, const Dims& order = {});
  View input_dense_along(size_t index, int rank, int axis);
  View output_dense_along(int rank, int axis);

  void add(Step step) { steps_.push_back(std::move(step)); }
  void copy(const View& destination, const View& source);

  std::vector<Step> finish();
  // Starts the finished layer again, with the same packed bytes, now to write through `follower`
  // to `output`. If `copies_input`, that overlaps its input.
  void restart(const Follower& follower, const View& output, bool copies_input);
  bool stages_output() const { return !closing_steps_.empty(); }
  int64_t scratch_size() const { return scratch_size_; }
  int64_t local_size() const { return local_size_; }

 private:
  const Tensor& tensor(size_t index) const;

  PackedWeights& packed_weights_;
  std::vector<const Tensor*> inputs_;
  const Tensor* output_;
  std::vector<Step> steps_, closing_steps_;
  std::vector<Span> pieces_;
  size_t pieces_used_ = 0;
  const Follower* follower_ = nullptr;
  View followed_output_ = {};
  std::optional<View> copied_input_;
  int64_t scratch_size_ = 0, local_size_ = 0;
};

}  // namespace knapper
