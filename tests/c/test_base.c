// Arenas, text, maps and the thread pool.
#include <stdatomic.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/map.h"
#include "base/pool.h"
#include "platform/memory.h"
#include "session_support.h"
#include "system_support.h"

static void count_cleanup(void *counter) { ++*(int *)counter; }

static Status ask_too_much(Arena *arena, void *cleanups) {
  arena_defer(arena_child(arena), count_cleanup, cleanups);
  NEW_BUFFER(arena, double, INT64_MAX / 4)[0] = 1;
  return OK;
}

static void exhaustion_unwinds_and_cleans_up(void **state) {
  int cleanups = 0;
  Status status = with_scratch(ask_too_much, &cleanups);
  assert_int_equal(status_code(status), OUT_OF_MEMORY);
  assert_int_equal(cleanups, 1);
  status_free(status);
}

static void a_reset_arena_stops_allocating(void **state) {
  for (int round = 0; round < 4; round++) {
    if (round == 2) memory_fail_after(1000);
    for (int size = 1; size < 4 << 20; size *= 3)
      assert_int_equal((uintptr_t)NEW_BUFFER(*state, char, size) % CACHE_LINE, 0);
    arena_reset(*state);
  }
  assert_int_equal(memory_fail_after(-1), 1000);
}

static void names_stay_text(void **state) {
  const char *name = "a\x1b[2J<b>\"\\\xff\xe2\x80\xae\xed\x95\x9c";
  assert_string_equal(printable(*state, name), "a\\x1b[2J<b>\"\\\\xff\\xe2\\x80\\xae\xed\x95\x9c");

  Text html = {*state}, text = {*state};
  text_add_html(&html, "<a href='x'>&");
  assert_string_equal(text_string(&html), "&#60;a href=&#39;x&#39;&#62;&#38;");
  Json json = {&text};
  json_begin_object(&json, NULL);
  json_string(&json, "name", name);
  json_number(&json, "none", __builtin_inf());
  json_end_object(&json);
  assert_string_equal(
      text_string(&text),
      "{\"name\": \"a\\u001b[2J\\u003cb>\\\"\\\\\\ufffd\\u202e\xed\x95\x9c\", \"none\": null}");

  Status status = status_prefix(fail(FAILED, "no \"%s\"", "\a"), "first:\n");
  assert_string_equal(status_message(status), "first:\nno \"\\x07\"");
  status_free(status);
}

static void a_map_finds_what_it_was_given(void **state) {
  Map map = {*state};
  static int values[1000];
  for (int i = 0; i < COUNT_OF(values); i++)
    map_set(&map, arena_format(*state, "/layer.%d/output", i), &values[i]);
  for (int i = 0; i < COUNT_OF(values); i++)
    assert_ptr_equal(map_get(&map, arena_format(*state, "/layer.%d/output", i)), &values[i]);
  assert_null(map_get(&map, ""));
}

enum { WORKERS = 4, MOST_ITEMS = 300 };

typedef struct {
  atomic_int visits[MOST_ITEMS], busy[WORKERS], clashes;
} Tally;

static void visit(void *context, int64_t begin, int64_t end, int worker) {
  Tally *tally = context;
  tally->clashes += tally->busy[worker]++;
  for (int64_t i = begin; i < end; i++)
    tally->visits[i]++;
  tally->busy[worker]--;
}

static bool visits_each_item_once(Pool *pool) {
  for (int count = 0; count < MOST_ITEMS; count++) {
    Tally tally = {0};
    pool_run_ranges(pool, count, count % 7, visit, &tally);
    for (int i = 0; i < MOST_ITEMS; i++)
      if (tally.visits[i] != (i < count) || tally.clashes) return false;
  }
  return true;
}

static void the_pool_works_before_and_after_a_fork(void **state) {
  for (int spin = 0; spin < 2; spin++) {
    Pool *pool;
    assert_ok(pool_create(WORKERS, spin, &pool));
    assert_true(visits_each_item_once(pool));
#ifdef CAN_FORK
    const pid_t child = fork();
    if (!child) _exit(!visits_each_item_once(pool));
    int outcome;
    waitpid(child, &outcome, 0);
    assert_int_equal(outcome, 0);
#endif
    pool_free(pool);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(exhaustion_unwinds_and_cleans_up),
      arena_test(a_reset_arena_stops_allocating),
      arena_test(names_stay_text),
      arena_test(a_map_finds_what_it_was_given),
      cmocka_unit_test(the_pool_works_before_and_after_a_fork),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
