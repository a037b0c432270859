// A request from another thread that a context's runs end early.
#pragma once

#include <atomic>

#include "runtime/error.h"
#include "runtime/onnxruntime.h"

namespace knapper {

class Halt {
 public:
  Halt() = default;
  Halt(const Halt&) = delete;
  ~Halt() { const ort::Owned owned(options_, {ort::Kind::run_options}); }

  // Until it is taken back, each run fails at its next layer, or at a host layer's next node.
  void request(bool wanted) {
    wanted_ = wanted;
    if (void* options = options_) ort::call(wanted ? ort::kTerminate : ort::kResume, options);
  }

  void check() const {
    if (wanted_) throw Error(KNAPPER_ERROR_INTERNAL, "the run was interrupted");
  }

  // For ONNX Runtime's Run. Only the running thread calls this.
  void* run_options() {
    if (!options_) options_ = ort::create(ort::Kind::run_options, ort::kCreateRunOptions).release();
    check();  // a request may have come before there were options to tell
    return options_;
  }

 private:
  std::atomic<bool> wanted_ = false;
  std::atomic<void*> options_ = nullptr;
};

}  // namespace knapper
