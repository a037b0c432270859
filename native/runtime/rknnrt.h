// The part of Rockchip's librknnrt.so that we call, declared from its documented interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace knapper::rknn {

#ifdef __arm__
using Handle = uint32_t;
#else
using Handle = uint64_t;
#endif

enum class Query : int32_t { counts = 0, input = 1, output = 2, version = 5 };
enum class Element : int32_t { float32 = 0, uint8 = 3 };
enum class Layout : int32_t { nchw = 0, nhwc = 1, undefined = 3 };

struct Counts {
  uint32_t inputs, outputs;
};

struct Attributes {
  uint32_t index;
  uint8_t shape_and_name[324];
  uint32_t element_count;
  uint8_t coding_and_strides[44];
};

struct Version {
  char runtime[256], driver[256];
};

struct Input {
  uint32_t index;
  void* data;
  uint32_t size;
  uint8_t pass_through;
  Element element;
  Layout layout;
};

struct Output {
  uint8_t want_float, preallocated;
  uint32_t index;
  void* data;
  uint32_t size;
};

static_assert(sizeof(Counts) == 8 && offsetof(Counts, outputs) == 4);
static_assert(sizeof(Attributes) == 376 && offsetof(Attributes, element_count) == 328);
static_assert(sizeof(Version) == 512 && offsetof(Version, driver) == 256);
#if UINTPTR_MAX == UINT64_MAX
static_assert(sizeof(Input) == 32 && offsetof(Input, data) == 8 && offsetof(Input, size) == 16 &&
              offsetof(Input, pass_through) == 20 && offsetof(Input, element) == 24 &&
              offsetof(Input, layout) == 28);
static_assert(sizeof(Output) == 24 && offsetof(Output, preallocated) == 1 &&
              offsetof(Output, index) == 4 && offsetof(Output, data) == 8 &&
              offsetof(Output, size) == 16);
#endif

struct Library {
  int (*init)(Handle*, void* model, uint32_t size, uint32_t flags, void* extension);
  int (*dup_context)(Handle* original, Handle* copy);
  int (*destroy)(Handle);
  int (*query)(Handle, Query, void* answer, uint32_t size);
  int (*set_core_mask)(Handle, int32_t mask);
  int (*inputs_set)(Handle, uint32_t count, Input*);
  int (*run)(Handle, void* extension);
  int (*outputs_get)(Handle, uint32_t count, Output*, void* extension);
  int (*outputs_release)(Handle, uint32_t count, Output*);
};

// Opens the file that KNAPPER_RKNNRT names, or else librknnrt.so. It stays loaded.
Library open_library();

// A negative return code, with its meaning.
std::string describe_status(int status);

}  // namespace knapper::rknn
