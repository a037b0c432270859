// Runs several samples at once, one per core, and hands the results back in order.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "runtime/context.h"

namespace knapper {

class RunPool {
 public:
  // Inputs are taken from `front`, and results are shown through it.
  explicit RunPool(std::shared_ptr<Context> front);
  ~RunPool() { stop(); }

  // Twice the workers, so that a core has work while an earlier, slower run is awaited.
  int capacity() const { return 2 * int(contexts_.size()); }
  void submit();
  void collect();

 private:
  struct Job {
    Context::Inputs inputs;
    std::vector<HostValue> outputs;
    std::exception_ptr failure;
    int priority = 0;
    bool done = false;
  };

  void serve(Context& context);
  void stop();

  std::shared_ptr<Context> front_;  // first, as it must outlive the contexts that share its weights
  std::vector<std::unique_ptr<Context>> contexts_;
  std::deque<std::unique_ptr<Job>> uncollected_;  // only the caller's thread touches the list
  std::mutex mutex_;
  std::condition_variable submitted_, finished_;
  std::deque<Job*> waiting_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace knapper
