// Runs several samples at once, one per core, and hands the results back in order.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "runtime/context.h"

namespace knapper {

class RunPool {
 public:
  // Work that a worker does on its context, in place of a plain run.
  struct Errand {
    virtual ~Errand() = default;
    virtual void run(Context& context, int worker) = 0;
  };

  // Inputs are taken from `front`, and results are shown through it.
  explicit RunPool(std::shared_ptr<Context> front);
  ~RunPool() { stop(); }

  // Twice the workers, so that a core has work while an earlier, slower run is awaited.
  int capacity() const { return 2 * int(contexts_.size()); }
  // Where the next job will be among the `capacity` that take turns. Rejects it if all are taken.
  int next_slot() const;
  // Without an errand, it runs on a copy of the front's inputs.
  void submit(Errand* errand = nullptr);
  // Returns the oldest job's errand, if it had one.
  Errand* collect();
  // From any thread: the runs in hand and all later ones fail.
  void halt();

 protected:
  void stop();  // for a subclass that owns the errands

 private:
  struct Job {
    Errand* errand = nullptr;
    Context::Inputs inputs;
    std::vector<HostValue> outputs;
    std::exception_ptr failure;
    int priority = 0;
    bool done = false;
  };

  void serve(int worker);

  std::shared_ptr<Context> front_;  // first, as it must outlive the contexts that share its weights
  std::vector<std::unique_ptr<Context>> contexts_;
  std::vector<Job> jobs_;  // a ring
  int64_t collected_ = 0;
  std::mutex mutex_;
  std::condition_variable submitted_, finished_;
  int64_t submitted_count_ = 0, started_count_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace knapper
