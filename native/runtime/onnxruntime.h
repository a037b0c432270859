// ONNX Runtime's C library, opened on demand. We declare only the entries that we call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace knapper::ort {

// A function of its table: the position, which never changes, and the arguments. Its objects are
// all opaque here. The function returns a status, null for success.
template <class... Arguments>
struct Entry {
  int position;
};

constexpr Entry<int, const char*, void**> kCreateEnvironment{3};
constexpr Entry<void*> kDisableTelemetry{6};
constexpr Entry<void*, const void*, size_t, void*, void**> kCreateSession{8};
constexpr Entry<void*, void*, const char* const*, void* const*, size_t, const char* const*, size_t,
                void**>
    kRun{9};
constexpr Entry<void**> kCreateOptions{10};
constexpr Entry<void*> kDisableMemoryPattern{17}, kDisableArena{19};
constexpr Entry<void*, int> kSetLogLevel{22}, kSetOptimization{23}, kSetThreads{24};
constexpr Entry<void*, size_t*> kInputCount{30}, kOutputCount{31};
constexpr Entry<void*, size_t, void*, char**> kInputName{36}, kOutputName{37};
constexpr Entry<void**> kCreateRunOptions{39};
constexpr Entry<void*> kTerminate{46}, kResume{47};
constexpr Entry<void*, void*, size_t, const int64_t*, size_t, int, void**> kWrapTensor{49};
constexpr Entry<void*, int*> kIsTensor{50}, kElementType{60};
constexpr Entry<void*, void**> kTensorData{51}, kDescribeTensor{65};
constexpr Entry<void*, size_t*> kRank{61};
constexpr Entry<void*, int64_t*, size_t> kShape{62};
constexpr Entry<int, int, void**> kDescribeCpuMemory{69};
constexpr Entry<void*, void*> kFree{76};
constexpr Entry<void**> kDefaultAllocator{78};
constexpr Entry<void*, const char*, const char*> kSetOption{130};

// The positions of the functions that release each kind of object.
enum class Kind {
  status = 93,
  session = 95,
  value = 96,
  run_options = 97,
  description = 99,
  options = 100
};

constexpr int kLogOnlyFatal = 4;

struct Release {
  Kind kind;
  void operator()(void* object) const;
};
using Owned = std::unique_ptr<void, Release>;

struct Library {
  void (*const* table)();
  void *environment, *cpu_memory, *allocator;
};

// Opens it on first use, for the life of the process.
const Library& library();
// The library to try first. Only a call before the first use counts.
void prefer_library(const char* path);

// Throws the status's message.
void check(const Library& opened, void* status);

template <class... Arguments, class... Given>
void call_in(const Library& opened, Entry<Arguments...> entry, Given... given) {
  check(opened, reinterpret_cast<void* (*)(Arguments...)>(opened.table[entry.position])(given...));
}

template <class Function, class... Given>
void call(Function entry, Given... given) {
  call_in(library(), entry, given...);
}

// For an entry whose last argument receives a new object.
template <class Function, class... Given>
Owned create(Kind kind, Function entry, Given... given) {
  void* object = nullptr;
  call(entry, given..., &object);
  return Owned(object, {kind});
}

}  // namespace knapper::ort
