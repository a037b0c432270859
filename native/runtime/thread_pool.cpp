#include "runtime/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/headcount.h"

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#endif

namespace knapper {
namespace {

using Clock = Headcount::Clock;

// A helper stays awake from one run to the next, since a virtual machine's idle core wakes slowly.
constexpr auto kHelpersSpinTime = std::chrono::microseconds(1000);
constexpr auto kCallersSpinTime = std::chrono::microseconds(200);
constexpr auto kGreedyTime = std::chrono::microseconds(30);  // then others may have the core
constexpr auto kWakingTime = std::chrono::microseconds(50);  // of a helper on an idle core
constexpr int kRangesPerThread = 8;

thread_local int own_place = 0;

template <class Condition>
bool spin_until(Condition holds, Clock::duration spin_time, Clock::duration greedy_time) {
  const auto start = Clock::now();
  while (!holds()) {
    const auto spent = Clock::now() - start;
    if (spent > spin_time) return false;
    if (spent > greedy_time) std::this_thread::yield();
#if defined(__GNUC__) && defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  return true;
}

}  // namespace

// Each thread has a queue of neighbouring ranges, so that it keeps meeting the data it wrote in the
// layer before. When that is empty it takes from the others, so a sleeping helper delays nobody.
class ThreadPool::Crew {
 public:
  explicit Crew(int size) : queues_(size), headcount_(size), working_(size) {
    try {
      for (int self = 1; self < size; ++self) helpers_.emplace_back([this, self] { serve(self); });
    } catch (const std::system_error&) {
      // The threads that did start take over the others' queues.
    }
  }

  ~Crew() {
    stopping_ = true;
    next_round_.ring();
    recall_.ring();
    for (auto& helper : helpers_) helper.join();
  }

  bool inherited() const { return forks_ != fork_count(); }

  void run(int64_t count, int64_t grain, const void* context, Call call) {
    const auto start = Clock::now();
    const int64_t size = headcount_.at(start);
    if (size != working_) {
      working_ = int(size);
      recall_.ring();
    }
    if (size == 1) return call(context, 0, count);
    const int64_t ranges = std::min((count + grain - 1) / grain, size * kRangesPerThread);
    job_ = {count, ranges, context, call};
    unfinished_.store(ranges, std::memory_order_relaxed);
    for (int64_t i = 0; i < size; ++i) {
      const uint64_t begin = (ranges * i + size - 1) / size,
                     end = (ranges * (i + 1) + size - 1) / size;
      queues_[i].ends.store(begin << 32 | end, std::memory_order_release);
    }
    ++round_;
    next_round_.ring();
    const auto announced = Clock::now();
    const int64_t own = work(0);
    const auto worked = Clock::now();
    const auto finished = [&] { return unfinished_ == 0; };
    if (!spin_until(finished, kCallersSpinTime, kCallersSpinTime)) finish_.sleep_until(finished);

    // It is normal to wait for a range or two. If nobody came, they held cores for nothing.
    const auto end = Clock::now();
    const auto usual = own ? 2 * (worked - announced) / own : Clock::duration();
    const auto waited = std::max(end - worked - usual, Clock::duration()) + (announced - start);
    const auto delay = (own == ranges ? end - start : waited) - kWakingTime;
    if (delay > delay.zero()) headcount_.note_delay(end, delay);
  }

 private:
  // Where threads sleep until a condition on atomics holds. Ringing is free while nobody does.
  class Bell {
   public:
    template <class Condition>
    void sleep_until(Condition holds) {
      std::unique_lock<std::mutex> lock(mutex_);
      ++sleepers_;
      rung_.wait(lock, holds);
      --sleepers_;
    }

    void ring() {
      if (sleepers_ == 0) return;
      {
        const std::lock_guard<std::mutex> after_the_last_check(mutex_);
      }
      rung_.notify_all();
    }

   private:
    std::atomic<int> sleepers_{0};
    std::mutex mutex_;
    std::condition_variable rung_;
  };

  struct alignas(64) Queue {
    std::atomic<uint64_t> ends{0};  // the first range in the high half, the end in the low

    int64_t take(bool from_front) {
      uint64_t seen = ends.load(std::memory_order_relaxed);
      while (seen >> 32 < uint32_t(seen)) {
        const uint64_t rest = from_front ? seen + (uint64_t(1) << 32) : seen - 1;
        if (ends.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
          return from_front ? seen >> 32 : uint32_t(rest);
        }
      }
      return -1;
    }
  };

  // Gives the number of ranges that it did.
  int64_t work(size_t self) {
    int64_t finished = 0;
    for (size_t i = 0; i < queues_.size(); ++i) {
      Queue& queue = queues_[(self + i) % queues_.size()];
      for (int64_t range; (range = queue.take(i == 0)) >= 0; ++finished) {
        job_.call(job_.context, job_.count * range / job_.ranges,
                  job_.count * (range + 1) / job_.ranges);
      }
    }
    if (finished && unfinished_.fetch_sub(finished) == finished) finish_.ring();
    return finished;
  }

  void serve(size_t self) {
    own_place = int(self);
    for (uint64_t seen = 0; !stopping_;) {
      const auto announced = [&] { return round_ != seen || stopping_; };
      if (!spin_until(announced, kHelpersSpinTime, kGreedyTime)) next_round_.sleep_until(announced);
      const auto wanted = [&] { return int(self) < working_ || stopping_; };
      if (!wanted()) recall_.sleep_until(wanted);
      seen = round_;
      work(self);
    }
  }

  struct {
    int64_t count, ranges;
    const void* context;
    Call call;
  } job_{};
  const int forks_ = fork_count();
  std::vector<Queue> queues_;
  alignas(64) Headcount headcount_;
  alignas(64) std::atomic<int64_t> unfinished_{0};
  alignas(64) std::atomic<uint64_t> round_{0};
  std::atomic<int> working_;
  std::atomic<bool> stopping_{false};
  alignas(64) Bell next_round_;
  Bell recall_, finish_;
  std::vector<std::thread> helpers_;
};

ThreadPool::ThreadPool(int threads) : size_(threads) {}

int ThreadPool::member() { return own_place; }

ThreadPool::~ThreadPool() { abandon_parents_crew(); }

// A forked child has the crew's memory but not its threads, which can't be joined.
void ThreadPool::abandon_parents_crew() {
  if (crew_ && crew_->inherited()) static_cast<void>(crew_.release());
}

void ThreadPool::share(int64_t count, int64_t grain, const void* context, Call call) {
  abandon_parents_crew();
  if (!crew_) crew_ = std::make_unique<Crew>(size_);
  crew_->run(count, std::max<int64_t>(grain, 1), context, call);
}

int fork_count() {
  static std::atomic<int> forks{0};
#ifndef _WIN32
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
#endif
  return forks.load(std::memory_order_relaxed);
}

int available_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

}  // namespace knapper
