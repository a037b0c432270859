#pragma once

#include "runtime/records.h"

namespace knapper {

// A file's bytes, mapped where the system can and read where it can't.
class MappedFile {
 public:
  explicit MappedFile(const char* path);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();
  Span span() const { return span_; }

 private:
  Span span_{};
  std::vector<char> copy_;
};

}  // namespace knapper
