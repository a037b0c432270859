#pragma once

#include <functional>

#include "runtime/thread_pool.h"
#include "runtime/view.h"

namespace knapper {

// All that changes during a run. Steps themselves are constant, so runs can share them.
struct Workspace {
  Byte* arena;
  Byte* scratch;
  ThreadPool& pool;
  Byte* locals;  // `local_size` bytes for each thread
  int64_t local_size;

  Byte* local() const { return locals + ThreadPool::member() * local_size; }

  Byte* address(const View& view) const {
    if (view.space == Space::fixed) return reinterpret_cast<Byte*>(intptr_t(view.offset));
    return (view.space == Space::arena ? arena : scratch) + view.offset;
  }
};

using Step = std::function<void(const Workspace&)>;

// Less work than this, in elements touched, is not worth another thread.
constexpr int64_t kThreadGrain = 16384;

}  // namespace knapper
