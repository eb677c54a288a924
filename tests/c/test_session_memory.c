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

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_steady_run_allocates_only_its_values),
      cmocka_unit_test(an_output_may_share_its_buffer_with_an_input),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
