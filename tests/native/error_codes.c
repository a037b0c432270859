/* Misuses the C API and prints each expectation that fails.
 * Arguments: the tiny int8 model, a damaged copy, and a path with no file. */
#include <knapper.h>
#include <stdio.h>
#include <string.h>

static int failures;

static void expect(int holds, const char* text, int line) {
  if (holds) return;
  printf("line %d: %s (last error: %s)\n", line, text, knapper_last_error());
  ++failures;
}

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define FAILS(call, code, words) EXPECT((call) == (code) && strstr(knapper_last_error(), words))
#define REFUSED(call, words) FAILS(call, KNAPPER_ERROR_ARGUMENT, words)

static uint8_t pixels[3 * 9 * 7];
static float pooled[5];

static void check_loading(const char* good, const char* damaged, const char* absent) {
  knapper_model* model = (knapper_model*)pixels;
  FAILS(knapper_load(absent, NULL, &model), KNAPPER_ERROR_FILE, absent);
  EXPECT(model == NULL);
  FAILS(knapper_load(damaged, NULL, &model), KNAPPER_ERROR_MODEL, damaged);
  EXPECT(knapper_load_memory(pixels, sizeof pixels, NULL, &model) == KNAPPER_ERROR_MODEL);
  EXPECT(knapper_load_memory(pixels, 0, NULL, &model) == KNAPPER_ERROR_MODEL);
  REFUSED(knapper_load(NULL, NULL, &model), "path is null");
  REFUSED(knapper_load(good, NULL, NULL), "null");
  REFUSED(knapper_load_memory(NULL, 64, NULL, &model), "data is null");

  knapper_options options = KNAPPER_OPTIONS_INIT;
  options.threads = -1;
  REFUSED(knapper_load(good, &options, &model), "thread count");
  options.threads = 1;
  options.isa = "abacus";
  REFUSED(knapper_load(good, &options, &model), "abacus");
  options.struct_size = 0;
  REFUSED(knapper_load(good, &options, &model), "struct_size");
}

static void check_null_model(void) {
  REFUSED(knapper_set_input(NULL, 0, pixels, sizeof pixels, KNAPPER_UINT8, 0), "model is null");
  REFUSED(knapper_run(NULL), "model is null");
  REFUSED(knapper_get_output(NULL, 1, pooled, sizeof pooled, KNAPPER_FLOAT32), "model is null");
  EXPECT(knapper_input_count(NULL) == 0 && knapper_output_count(NULL) == 0);
  EXPECT(!knapper_input(NULL, 0) && !knapper_output(NULL, 0));
  knapper_free(NULL);
}

static void check_running(knapper_model* model) {
  EXPECT(!knapper_input(model, 1) && !knapper_input(model, -1) && !knapper_output(model, 2));
  REFUSED(knapper_set_input(model, 1, pixels, sizeof pixels, KNAPPER_UINT8, 0), "no input 1");
  REFUSED(knapper_set_input(model, 0, NULL, sizeof pixels, KNAPPER_UINT8, 0), "null");
  REFUSED(knapper_set_input(model, 0, pixels, sizeof pixels - 1, KNAPPER_UINT8, 0), "189 bytes");
  REFUSED(knapper_set_input(model, 0, pixels, sizeof pixels, KNAPPER_FLOAT32, 0), "756 bytes");
  REFUSED(knapper_set_input(model, 0, pixels, sizeof pixels, 99, 0), "element type");
  REFUSED(knapper_set_input(model, 0, pixels, sizeof pixels, KNAPPER_UINT8, 1024), "flags");
  REFUSED(knapper_run(model), "'image' is not set");
  REFUSED(knapper_get_output(model, 1, pooled, sizeof pooled, KNAPPER_FLOAT32), "not run");

  EXPECT(knapper_set_input(model, 0, pixels, sizeof pixels, KNAPPER_UINT8, 0) == KNAPPER_OK);
  EXPECT(knapper_run(model) == KNAPPER_OK);
  REFUSED(knapper_get_output(model, 2, pooled, sizeof pooled, KNAPPER_FLOAT32), "no output 2");
  REFUSED(knapper_get_output(model, 1, NULL, sizeof pooled, KNAPPER_FLOAT32), "null");
  REFUSED(knapper_get_output(model, 1, pooled, 4, KNAPPER_FLOAT32), "20 bytes");
  REFUSED(knapper_get_output(model, 1, pooled, 10, KNAPPER_FLOAT16), "its own type");

  /* The model is none the worse for it, and its stored values match its real ones. */
  int8_t stored[5];
  const knapper_tensor_info* info = knapper_output(model, 1);
  EXPECT(knapper_get_output(model, 1, pooled, sizeof pooled, KNAPPER_FLOAT32) == KNAPPER_OK);
  EXPECT(knapper_get_output(model, 1, stored, sizeof stored, KNAPPER_INT8) == KNAPPER_OK);
  for (int i = 0; i < 5; ++i) EXPECT(pooled[i] == (stored[i] - info->zero_point) * info->scale);
}

int main(int argc, char** argv) {
  knapper_model* model;
  if (argc != 4 || knapper_load(argv[1], NULL, &model) != KNAPPER_OK) return 2;
  check_loading(argv[1], argv[2], argv[3]);
  check_null_model();
  check_running(model);
  knapper_free(model);
  return failures != 0;
}
