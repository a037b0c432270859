#include "runtime/run_pool.h"

#include <algorithm>

#include "runtime/error.h"

namespace knapper {
namespace {

// A core mask for each worker. The simulator has one worker for each of its threads.
std::vector<uint32_t> worker_cores(const Context& front) {
  const auto& segments = front.program().segments;
  if (segments.empty()) return std::vector<uint32_t>(front.threads(), 0);
  std::vector<uint32_t> masks;
  for (int core = 0; core < segments[0].cores; ++core) {
    if (!front.cores() || front.cores() >> core & 1) masks.push_back(1u << core);
  }
  return masks;
}

void require_selected(const Context& front) {
  if (!front.selected) reject_argument("the pool is for another set of shapes. Select that first");
}

}  // namespace

RunPool::RunPool(std::shared_ptr<Context> front) : front_(std::move(front)) {
  const std::vector<uint32_t> masks = worker_cores(*front_);
  const int threads = std::max(1, front_->threads() / int(masks.size()));
  HostRunner host =
      threads == front_->threads() ? front_->host() : HostRunner(front_->program(), threads);
  host.custom = front_->host().custom;
  for (uint32_t mask : masks)
    contexts_.push_back(std::make_unique<Context>(*front_, host, threads, mask));
  try {
    for (auto& context : contexts_)
      workers_.emplace_back(&RunPool::serve, this, std::ref(*context));
  } catch (...) {
    stop();
    throw;
  }
}

void RunPool::stop() {
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    stopping_ = true;
  }
  submitted_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void RunPool::submit() {
  require_selected(*front_);
  if (int(uncollected_.size()) == capacity()) {
    reject_argument("the pool is full, with " + std::to_string(capacity()) +
                    " runs. Collect one first");
  }
  auto job = std::make_unique<Job>();
  job->inputs = front_->save_inputs();
  job->priority = front_->priority;
  uncollected_.push_back(std::move(job));
  try {
    const std::lock_guard<std::mutex> lock(mutex_);
    waiting_.push_back(uncollected_.back().get());
  } catch (...) {
    uncollected_.pop_back();
    throw;
  }
  submitted_.notify_one();
}

void RunPool::collect() {
  require_selected(*front_);
  if (uncollected_.empty()) reject_argument("the pool has no run to collect. Submit one first");
  const std::unique_ptr<Job> job = std::move(uncollected_.front());
  uncollected_.pop_front();
  {
    std::unique_lock<std::mutex> lock(mutex_);
    finished_.wait(lock, [&] { return job->done; });
  }
  front_->show_outputs(std::move(job->outputs));
  if (job->failure) std::rethrow_exception(job->failure);
}

void RunPool::serve(Context& context) {
  std::unique_lock<std::mutex> lock(mutex_);
  for (;;) {
    submitted_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    Job& job = *waiting_.front();
    waiting_.pop_front();
    lock.unlock();
    try {
      context.restore_inputs(std::move(job.inputs));
      context.priority = job.priority;
      context.run();
      job.outputs = context.save_outputs();
    } catch (...) {
      job.failure = std::current_exception();
    }
    lock.lock();
    job.done = true;
    finished_.notify_one();
  }
}

}  // namespace knapper
