// What every entry point shares: handles, locks, and turning failures into codes.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <mutex>

#include "rknn_api.h"
#include "runtime/error.h"

namespace knapper::rknn_api {

// Where the code that follows from an Error's status is not the right one.
struct Failure : std::runtime_error {
  Failure(int given, const std::string& message) : runtime_error(message), code(given) {}
  int code;
};

// What a context stands for. Calls on one take turns.
struct Handled {
  virtual ~Handled() = default;
  std::recursive_mutex mutex;
};

// No number is given out twice, so a stale context is always noticed.
rknn_context register_handle(std::shared_ptr<Handled> object);
std::shared_ptr<Handled> find_handle(rknn_context context);
void drop_handle(rknn_context context);

void say(const char* function, const std::string& message);
// Prints the reason for a failure, and returns its code.
int guarded(const char* function, const std::function<void()>& body);

template <class Object>
std::shared_ptr<Object> find_handle_of(rknn_context context) {
  auto object = std::dynamic_pointer_cast<Object>(find_handle(context));
  if (!object) throw Failure(RKNN_ERR_CTX_INVALID, "the context is of another kind");
  return object;
}

template <class Object, class Body>
int with(const char* function, rknn_context context, Body body) {
  return guarded(function, [&] {
    const auto object = find_handle_of<Object>(context);
    const std::lock_guard<std::recursive_mutex> lock(object->mutex);
    body(*object);
  });
}

template <class T>
T* present(T* pointer, const char* what) {
  if (!pointer) reject_argument(std::string(what) + " is null");
  return pointer;
}

// C lets an enum hold any number, which C++ must not read as that enum.
template <class Enum>
int32_t number_in(const Enum& field) {
  int32_t number;
  std::memcpy(&number, &field, sizeof number);
  return number;
}

template <size_t Size>
void set_text(char (&field)[Size], const std::string& text) {
  std::memset(field, 0, Size);
  text.copy(field, Size - 1);
}

template <size_t Size>
std::string text_of(const char (&field)[Size]) {
  return {field, strnlen(field, Size)};
}

}  // namespace knapper::rknn_api
