// A loaded file: a program for each set of input shapes, of which one is selected.
#pragma once

#include "runtime/context.h"

namespace knapper {

// A file's records, by set of shapes.
std::vector<std::vector<Record>> read_sets(Span file, KeptPart* packed = nullptr);

class Model {
 public:
  struct Settings {
    const Kernels& kernels;
    int threads;
    bool on_npu, zero_copy;
    uint32_t cores;
  };

  // The file is not needed afterwards, unless `mapping` is given to keep it in memory.
  Model(Span file, const Settings& settings, std::shared_ptr<const void> mapping);

  int set_count() const { return int(sets_.size()); }
  // Prepares the set on first use. If that fails, the selection stays as it was.
  void select(int set);
  int selected() const { return selected_; }
  const std::shared_ptr<Context>& context() const { return sets_[selected_].context; }
  void set_custom(CustomCallback callback);
  void set_priority(int priority) { context()->priority = priority_ = priority; }
  void reset_state();
  // From any thread. See Halt.
  void halt(bool wanted) { halt_->request(wanted); }

  // Null if there is none.
  const knapper_tensor_info* input(int set, int index) const;
  const knapper_tensor_info* output(int index) const;

 private:
  struct ShapeSet {
    std::vector<Record> records;  // until it is prepared
    std::vector<Port> inputs;
    std::vector<knapper_tensor_info> input_infos;
    mutable std::vector<knapper_tensor_info> output_infos;
    mutable std::vector<Dims> output_shapes;  // copies, which a later run leaves alone
    std::shared_ptr<Context> context;         // shared with its pools
  };

  Settings settings_;
  std::vector<Byte> file_;  // only if there are several sets, and the file doesn't stay mapped
  KeptPart kept_;
  std::vector<ShapeSet> sets_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();  // of all sets
  const std::shared_ptr<Halt> halt_ = std::make_shared<Halt>();
  int selected_ = 0, priority_ = 0;
  CustomCallback custom_ = nullptr;
};

}  // namespace knapper
