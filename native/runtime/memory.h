#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "kernels/kernels.h"

namespace knapper {

constexpr int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }
constexpr int64_t divide_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }

template <class T>
T unaligned(const Byte* p) {
  T value;
  std::memcpy(&value, p, sizeof value);
  return value;
}

// 64-byte-aligned memory with kOverRead bytes to spare. Large buffers ask for huge pages.
class Buffer {
 public:
  explicit Buffer(int64_t size, bool zeroed = true);
  Byte* data() const { return data_; }

 private:
  std::unique_ptr<void, decltype(&std::free)> allocation_{nullptr, &std::free};
  Byte* data_;
};

// Hands out zeroed memory that lives as long as the heap. Successive pieces are neighbours, so
// prefetching past one layer's weights reaches the next layer's.
class Heap {
 public:
  template <class T>
  T* allocate(int64_t count) {
    return reinterpret_cast<T*>(allocate_bytes(count * int64_t(sizeof(T))));
  }

 private:
  Byte* allocate_bytes(int64_t size);

  std::vector<Buffer> chunks_;
  int64_t used_ = 0, capacity_ = 0;
};

}  // namespace knapper
