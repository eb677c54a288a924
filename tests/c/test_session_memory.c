// What a session allocates.
#include "platform/memory.h"
#include "session_support.h"

static void a_steady_run_allocates_only_its_values(void **state) {
  enum { PLENTY = 1000, VALUES = 3 };
  gimbal_session *session = NULL;
  assert_ok(open_sample(2, false, &session));
  for (int run = 0; run < 4; run++) {
    if (run == 3) memory_fail_after(PLENTY);
    assert_ok(run_sample(session, 40));
  }
  assert_int_equal(PLENTY - memory_fail_after(-1), VALUES);
  gimbal_session_free(session);
}

static void an_output_may_share_its_buffer_with_an_input(void **state) {
  gimbal_session *session = NULL;
  gimbal_value *x, *outputs[2] = {NULL, NULL};
  assert_ok(open_sample(1, false, &session));
  assert_ok(gimbal_value_new(GIMBAL_FLOAT, (int64_t[]){2, SAMPLE_WIDTH}, 2, &x));
  for (int i = 0; i < 2 * SAMPLE_WIDTH; i++)
    ((float *)gimbal_value_data(x))[i] = sample_input(i);
  outputs[0] = x;
  assert_ok(
      gimbal_session_run(session, NULL, NULL, (const gimbal_value *[]){x}, 1, NULL, outputs, 2));
  assert_true(sample_is_right(outputs, 2));
  gimbal_value_free(x);
  gimbal_value_free(outputs[1]);
  gimbal_session_free(session);
}

enum { CALLERS = 4, ROWS = 4000 }; // A state for so many rows holds some megabytes

// A run that starts further ones from inside itself, so that each needs a state of its own.
typedef struct {
  const gimbal_session *session;
  int callers;
} Crowd;

static Status run_crowd(Crowd crowd);

static void call_again(void *context, const StepReport *report) {
  Crowd *crowd = context;
  const Crowd others = {crowd->session, crowd->callers - 1};
  crowd->callers = 0;
  if (others.callers > 0) assert_ok(run_crowd(others));
}

static Status run_crowd(Crowd crowd) {
  const gimbal_run_options options = {
      .control = {.observe = call_again, .observe_context = &crowd}};
  return run_sample_with(crowd.session, &options, ROWS);
}

static gimbal_session open_in(Arena *arena) {
  Model *model;
  gimbal_session session = {0};
  SessionOptions options = session_default_options();
  options.threads = 1;
  assert_ok(build_sample(arena, NULL, &model));
  assert_ok(session_create(arena, model, &options, &session.session));
  return session;
}

static void a_busy_spell_leaves_nothing_behind(void **state) {
  Arena *arena = arena_limited(*state, INT64_MAX);
  const Budget *budget = arena_budget(arena);
  const gimbal_session session = open_in(arena);
  assert_ok(run_sample(&session, ROWS));
  const int64_t for_one = budget->used;

  assert_ok(run_crowd((Crowd){&session, CALLERS}));
  assert_true(budget->used > (CALLERS - 1) * for_one);
  for (int run = 0; run < 100; run++)
    assert_ok(run_sample(&session, 1));
  assert_true(budget->used < for_one / 10);
}

static void idle_states_do_not_fail_a_run(void **state) {
  Arena *arena = arena_limited(*state, INT64_MAX);
  const gimbal_session session = open_in(arena);
  assert_ok(run_crowd((Crowd){&session, CALLERS}));
  arena_budget(arena)->limit = arena_budget(arena)->used;
  assert_ok(run_sample(&session, 2 * ROWS));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_steady_run_allocates_only_its_values),
      cmocka_unit_test(an_output_may_share_its_buffer_with_an_input),
      arena_test(a_busy_spell_leaves_nothing_behind),
      arena_test(idle_states_do_not_fail_a_run),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
