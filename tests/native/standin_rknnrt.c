/* Stands in for librknnrt.so. A "compiled" model is a .knap file, which Knapper's simulator runs.
 * Structs are read at their documented offsets, so as not to share a mistake with the runtime.
 *
 * STANDIN_LOG     a file that gets a line per event
 * STANDIN_FAIL    a function that returns -6; STANDIN_FAIL_RUN: the number of one run that does
 * STANDIN_MEET    no run ends before this many have been going on at once
 * STANDIN_HOLD    the first run doesn't end before this many others have
 */
#define _POSIX_C_SOURCE 200809L
#include <knapper.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define AT(type, base, offset) (*(type*)((char*)(base) + (offset)))
#define CONTEXT(handle) ((struct context*)(uintptr_t)(handle))
#define MAY_FAIL \
  if (getenv("STANDIN_FAIL") && !strcmp(getenv("STANDIN_FAIL"), __func__)) return -6

enum { FLOAT32 = 0, UINT8 = 3, NHWC = 1, PARAM_INVALID = -5, PATIENCE_SECONDS = 20 };

struct context {
  knapper_model* model;
  void* bytes;
  uint32_t size;
  int mask;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int started, finished, most_at_once;

static int setting(const char* name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static void note(const char* event, int value) {
  /* Read once: a model that is freed late must not write to the next test's log. */
  static char* path;
  if (!path) path = strdup(getenv("STANDIN_LOG"));
  FILE* log = fopen(path, "a");
  if (!log) return;
  fprintf(log, "%s %d\n", event, value);
  fclose(log);
}

static int create(uint64_t* handle, const void* bytes, uint32_t size, const char* event) {
  knapper_options options = KNAPPER_OPTIONS_INIT;
  knapper_model* model;
  options.threads = 1;
  if (knapper_load_memory(bytes, size, &options, &model)) return -6;
  struct context* context = malloc(sizeof *context);
  *context = (struct context){model, memcpy(malloc(size), bytes, size), size, 0};
  *handle = (uintptr_t)context;
  note(event, 0);
  return 0;
}

int rknn_init(uint64_t* handle, void* bytes, uint32_t size, uint32_t flags, void* extension) {
  MAY_FAIL;
  return flags || extension ? PARAM_INVALID : create(handle, bytes, size, "init");
}

int rknn_dup_context(uint64_t* original, uint64_t* copy) {
  MAY_FAIL;
  return create(copy, CONTEXT(*original)->bytes, CONTEXT(*original)->size, "dup");
}

int rknn_destroy(uint64_t handle) {
  knapper_free(CONTEXT(handle)->model);
  free(CONTEXT(handle)->bytes);
  free(CONTEXT(handle));
  note("destroy", 0);
  return 0;
}

int rknn_query(uint64_t handle, int command, void* answer, uint32_t size) {
  MAY_FAIL;
  const knapper_model* model = CONTEXT(handle)->model;
  if (command == 0 && size == 8) {
    AT(uint32_t, answer, 0) = knapper_input_count(model);
    AT(uint32_t, answer, 4) = knapper_output_count(model);
  } else if ((command == 1 || command == 2) && size == 376) {
    const knapper_tensor_info* info =
        (command == 1 ? knapper_input : knapper_output)(model, AT(uint32_t, answer, 0));
    if (!info) return PARAM_INVALID;
    AT(uint32_t, answer, 328) = 1;
    for (int axis = 0; axis < info->rank; ++axis) AT(uint32_t, answer, 328) *= info->shape[axis];
  } else if (command == 5 && size == 512) {
    strcpy(answer, "1.6.0");
    strcpy((char*)answer + 256, "0.9.2");
  } else {
    return PARAM_INVALID;
  }
  return 0;
}

int rknn_set_core_mask(uint64_t handle, int mask) {
  MAY_FAIL;
  note("mask", CONTEXT(handle)->mask = mask);
  return 0;
}

int rknn_inputs_set(uint64_t handle, uint32_t count, char* input) {
  MAY_FAIL;
  for (; count--; input += 32) {
    const int type = AT(int, input, 24);
    if (AT(uint8_t, input, 20) || (type != FLOAT32 && type != UINT8)) return PARAM_INVALID;
    note("type", type);
    if (knapper_set_input(CONTEXT(handle)->model, AT(uint32_t, input, 0), AT(void*, input, 8),
                          AT(uint32_t, input, 16), type == UINT8 ? KNAPPER_UINT8 : KNAPPER_FLOAT32,
                          AT(int, input, 28) == NHWC ? KNAPPER_CHANNELS_LAST : 0)) {
      return -8;
    }
  }
  return 0;
}

int rknn_run(uint64_t handle, void* extension) {
  MAY_FAIL;
  if (extension || knapper_run(CONTEXT(handle)->model)) return -1;
  const struct timespec limit = {time(NULL) + PATIENCE_SECONDS, 0};
  pthread_mutex_lock(&mutex);
  const int number = ++started;
  if (started - finished > most_at_once) note("at_once", most_at_once = started - finished);
  pthread_cond_broadcast(&changed);
  while (most_at_once < setting("STANDIN_MEET") ||
         (number == 1 && finished < setting("STANDIN_HOLD"))) {
    if (pthread_cond_timedwait(&changed, &mutex, &limit)) break;
  }
  ++finished;
  note("finished", number);
  note("ran_on", CONTEXT(handle)->mask);
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
  return number == setting("STANDIN_FAIL_RUN") ? -6 : 0;
}

int rknn_outputs_get(uint64_t handle, uint32_t count, char* output, void* extension) {
  MAY_FAIL;
  for (; count--; output += 24) {
    if (extension || !AT(uint8_t, output, 0) || !AT(uint8_t, output, 1)) return PARAM_INVALID;
    if (knapper_get_output(CONTEXT(handle)->model, AT(uint32_t, output, 4), AT(void*, output, 8),
                           AT(uint32_t, output, 16), KNAPPER_FLOAT32)) {
      return -9;
    }
  }
  return 0;
}

int rknn_outputs_release(uint64_t handle, uint32_t count, void* outputs) {
  MAY_FAIL;
  return handle && count && outputs ? 0 : PARAM_INVALID;
}
