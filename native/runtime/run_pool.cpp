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
  for (const Port& port : front_->program().inputs) {
    if (port.fed_by < 0) continue;
    reject_argument("each run needs the state '" + port.name +
                    "' from the run before, so a pool can't overlap them. Call knapper_run, and "
                    "load the model once for each stream");
  }
  const std::vector<uint32_t> masks = worker_cores(*front_);
  const int threads = std::max(1, front_->threads() / int(masks.size()));
  HostRunner host =
      threads == front_->threads() ? front_->host() : HostRunner(front_->program(), threads);
  host.custom = front_->host().custom;
  for (uint32_t mask : masks)
    contexts_.push_back(std::make_unique<Context>(*front_, host, threads, mask));
  jobs_.resize(capacity());
  try {
    for (size_t i = 0; i < contexts_.size(); ++i)
      workers_.emplace_back(&RunPool::serve, this, int(i));
  } catch (...) {
    stop();
    throw;
  }
}

void RunPool::halt() {
  for (const auto& context : contexts_) context->halt->request(true);
}

void RunPool::stop() {
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    stopping_ = true;
  }
  halt();  // nobody will collect them
  submitted_.notify_all();
  for (std::thread& worker : workers_) worker.join();
  workers_.clear();
}

int RunPool::next_slot() const {
  require_selected(*front_);
  if (submitted_count_ - collected_ == capacity()) {
    reject_argument("the pool is full, with " + std::to_string(capacity()) +
                    " runs. Collect one first");
  }
  return int(submitted_count_ % capacity());
}

void RunPool::submit(Errand* errand) {
  Job& job = jobs_[next_slot()] = {};
  job.errand = errand;
  job.priority = front_->priority;
  if (!errand) job.inputs = front_->save_inputs();
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    ++submitted_count_;
  }
  submitted_.notify_one();
}

RunPool::Errand* RunPool::collect() {
  require_selected(*front_);
  if (collected_ == submitted_count_)
    reject_argument("the pool has no run to collect. Submit one first");
  Job& job = jobs_[size_t(collected_++ % capacity())];
  {
    std::unique_lock<std::mutex> lock(mutex_);
    finished_.wait(lock, [&] { return job.done; });
  }
  front_->show_outputs(std::move(job.outputs));
  if (job.failure) std::rethrow_exception(job.failure);
  return job.errand;
}

void RunPool::serve(int worker) {
  Context& context = *contexts_[worker];
  std::unique_lock<std::mutex> lock(mutex_);
  for (;;) {
    submitted_.wait(lock, [&] { return stopping_ || started_count_ < submitted_count_; });
    if (stopping_) return;
    Job& job = jobs_[size_t(started_count_++ % capacity())];
    lock.unlock();
    try {
      context.priority = job.priority;
      if (job.errand) {
        job.errand->run(context, worker);
      } else {
        context.restore_inputs(std::move(job.inputs));
        context.run();
        job.outputs = context.save_outputs();
      }
    } catch (...) {
      job.failure = std::current_exception();
    }
    lock.lock();
    job.done = true;
    finished_.notify_one();
  }
}

}  // namespace knapper
