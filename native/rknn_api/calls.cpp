#include "rknn_api/calls.h"

#include <cstdio>
#include <map>

#include "rknn_api/memory.h"

namespace knapper::rknn_api {
namespace {

struct Handles {
  std::mutex mutex;
  std::map<rknn_context, std::shared_ptr<Handled>> objects;
  rknn_context last = 0x4b4e0000;  // far from the small numbers that a mistake would give
};

// Never destroyed, since a program's own static objects may still hold contexts at exit.
Handles& handles() {
  static Handles* const all = new Handles;
  return *all;
}

int code_of(knapper_status status) {
  switch (status) {
    case KNAPPER_ERROR_ARGUMENT:
      return RKNN_ERR_PARAM_INVALID;
    case KNAPPER_ERROR_FILE:
    case KNAPPER_ERROR_MODEL:
      return RKNN_ERR_MODEL_INVALID;
    case KNAPPER_ERROR_DEVICE:
      return RKNN_ERR_DEVICE_UNAVAILABLE;
    default:
      return RKNN_ERR_FAIL;
  }
}

}  // namespace

rknn_context register_handle(std::shared_ptr<Handled> object) {
  const std::lock_guard<std::mutex> lock(handles().mutex);
  handles().objects[++handles().last] = std::move(object);
  return handles().last;
}

std::shared_ptr<Handled> find_handle(rknn_context context) {
  const std::lock_guard<std::mutex> lock(handles().mutex);
  const auto found = handles().objects.find(context);
  if (found == handles().objects.end()) {
    throw Failure(RKNN_ERR_CTX_INVALID, "the context was destroyed, or was never made");
  }
  return found->second;
}

void drop_handle(rknn_context context) {
  drop_memory_of(context);
  const std::lock_guard<std::mutex> lock(handles().mutex);
  handles().objects.erase(context);
}

void say(const char* function, const std::string& message) {
  std::fprintf(stderr, "Knapper: %s: %s.\n", function, message.c_str());
}

int guarded(const char* function, const std::function<void()>& body) {
  try {
    body();
    return RKNN_SUCC;
  } catch (const std::bad_alloc&) {
    say(function, "out of memory");
    return RKNN_ERR_MALLOC_FAIL;
  } catch (const std::exception& failure) {
    say(function, failure.what());
    if (const auto* own = dynamic_cast<const Failure*>(&failure)) return own->code;
    const auto* error = dynamic_cast<const Error*>(&failure);
    return error ? code_of(error->status) : RKNN_ERR_FAIL;
  }
}

}  // namespace knapper::rknn_api

// By this, the device 'npu' knows not to take this library for Rockchip's.
extern "C" KNAPPER_RKNN_API void knapper_imitates_rknnrt() {}
