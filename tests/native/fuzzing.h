// What the fuzzers share. A case depends on nothing but its seed, and a sanitizer is the judge.
#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <new>
#include <string>
#include <vector>

using File = std::vector<unsigned char>;

constexpr size_t kMostBytes = 64 << 20;

// The sanitizer's own would end the process, where the library expects an exception.
void* operator new(size_t size) {
  if (void* memory = size > kMostBytes ? nullptr : std::malloc(size ? size : 1)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=64:alloc_dealloc_mismatch=0";
}

inline File read_file(const std::string& path) {
  std::ifstream stream(path, std::ios::binary | std::ios::ate);
  File file(size_t(stream.tellg()));
  stream.seekg(0).read(reinterpret_cast<char*>(file.data()), std::streamsize(file.size()));
  return file;
}

// Prints the seed of each case that crashes, and then for how many `run` returned true.
// A case may end itself with `alarm`.
inline int campaign(const char* first_seed, const char* count,
                    const std::function<bool(uint64_t)>& run) {
  struct Tally {
    uint64_t seed, accepted;
  };
  auto* tally = static_cast<Tally*>(
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  tally->seed = std::stoull(first_seed);
  const uint64_t end = tally->seed + std::stoull(count);
  int crashes = 0;
  for (; tally->seed < end; ++tally->seed) {
    if (fork() == 0) {
      for (; tally->seed < end; ++tally->seed) tally->accepted += run(tally->seed);
      _exit(0);
    }
    int status;
    wait(&status);
    if (status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)) {
      std::printf("seed %lu crashed\n", tally->seed);
      std::fflush(stdout);
      ++crashes;
    }
  }
  std::printf("%lu accepted\n", tally->accepted);
  return crashes != 0;
}
