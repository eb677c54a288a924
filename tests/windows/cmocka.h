// The part of cmocka's interface that the C tests use, since no package has that library for MinGW.
#pragma once

#include <inttypes.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

typedef int FixtureStep(void **state);
struct CMUnitTest {
  const char *name;
  void (*run)(void **state);
  FixtureStep *set_up, *tear_down;
};
#define cmocka_unit_test(test)                                                                     \
  { #test, test, NULL, NULL }
#define cmocka_unit_test_setup_teardown(test, set_up, tear_down)                                   \
  { #test, test, set_up, tear_down }
#define print_error(...) fprintf(stderr, __VA_ARGS__)

static jmp_buf after_failure;

#define EXPECT(holds, format, ...)                                                                 \
  do {                                                                                             \
    if (holds) break;                                                                              \
    print_error("%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__);                           \
    longjmp(after_failure, 1);                                                                     \
  } while (0)
#define EXPECT_OF_PAIR(Type, format, a, b, holds)                                                  \
  do {                                                                                             \
    Type first_of_pair = (Type)(a);                                                                \
    Type second_of_pair = (Type)(b);                                                               \
    EXPECT(holds, "%s is " format " and %s is " format, #a, first_of_pair, #b, second_of_pair);    \
  } while (0)

#define assert_true(claim) EXPECT(claim, "%s is false", #claim)
#define assert_false(claim) EXPECT(!(claim), "%s is true", #claim)
#define assert_non_null assert_true
#define assert_null assert_false
#define assert_int_equal(a, b)                                                                     \
  EXPECT_OF_PAIR(int64_t, "%" PRId64, a, b, first_of_pair == second_of_pair)
#define assert_int_not_equal(a, b)                                                                 \
  EXPECT_OF_PAIR(int64_t, "%" PRId64, a, b, first_of_pair != second_of_pair)
#define assert_ptr_equal(a, b)                                                                     \
  EXPECT_OF_PAIR(const void *, "%p", a, b, first_of_pair == second_of_pair)
#define assert_string_equal(a, b)                                                                  \
  EXPECT_OF_PAIR(const char *, "\"%s\"", a, b, !strcmp(first_of_pair, second_of_pair))
#define assert_string_not_equal(a, b)                                                              \
  EXPECT_OF_PAIR(const char *, "\"%s\"", a, b, strcmp(first_of_pair, second_of_pair))
#define assert_memory_equal(a, b, size) assert_true(memcmp(a, b, size) == 0)
#define assert_in_range(value, least, most)                                                        \
  EXPECT_OF_PAIR(uint64_t, "%" PRIu64, value, most,                                                \
                 first_of_pair >= (uint64_t)(least) && first_of_pair <= second_of_pair)

static inline bool runs_to_its_end(const struct CMUnitTest *test, void **state) {
  if (setjmp(after_failure)) return false;
  test->run(state);
  return true;
}

// Returns how many have failed.
static inline int run_group(const struct CMUnitTest *tests, size_t count, FixtureStep *set_up,
                            FixtureStep *tear_down) {
  void *shared = NULL;
  int failures = 0;
  if (set_up && set_up(&shared)) return 1;
  for (const struct CMUnitTest *test = tests; test < tests + count; test++) {
    void *state = shared;
    bool passes = !(test->set_up && test->set_up(&state)) && runs_to_its_end(test, &state);
    if (test->tear_down && test->tear_down(&state)) passes = false;
    print_error("%s %s\n", passes ? "ok" : "FAILED", test->name);
    failures += !passes;
  }
  return failures + (tear_down && tear_down(&shared));
}
#define cmocka_run_group_tests(tests, set_up, tear_down)                                           \
  run_group(tests, sizeof(tests) / sizeof *(tests), set_up, tear_down)
