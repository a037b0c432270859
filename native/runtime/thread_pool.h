#pragma once

#include <cstdint>
#include <memory>

namespace knapper {

// The calling thread and its helpers. Helpers start on first use, and again in a forked child.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  int size() const { return size_; }
  // This thread's place in its pool, from 0.
  static int member();

  // Calls body(begin, end) on ranges that cover 0..count, none shorter than `grain` but the last.
  template <class Body>
  void for_ranges(int64_t count, int64_t grain, const Body& body) {
    if (size_ == 1 || count <= grain) return body(int64_t(0), count);
    share(count, grain, &body, [](const void* context, int64_t begin, int64_t end) {
      (*static_cast<const Body*>(context))(begin, end);
    });
  }

 private:
  using Call = void (*)(const void*, int64_t, int64_t);
  class Crew;
  void share(int64_t count, int64_t grain, const void* context, Call call);
  void abandon_parents_crew();

  int size_;
  std::unique_ptr<Crew> crew_;
};

// It grows in a forked child.
int fork_count();

// The cores that this process may use.
int available_cores();

}  // namespace knapper
