// From a file through sessions and runs to `check` and `fix`, by the public interface.
#include "fuzz.h"
#include "gimbal.h"
#include "platform/system.h"

enum { MOST_PORTS = 16, PATIENCE_NANOSECONDS = 50000000 };

int LLVMFuzzerInitialize(int *count, char ***words) {
  setenv("OMP_NUM_THREADS", "1", true);
  setenv("GIMBAL_PIECE_BYTES", "16", true);
  return setenv("GIMBAL_MEMORY_LIMIT", "16M", true);
}

static bool failed(gimbal_error *error) {
  gimbal_error_free(error);
  return error;
}

static bool is_late(void *deadline) { return system_nanoseconds() > *(int64_t *)deadline; }

static void run_twice(const gimbal_session *session, gimbal_value *const *inputs, size_t count,
                      int64_t deadline) {
  const size_t results = gimbal_signature_count(gimbal_session_signature(session), GIMBAL_OUTPUTS);
  gimbal_run_options *options;
  expect(gimbal_run_options_new(&options));
  gimbal_run_options_poll(options, is_late, &deadline);
  for (int run = 0; run < 2 && results <= MOST_PORTS && !is_late(&deadline); run++) {
    gimbal_value *outputs[MOST_PORTS] = {0};
    failed(gimbal_session_run(session, options, NULL, (const gimbal_value *const *)inputs, count,
                              NULL, outputs, results));
    for (size_t i = 0; i < results; i++)
      gimbal_value_free(outputs[i]);
  }
  gimbal_run_options_free(options);
}

static void run_at_both_ends(const gimbal_model *model, int64_t deadline) {
  const size_t count = gimbal_signature_count(gimbal_model_signature(model), GIMBAL_INPUTS);
  gimbal_value *inputs[MOST_PORTS] = {0};
  if (count > MOST_PORTS || failed(gimbal_model_make_inputs(model, NULL, inputs, count))) return;
  for (int level = GIMBAL_LEVEL_DISABLE; level <= GIMBAL_LEVEL_ALL; level += GIMBAL_LEVEL_ALL) {
    gimbal_options *options;
    gimbal_session *session;
    expect(gimbal_options_new(&options));
    expect(gimbal_options_set(options, GIMBAL_LEVEL, level));
    if (!failed(gimbal_session_new(model, options, &session)))
      run_twice(session, inputs, count, deadline);
    gimbal_session_free(session);
    gimbal_options_free(options);
  }
  for (size_t i = 0; i < count; i++)
    gimbal_value_free(inputs[i]);
}

static void analyse(const gimbal_model *model, bool probes) {
  gimbal_axes_options *options;
  gimbal_report *reports[3] = {0};
  gimbal_model *fixed = NULL;
  expect(gimbal_axes_options_new(&options));
  expect(gimbal_axes_options_set(options, GIMBAL_AXES_SHAPES, true));
  expect(gimbal_axes_options_set(options, GIMBAL_AXES_PROBE, probes));
  expect(gimbal_axes_options_rows(options, NULL, (int64_t[]){1, 3}, 2));
  failed(gimbal_model_inspect(model, options, &reports[0]));
  const bool is_checked = !failed(gimbal_model_check(model, options, &reports[1]));
  if (probes && is_checked && gimbal_report_verdict(reports[1]) != GIMBAL_HEALTHY)
    failed(gimbal_model_fix(model, options, &fixed, &reports[2]));
  gimbal_model_free(fixed);
  for (int i = 0; i < COUNT_OF(reports); i++)
    gimbal_report_free(reports[i]);
  gimbal_axes_options_free(options);
}

// A sound model may run for ever, so only one that has finished in time is probed.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  gimbal_model *model;
  if (failed(gimbal_model_parse(data, size, NULL, &model))) return 0;
  int64_t deadline = system_nanoseconds() + PATIENCE_NANOSECONDS;
  run_at_both_ends(model, deadline);
  analyse(model, !is_late(&deadline));
  gimbal_model_free(model);
  return 0;
}
