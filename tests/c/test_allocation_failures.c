// Each allocation fails in turn. The outcome is the right answer or "out of memory", and what was
// made before stays usable. Leaks are for LeakSanitizer to find.
#include <stdlib.h>

#include "session_support.h"
#include "system_support.h"

typedef long (*FailAfter)(long count);

static void fail_each(FailAfter fail_after, Status (*work)(const void *), const void *context) {
  for (long spared = 0;; spared++) {
    fail_after(spared);
    Status status = work(context);
    if (fail_after(-1) >= 0) {
      assert_ok(status);
      assert_true(spared > 10);
      return;
    }
    if (status && status_code(status) != OUT_OF_MEMORY) assert_ok(status);
    status_free(status);
  }
}

static void fail_each_of_both_kinds(Status (*work)(const void *), const void *context) {
  fail_each(memory_fail_after, work, context);
  fail_each(arena_fail_after, work, context);
}

static Status open_and_run(const void *parallel) {
  gimbal_session *session = NULL;
  TRY(open_sample(2, *(const bool *)parallel, &session));
  Status status = run_sample(session, 5);
  if (status) assert_ok(run_sample(session, 5));
  gimbal_session_free(session);
  return status;
}

static void while_a_session_is_made_and_run(void **state) {
  fail_each_of_both_kinds(open_and_run, &(bool){false});
  fail_each_of_both_kinds(open_and_run, &(bool){true});
}

static void while_a_batch_runs_in_pieces(void **state) {
  set_variable("GIMBAL_PIECE_BYTES", "1");
  fail_each_of_both_kinds(open_and_run, &(bool){false});
  set_variable("GIMBAL_PIECE_BYTES", "");
}

static Status run_on_made_up_inputs(const gimbal_model *model) {
  gimbal_options *options = NULL;
  gimbal_session *session = NULL;
  gimbal_value *input = NULL, *output = NULL;
  Status status = gimbal_options_new(&options);
  if (!status) status = gimbal_options_set(options, GIMBAL_THREADS, 1);
  if (!status) status = gimbal_session_new(model, options, &session);
  if (!status) status = gimbal_model_make_inputs(model, NULL, &input, 1);
  if (!status)
    status = gimbal_session_run(session, NULL, NULL, (const gimbal_value *[]){input}, 1, NULL,
                                &output, 1);
  gimbal_value_free(output);
  gimbal_value_free(input);
  gimbal_session_free(session);
  gimbal_options_free(options);
  return status;
}

static Status load_and_run(const void *path) {
  gimbal_model *model = NULL;
  TRY(gimbal_model_load(path, &model));
  Status status = run_on_made_up_inputs(model);
  gimbal_model_free(model);
  return status;
}

static void from_a_file_to_a_result(void **state) {
  fail_each_of_both_kinds(load_and_run, "examples/digits/digits.onnx");
}

static void *counted_allocate(void *live, size_t bytes) {
  void *memory = memory_allocate(bytes);
  *(int *)live += memory != NULL;
  return memory;
}

static void counted_release(void *live, void *memory) {
  --*(int *)live;
  memory_free(memory);
}

// The image is sparse, and its one entry is misaligned.
static Status run_on_one_pixel(const gimbal_session *session) {
  static _Alignas(float) char bytes[1 + sizeof(float)];
  static int64_t position = 27;
  gimbal_value *entry = NULL, *index = NULL, *image = NULL, *output = NULL;
  Status status = gimbal_value_wrap(GIMBAL_FLOAT, (int64_t[]){1}, 1, bytes + 1, 4, &entry);
  if (!status) status = gimbal_value_wrap(GIMBAL_INT64, (int64_t[]){1}, 1, &position, 8, &index);
  if (!status) status = gimbal_value_new_sparse(GIMBAL_FLOAT, (int64_t[]){1, 1, 8, 8}, 4, &image);
  if (!status) status = gimbal_value_set_entries(image, entry, index, NULL);
  gimbal_value_free(entry);
  gimbal_value_free(index);
  if (!status)
    status = gimbal_session_run(session, NULL, NULL, (const gimbal_value *[]){image}, 1, NULL,
                                &output, 1);
  gimbal_value_free(output);
  gimbal_value_free(image);
  return status;
}

static Status run_on_what_the_caller_brings(const void *path) {
  int live = 0;
  gimbal_value *spare = NULL;
  gimbal_model *model = NULL;
  gimbal_options *options = NULL;
  gimbal_session *session = NULL;
  TRY(gimbal_value_new(GIMBAL_UINT8, (int64_t[]){9}, 1, &spare));
  const gimbal_supply supplies[] = {{GIMBAL_WEIGHT_IF_ANY, "spare", spare},
                                    {GIMBAL_DATA_FILE, "spare.bin", spare}};
  Status status = gimbal_model_load_supplied(path, NULL, supplies, 2, &model);
  gimbal_value_free(spare);
  if (!status) status = gimbal_options_new(&options);
  if (!status) gimbal_options_allocator(options, counted_allocate, counted_release, &live);
  if (!status) status = gimbal_options_set(options, GIMBAL_THREADS, 1);
  if (!status) status = gimbal_session_new(model, options, &session);
  if (!status) status = run_on_one_pixel(session);
  assert_true(status || live > 0);
  gimbal_session_free(session);
  gimbal_options_free(options);
  gimbal_model_free(model);
  assert_int_equal(live, 0);
  return status;
}

static void with_the_callers_weights_and_allocator(void **state) {
  fail_each_of_both_kinds(run_on_what_the_caller_brings, "examples/digits/digits.onnx");
}

// A failure must not pass for a model that cannot be repaired.
static Status load_fix_and_save(const void *target) {
  gimbal_model *model = NULL, *fixed = NULL;
  gimbal_axes_options *options = NULL;
  gimbal_report *report = NULL;
  Status status = gimbal_model_load("tests/exports/sample/gru_traced_1_folded.onnx", &model);
  if (!status) status = gimbal_axes_options_new(&options);
  if (!status) status = gimbal_axes_options_set(options, GIMBAL_AXES_THREADS, 1);
  if (!status) status = gimbal_axes_options_rows(options, NULL, (int64_t[]){2}, 1);
  if (!status) status = gimbal_model_fix(model, options, &fixed, &report);
  if (!status && !fixed) status = fail(FAILED, "%s", gimbal_report_text(report, GIMBAL_TEXT));
  if (!status) status = gimbal_model_save(fixed, target);
  assert_int_equal(path_kind(target), status ? PATH_ABSENT : PATH_FILE);
  path_remove(target);
  gimbal_report_free(report);
  gimbal_model_free(fixed);
  gimbal_axes_options_free(options);
  gimbal_model_free(model);
  return status;
}

static void while_a_model_is_repaired(void **state) {
  const char *folder = new_folder(*state);
  assert_non_null(folder);
  fail_each_of_both_kinds(load_fix_and_save, arena_format(*state, "%s/fixed.onnx", folder));
  assert_true(remove_folder(folder));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(while_a_session_is_made_and_run),
      cmocka_unit_test(while_a_batch_runs_in_pieces),
      cmocka_unit_test(from_a_file_to_a_result),
      cmocka_unit_test(with_the_callers_weights_and_allocator),
      arena_test(while_a_model_is_repaired),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
