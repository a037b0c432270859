#include "runtime/turns.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <vector>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace knapper {

struct Turn::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<const Turn*> waiting;
  uint32_t held_cores = 0;
  uint64_t tickets = 0;
};

// Never destroyed, as a thread may run a model during exit. A forked child starts a new one, since
// the runs that it inherits have no threads to end them.
Turn::Queue& Turn::queue() {
  static Queue* shared = [] {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] { new (&queue()) Queue; });
#endif
    return new Queue;
  }();
  return *shared;
}

bool Turn::goes_before(const Turn& other) const {
  if (!(cores_ & other.cores_)) return false;
  return priority_ != other.priority_ ? priority_ > other.priority_ : ticket_ < other.ticket_;
}

void Turn::take() {
  if (!priority_ || holding_) return;
  Queue& all = queue();
  std::unique_lock<std::mutex> lock(all.mutex);
  if (!ticket_) ticket_ = ++all.tickets;
  all.waiting.push_back(this);
  all.changed.wait(lock, [&] {
    return !(all.held_cores & cores_) &&
           std::none_of(all.waiting.begin(), all.waiting.end(),
                        [&](const Turn* other) { return other->goes_before(*this); });
  });
  all.waiting.erase(std::find(all.waiting.begin(), all.waiting.end(), this));
  all.held_cores |= cores_;
  holding_ = true;
}

void Turn::offer() {
  if (!holding_) return;
  Queue& all = queue();
  {
    const std::lock_guard<std::mutex> lock(all.mutex);
    const auto more_urgent = [&](const Turn* other) { return other->goes_before(*this); };
    if (std::none_of(all.waiting.begin(), all.waiting.end(), more_urgent)) return;
  }
  leave();
  take();
}

void Turn::leave() {
  if (!holding_) return;
  Queue& all = queue();
  const std::lock_guard<std::mutex> lock(all.mutex);
  all.held_cores &= ~cores_;
  holding_ = false;
  all.changed.notify_all();
}

}  // namespace knapper
