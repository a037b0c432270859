// The memory that a program creates or wraps, and binds to a context.
#pragma once

#include <memory>
#include <string>

#include "rknn_api.h"
#include "runtime/records.h"

namespace knapper::rknn_api {

struct Memory;

// Bound memory, as its description was when it was bound.
class Region {
 public:
  Region() = default;
  explicit Region(const rknn_tensor_mem* description);

  explicit operator bool() const { return data_; }
  // Fails if it has been destroyed, or is smaller.
  Byte* bytes(int64_t needed, const std::string& purpose) const;

 private:
  std::weak_ptr<const Memory> memory_;
  Byte* data_ = nullptr;
  int64_t size_ = 0;
};

void drop_memory_of(rknn_context context);

}  // namespace knapper::rknn_api
