// The memory and threads for running a program, and the way in and out of it.
#pragma once

#include "runtime/program.h"

namespace knapper {

class Context {
 public:
  Context(std::shared_ptr<const Program> program, int threads);

  const Program& program() const { return *program_; }
  void set_input(int index, const void* data, size_t size, Type type, uint32_t flags);
  // `seconds`, if given, receives the time of each layer.
  void run(double* seconds = nullptr);
  void get_output(int index, void* data, size_t size, Type type);

 private:
  Workspace workspace() { return {arena_.data(), scratch_.data(), pool_}; }

  std::shared_ptr<const Program> program_;
  Buffer arena_, scratch_;
  ThreadPool pool_;
  std::vector<bool> input_is_set_;
  bool has_run_ = false;
};

}  // namespace knapper
