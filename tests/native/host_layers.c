/* Runs host layers and sets of shapes, and prints each expectation that fails.
 * Arguments: the row chooser for 7 and for 4 rows, and a model with a custom operator. */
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
#define WORKS(call) EXPECT((call) == KNAPPER_OK)
#define FAILS(call, code, words) EXPECT((call) == (code) && strstr(knapper_last_error(), words))
#define REFUSED(call, words) FAILS(call, KNAPPER_ERROR_ARGUMENT, words)

static const int16_t rows[8] = {1, 2, 3, 4, 5, 6, 7, 8};

static void check_listing(knapper_model* model) {
  EXPECT(knapper_shape_set_count(model) == 2 && knapper_shape_set_count(NULL) == 0);
  EXPECT(knapper_shape_set_input(model, 1, 0)->shape[0] == 4);
  EXPECT(!knapper_shape_set_input(model, 2, 0) && !knapper_shape_set_input(model, 1, 2));
  REFUSED(knapper_select_shape_set(model, 2), "no set of shapes 2");
  EXPECT(knapper_input(model, 0)->shape[0] == 7 && knapper_input(model, 1)->type == KNAPPER_BOOL);
  WORKS(knapper_select_shape_set(model, 1));
  EXPECT(knapper_input(model, 0)->shape[0] == 4 && knapper_output(model, 0)->shape[0] == -1);
}

static void check_running(knapper_model* model) {
  const int32_t two[4] = {0, 1, 0, 1}, none[4] = {0}, wrong[4] = {2};
  float squared[4];
  int64_t where[2];
  WORKS(knapper_set_input(model, 0, rows, sizeof rows, KNAPPER_INT16, 0));
  REFUSED(knapper_set_input(model, 1, wrong, sizeof wrong, KNAPPER_INT32, 0), "takes bool");
  WORKS(knapper_set_input(model, 1, two, sizeof two, KNAPPER_INT32, 0));
  WORKS(knapper_run(model));
  EXPECT(knapper_output(model, 1)->shape[0] == 2 &&
         knapper_output(model, 2)->type == KNAPPER_INT64);
  WORKS(knapper_get_output(model, 1, squared, sizeof squared, KNAPPER_FLOAT32));
  WORKS(knapper_get_output(model, 2, where, sizeof where, KNAPPER_INT64));
  EXPECT(squared[0] == 9 && squared[3] == 64 && where[0] == 1 && where[1] == 3);

  knapper_pool* pool;
  WORKS(knapper_pool_create(model, &pool));
  WORKS(knapper_set_input(model, 1, none, sizeof none, KNAPPER_INT32, 0));
  WORKS(knapper_pool_submit(pool));
  WORKS(knapper_select_shape_set(model, 0));
  REFUSED(knapper_pool_submit(pool), "another set");
  REFUSED(knapper_pool_collect(pool), "another set");
  WORKS(knapper_select_shape_set(model, 1));
  WORKS(knapper_pool_collect(pool));
  EXPECT(knapper_output(model, 1)->shape[0] == 0);
  WORKS(knapper_get_output(model, 1, NULL, 0, KNAPPER_FLOAT32));
  knapper_pool_free(pool);
}

int main(int argc, char** argv) {
  knapper_model *model, *custom;
  if (argc != 3 || knapper_load(argv[1], NULL, &model) || knapper_load(argv[2], NULL, &custom)) {
    puts(knapper_last_error());
    return 2;
  }
  check_listing(model);
  check_running(model);
  WORKS(knapper_set_input(custom, 0, rows, 3 * sizeof *rows, KNAPPER_INT16, 0));
  FAILS(knapper_run(custom), KNAPPER_ERROR_HOST, "'Mine' needs code");
  knapper_free(model);
  knapper_free(custom);
  return failures != 0;
}
