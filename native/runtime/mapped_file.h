#pragma once

#include "runtime/records.h"

namespace knapper {

// A file's bytes, mapped where the system can and read where it can't.
class MappedFile {
 public:
  explicit MappedFile(const char* path);
  explicit MappedFile(int descriptor);  // which stays the caller's
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();
  Span span() const { return span_; }
  // Whether the mapping may be kept. Overwriting a file changes every mapping of it, and `cp`
  // does that, so only one that nobody has permission to write is relied on.
  bool lasts() const { return lasts_; }

 private:
  bool map(int descriptor);

  Span span_{};
  bool lasts_ = false;
  std::vector<char> copy_;
};

}  // namespace knapper
