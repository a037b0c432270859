#include "rknn_api/memory.h"

#include <map>
#include <optional>

#include "rknn_api/calls.h"
#include "runtime/memory.h"

#ifdef __linux__
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace knapper::rknn_api {

struct Memory {
  Memory() = default;
  Memory(const Memory&) = delete;
  ~Memory();

  void allocate(uint32_t size);
  void wrap(int32_t descriptor, void* mapping, uint32_t size, int32_t offset);

  rknn_tensor_mem description = {nullptr, 0, -1, 0, 0, 0, nullptr};  // the program may edit it
  rknn_context owner = 0;
  Span extent = {};

 private:
  bool map(int descriptor, int64_t size);

  int own_descriptor_ = -1;
  Span own_mapping_ = {};
  std::optional<Buffer> buffer_;
};

#ifdef __linux__
Memory::~Memory() {
  if (own_mapping_.data) munmap(const_cast<Byte*>(own_mapping_.data), own_mapping_.size);
  if (own_descriptor_ >= 0) close(own_descriptor_);
}

bool Memory::map(int descriptor, int64_t size) {
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (mapping != MAP_FAILED) own_mapping_ = {static_cast<Byte*>(mapping), size};
  return own_mapping_.data;
}
#else
Memory::~Memory() = default;
bool Memory::map(int, int64_t) { return false; }
#endif

// Programs hand the descriptor on, so it is a real one where the system has such.
void Memory::allocate(uint32_t size) {
#ifdef __linux__
  own_descriptor_ = memfd_create("rknn_mem", MFD_CLOEXEC);
  if (own_descriptor_ >= 0 && ftruncate(own_descriptor_, size) == 0 && map(own_descriptor_, size)) {
    return wrap(own_descriptor_, const_cast<Byte*>(own_mapping_.data), size, 0);
  }
#endif
  wrap(-1, buffer_.emplace(size).data(), size, 0);
}

void Memory::wrap(int32_t descriptor, void* mapping, uint32_t size, int32_t offset) {
  if (offset < 0) reject_argument("the offset is negative");
  const int64_t end = int64_t(offset) + size;
#ifdef __linux__
  if (struct stat file; descriptor > STDERR_FILENO && fstat(descriptor, &file) == 0 &&
                        S_ISREG(file.st_mode) && file.st_size < end) {
    reject_argument("the descriptor has only " + std::to_string(file.st_size) + " bytes");
  }
#endif
  if (!mapping && map(descriptor, end)) mapping = const_cast<Byte*>(own_mapping_.data);
  extent = {static_cast<Byte*>(present(mapping, "the address")), end};
  description = {mapping, uint64_t(uintptr_t(mapping)), descriptor, offset, size, 0, nullptr};
}

namespace {

struct Memories {
  std::mutex mutex;
  std::map<const rknn_tensor_mem*, std::shared_ptr<Memory>> live;
};

Memories& memories() {
  static Memories* const all = new Memories;
  return *all;
}

std::shared_ptr<Memory> find_memory(const rknn_tensor_mem* description) {
  const std::lock_guard<std::mutex> lock(memories().mutex);
  const auto found = memories().live.find(present(description, "the memory"));
  if (found == memories().live.end()) {
    reject_argument("the memory was destroyed, or doesn't come from an rknn_create_mem call");
  }
  return found->second;
}

template <class Fill>
rknn_tensor_mem* created(const char* function, std::optional<rknn_context> owner, uint64_t size,
                         rknn_tensor_mem_flags kind, Fill fill) {
  rknn_tensor_mem* result = nullptr;
  guarded(function, [&] {
    if (owner) find_handle(*owner);
    if (size == 0 || size > UINT32_MAX) reject_argument("the size is " + std::to_string(size));
    const auto memory = std::make_shared<Memory>();
    fill(*memory);
    memory->owner = owner.value_or(0);
    memory->description.flags = kind;
    const std::lock_guard<std::mutex> lock(memories().mutex);
    memories().live[&memory->description] = memory;
    result = &memory->description;
  });
  return result;
}

// Memory without a context may be handled without one.
void check_context(rknn_context context, const rknn_tensor_mem* description) {
  if (context || find_memory(description)->owner) find_handle(context);
}

}  // namespace

Region::Region(const rknn_tensor_mem* description) {
  const auto memory = find_memory(description);
  const int64_t start = int64_t(uintptr_t(description->virt_addr) + description->offset -
                                uintptr_t(memory->extent.data));
  if (start < 0 || start > memory->extent.size)
    reject_argument("the memory's offset is outside it");
  memory_ = memory;
  data_ = const_cast<Byte*>(memory->extent.data) + start;
  size_ = std::min<int64_t>(description->size, memory->extent.size - start);
}

Byte* Region::bytes(int64_t needed, const std::string& purpose) const {
  if (!data_) reject_argument("no memory is set for " + purpose);
  if (memory_.expired()) reject_argument("the memory for " + purpose + " has been destroyed");
  if (size_ < needed) {
    reject_argument("the memory for " + purpose + " has " + std::to_string(size_) +
                    " bytes, and needs " + std::to_string(needed));
  }
  return data_;
}

void drop_memory_of(rknn_context context) {
  const std::lock_guard<std::mutex> lock(memories().mutex);
  auto& live = memories().live;
  for (auto each = live.begin(); each != live.end();) {
    each = each->second->owner == context ? live.erase(each) : std::next(each);
  }
}

}  // namespace knapper::rknn_api

using namespace knapper;
using namespace knapper::rknn_api;

rknn_tensor_mem* rknn_create_mem(rknn_context context, uint32_t size) {
  return created(__func__, context, size, RKNN_TENSOR_MEMORY_FLAGS_ALLOC_INSIDE,
                 [&](Memory& memory) { memory.allocate(size); });
}

rknn_tensor_mem* rknn_create_mem2(rknn_context context, uint64_t size, uint64_t flags) {
  const bool alone = flags & RKNN_MEM_FLAG_ALLOC_NO_CONTEXT && !context;
  return created(__func__, alone ? std::nullopt : std::optional(context), size,
                 RKNN_TENSOR_MEMORY_FLAGS_ALLOC_INSIDE, [&](Memory& memory) {
                   if (flags & ~uint64_t(RKNN_MEM_FLAG_ALLOC_NO_CONTEXT | 7)) {
                     reject_argument("a flag is unknown");
                   }
                   memory.allocate(uint32_t(size));
                 });
}

rknn_tensor_mem* rknn_create_mem_from_fd(rknn_context context, int32_t fd, void* mapping,
                                         uint32_t size, int32_t offset) {
  return created(__func__, context, size, RKNN_TENSOR_MEMORY_FLAGS_FROM_FD,
                 [&](Memory& memory) { memory.wrap(fd, mapping, size, offset); });
}

rknn_tensor_mem* rknn_create_mem_from_phys(rknn_context context, uint64_t physical, void* mapping,
                                           uint32_t size) {
  return created(__func__, context, size, RKNN_TENSOR_MEMORY_FLAGS_FROM_PHYS, [&](Memory& memory) {
    memory.wrap(-1, mapping, size, 0);
    memory.description.phys_addr = physical;
  });
}

rknn_tensor_mem* rknn_create_mem_from_mb_blk(rknn_context, void*, int32_t) {
  say(__func__, "no chip supports this. Use rknn_create_mem_from_fd");
  return nullptr;
}

int rknn_destroy_mem(rknn_context context, rknn_tensor_mem* description) {
  return guarded(__func__, [&] {
    check_context(context, description);
    const auto memory = find_memory(description);
    const std::lock_guard<std::mutex> lock(memories().mutex);
    memories().live.erase(description);
  });
}

// A CPU sees its own writes, so there is only checking to do.
int rknn_mem_sync(rknn_context context, rknn_tensor_mem* description, rknn_mem_sync_mode mode) {
  return guarded(__func__, [&] {
    check_context(context, description);
    find_memory(description);
    if (number_in(mode) < 1 || number_in(mode) > 3) reject_argument("the mode is unknown");
  });
}
