#include "runtime/onnxruntime.h"

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <vector>

#include "runtime/error.h"

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace knapper::ort {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kApiVersion = 11;
constexpr int kErrorMessage = 2;

struct Base {
  void (*const* (*table)(uint32_t version))();
};

std::mutex preference_mutex;
std::string preferred;

// The library in the onnxruntime wheel, if that is installed beside ours.
void add_neighbours([[maybe_unused]] std::vector<std::string>& paths) {
#ifndef _WIN32
  Dl_info self;
  if (!dladdr(&preferred, &self) || !self.dli_fname) return;
  std::error_code ignored;
  const fs::path packages = fs::absolute(self.dli_fname, ignored).parent_path() / ".." / "..";
  for (const auto& file : fs::directory_iterator(packages / "onnxruntime" / "capi", ignored)) {
    if (file.path().filename().string().rfind("libonnxruntime.", 0) == 0) {
      paths.push_back(file.path().string());
    }
  }
#endif
}

std::vector<std::string> candidates() {
  const char* named = std::getenv("KNAPPER_ONNXRUNTIME");
  if (named && *named) return {named};
  std::vector<std::string> paths;
  if (const std::lock_guard<std::mutex> lock(preference_mutex); !preferred.empty()) {
    paths.push_back(preferred);
  }
#if defined(_WIN32)
  paths.push_back("onnxruntime.dll");
#elif defined(__APPLE__)
  paths.push_back("libonnxruntime.dylib");
#else
  paths.insert(paths.end(), {"libonnxruntime.so", "libonnxruntime.so.1"});
#endif
  add_neighbours(paths);
  return paths;
}

// Null, with the reason, unless `path` is ONNX Runtime.
const Base* open_base(const std::string& path, std::string& reason) {
  using Getter = const Base* (*)();
#ifdef _WIN32
  const HMODULE handle = LoadLibraryW(fs::u8path(path).c_str());
  const auto getter =
      handle ? Getter(reinterpret_cast<void*>(GetProcAddress(handle, "OrtGetApiBase"))) : nullptr;
  if (!getter) reason = path + " can't be opened";
#else
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto getter = handle ? reinterpret_cast<Getter>(dlsym(handle, "OrtGetApiBase")) : nullptr;
  if (!getter) {
    const char* text = dlerror();
    reason = text ? text : path + " can't be opened";
  }
#endif
  return getter ? getter() : nullptr;
}

Library open_library() {
  std::string first_reason;
  for (const std::string& path : candidates()) {
    std::string reason = path + " is older than version 1." + std::to_string(kApiVersion);
    const Base* base = open_base(path, reason);
    Library opened = {base ? base->table(kApiVersion) : nullptr, nullptr, nullptr, nullptr};
    if (opened.table) {
      call_in(opened, kCreateEnvironment, kLogOnlyFatal, "knapper", &opened.environment);
      call_in(opened, kDisableTelemetry, opened.environment);
      call_in(opened, kDescribeCpuMemory, 0, 0, &opened.cpu_memory);
      call_in(opened, kDefaultAllocator, &opened.allocator);
      return opened;
    }
    if (first_reason.empty()) first_reason = reason;
  }
  reject_device("it needs ONNX Runtime's C library, which can't be loaded (" + first_reason +
                "). Install onnxruntime, or set KNAPPER_ONNXRUNTIME to its library's path");
}

void release(const Library& opened, Kind kind, void* object) {
  reinterpret_cast<void (*)(void*)>(opened.table[int(kind)])(object);
}

}  // namespace

const Library& library() {
  static const Library opened = open_library();
  return opened;
}

void prefer_library(const char* path) {
  const std::lock_guard<std::mutex> lock(preference_mutex);
  preferred = path;
}

void Release::operator()(void* object) const { release(library(), kind, object); }

void check(const Library& opened, void* status) {
  if (!status) return;
  std::string text = reinterpret_cast<const char* (*)(void*)>(opened.table[kErrorMessage])(status);
  release(opened, Kind::status, status);
  text.erase(text.find_last_not_of(". \n") + 1);
  throw Error(KNAPPER_ERROR_HOST, "ONNX Runtime says: " + text);
}

}  // namespace knapper::ort
