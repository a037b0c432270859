#include "runtime/mapped_file.h"

#include <filesystem>
#include <fstream>

#include "runtime/error.h"

#ifndef _WIN32
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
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
    const bool mapped = map(descriptor);
    close(descriptor);
    if (mapped) return;
  }
#endif
  copy_.resize(size);
  if (!std::ifstream(location, std::ios::binary).read(copy_.data(), size)) {
    throw Error(KNAPPER_ERROR_FILE, "it can't be read. Check its permissions");
  }
  span_ = {reinterpret_cast<const Byte*>(copy_.data()), int64_t(size)};
}

MappedFile::MappedFile(int descriptor) {
  if (!map(descriptor)) throw Error(KNAPPER_ERROR_FILE, "it can't be mapped");
}

bool MappedFile::map([[maybe_unused]] int descriptor) {
#ifdef _WIN32
  return false;
#else
  struct stat status;
  if (fstat(descriptor, &status) != 0) return false;
  int flags = MAP_PRIVATE;
#ifdef MAP_POPULATE
  flags |= MAP_POPULATE;  // the checksum is about to read every page
#endif
  void* address = mmap(nullptr, status.st_size, PROT_READ, flags, descriptor, 0);
  if (address == MAP_FAILED) return false;
  span_ = {static_cast<const Byte*>(address), int64_t(status.st_size)};
  lasts_ = !(status.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH));
  return true;
#endif
}

MappedFile::~MappedFile() {
#ifndef _WIN32
  if (span_.data && copy_.empty()) munmap(const_cast<Byte*>(span_.data), span_.size);
#endif
}

}  // namespace knapper
