// The thread pool with helpers that come late or never. Nothing here depends on a timing.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "runtime/headcount.h"
#include "runtime/thread_pool.h"

#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::exit(1)

using namespace knapper;
using namespace std::chrono_literals;

namespace {

// Runs a job, and gives the number of items that helpers did. `before` precedes each range.
template <class Before>
int run_job(ThreadPool& pool, Before before) {
  std::vector<int> visits(100);
  std::atomic<int> helped{0};
  pool.for_ranges(int64_t(visits.size()), 1, [&](int64_t begin, int64_t end) {
    before();
    for (int64_t i = begin; i < end; ++i) ++visits[i];
    if (ThreadPool::member()) helped += int(end - begin);
  });
  for (int count : visits) CHECK(count == 1);
  return helped;
}

// Helpers are stopped in the middle of ranges until they are rested, and are recalled afterwards.
void stopped_helpers() {
  ThreadPool pool(4);
  for (int turn = 0; turn < 2; ++turn) {
    for (int helped_jobs = 0; helped_jobs < 3;) {
      const auto stop = [] { std::this_thread::sleep_for(ThreadPool::member() ? 10ms : 100us); };
      helped_jobs += run_job(pool, stop) > 0;
    }
    for (int job = 0; job < 2000; ++job) run_job(pool, [] {});
  }
}

void headcounts() {
  auto now = Headcount::Clock::time_point() + 1h;
  Headcount count(4);
  // Gives the time for which more than one thread worked.
  const auto live = [&](auto span, auto useful, auto delay) {
    auto shared = 0ms;
    for (const auto end = now + span; now < end; now += useful) {
      if (count.at(now) == 1) continue;
      count.note_delay(now += delay, delay);
      shared += useful + delay;
    }
    return shared;
  };
  live(10s, 1s, 500ms);  // accidents
  CHECK(count.at(now) == 4);
  live(10s, 20ms, 1ms);  // delays that the helpers make up for
  CHECK(count.at(now) == 4);
  CHECK(live(10s, 3ms, 3ms) < 200ms);  // a busy machine
  live(2s, 3ms, 0ms);
  CHECK(count.at(now) == 4);
}

}  // namespace

#ifndef __SANITIZE_THREAD__  // which needs pthread_create for itself

static std::atomic<bool> held{false};
static std::atomic<int> created{0};

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*start)(void*), void* argument) noexcept {
  using Call = std::pair<void* (*)(void*), void*>;
  const auto when_let_go = [](void* given) {
    const Call call = *std::unique_ptr<Call>(static_cast<Call*>(given));
    while (held) std::this_thread::sleep_for(1ms);
    return call.first(call.second);
  };
  ++created;
  const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return real(thread, attributes, when_let_go, new Call(start, argument));
}

static void absent_helpers() {
  ThreadPool pool(3);
  held = true;
  for (int job = 0; job < 100; ++job) CHECK(run_job(pool, [] {}) == 0);
  CHECK(created == 2);
  held = false;
}

#endif

int main() {
#ifndef __SANITIZE_THREAD__
  absent_helpers();
#endif
  stopped_helpers();
  headcounts();
}
