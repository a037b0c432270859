#include "runtime/mapped_file.h"

#include <filesystem>
#include <fstream>

#include "runtime/error.h"

#ifndef _WIN32
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace knapper {

MappedFile::MappedFile(const char* path) {
  const auto location = std::filesystem::u8path(path);
  std::error_code failure;
  const auto size = std::filesystem::file_size(location, failure);
  if (failure) throw Error(KNAPPER_ERROR_FILE, failure.message());
  if (size == 0) return;
#ifndef _WIN32
  if (const int descriptor = open(path, O_RDONLY | O_CLOEXEC); descriptor >= 0) {
    void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (address != MAP_FAILED) {
      span_ = {static_cast<const Byte*>(address), int64_t(size)};
      return;
    }
  }
#endif
  copy_.resize(size);
  if (!std::ifstream(location, std::ios::binary).read(copy_.data(), size)) {
    throw Error(KNAPPER_ERROR_FILE, "it can't be read. Check its permissions");
  }
  span_ = {reinterpret_cast<const Byte*>(copy_.data()), int64_t(size)};
}

MappedFile::~MappedFile() {
#ifndef _WIN32
  if (span_.data && copy_.empty()) munmap(const_cast<Byte*>(span_.data), span_.size);
#endif
}

}  // namespace knapper
