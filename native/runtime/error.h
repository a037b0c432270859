#pragma once

#include <stdexcept>
#include <string>

#include "knapper.h"

namespace knapper {

struct Error : std::runtime_error {
  Error(knapper_status code, const std::string& message) : runtime_error(message), status(code) {}
  knapper_status status;
};

[[noreturn]] inline void reject_model(const std::string& reason) {
  throw Error(KNAPPER_ERROR_MODEL, reason);
}

[[noreturn]] inline void reject_argument(const std::string& reason) {
  throw Error(KNAPPER_ERROR_ARGUMENT, reason);
}

[[noreturn]] inline void reject_device(const std::string& reason) {
  throw Error(KNAPPER_ERROR_DEVICE, reason);
}

// Nothing in a model file is trusted before it has passed through here.
inline void require(bool holds, const char* otherwise) {
  if (!holds) reject_model(otherwise);
}

}  // namespace knapper
