// One host layer's model, loaded in ONNX Runtime.
#pragma once

#include "runtime/host_value.h"
#include "runtime/onnxruntime.h"

namespace knapper {

// Several threads may run it at once.
class HostSession : public std::enable_shared_from_this<HostSession> {
 public:
  HostSession(Span model, size_t input_count, std::vector<Element> outputs, int threads);
  ~HostSession();

  // A forked child lacks its threads, and needs a new session.
  bool inherited() const { return forks_ != fork_count(); }
  std::vector<HostValue> run(const std::vector<HostValue>& inputs, void* run_options) const;

 private:
  const int forks_ = fork_count();
  ort::Owned session_;
  std::vector<Element> outputs_;
  std::vector<std::string> input_names_, output_names_;
};

}  // namespace knapper
