// A context's host tensors, and the running of the layers that use them.
#pragma once

#include "runtime/custom_operator.h"
#include "runtime/halt.h"
#include "runtime/host_session.h"
#include "runtime/program.h"

namespace knapper {

class HostRunner {
 public:
  // A copy shares the sessions.
  HostRunner(const Program& program, int threads);

  HostValue& operator[](int64_t tensor) { return values_[tensor]; }
  // Runs a host layer, and returns the layer that comes next.
  size_t run(size_t layer, const Workspace& workspace, Halt& halt);

  CustomOperator custom = calling(nullptr);

 private:
  void open_session(size_t layer);
  void compute(size_t layer, Halt& halt);
  void to_arena(const HostLayer& layer, const Workspace& workspace);
  void begin_batch(const HostLayer& split);
  void feed_chunk(const Workspace& workspace);
  void collect_chunk(const Workspace& workspace);
  const HostLayer& at(size_t layer) const { return *program_.host_layers[layer]; }

  const Program& program_;
  int threads_;
  std::vector<HostValue> values_;                       // per tensor
  std::vector<std::shared_ptr<HostSession>> sessions_;  // per layer
  // The batch loop that is running.
  size_t split_ = 0;
  int64_t rows_ = 0, rows_done_ = 0;
};

}  // namespace knapper
