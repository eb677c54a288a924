// A model's file may be cut or rewritten at any moment.
#include "onnx/onnx.h"
#include "session/session.h"

#include "kernel_support.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char path[] = "/tmp/gimbal-mapping-XXXXXX";

static Model *load_copy(Arena *arena) {
  Bytes bytes;
  Model *model;
  assert_null(file_read(arena, "examples/digits/digits.onnx", &bytes));
  assert_null(file_write(arena, path, bytes.data, bytes.size));
  assert_null(onnx_load(arena, path, &model));
  return model;
}

static void assert_changed(Status status) {
  assert_non_null(status);
  assert_non_null(strstr(status_message(status), "was changed while it was being read"));
  status_free(status);
}

static Status make_session(Arena *arena, const Model *model) {
  SessionOptions options = session_default_options();
  options.threads = 3;
  Session *session;
  return session_create(arena, model, &options, &session);
}

static void a_file_that_is_cut_gives_errors(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  const Model *model = load_copy(arena);
  assert_int_equal(truncate(path, 0), 0);
  assert_changed(make_session(arena, model));
  const char *saved = arena_format(arena, "%s.saved", path);
  assert_changed(onnx_save(model, arena, saved));
  assert_int_not_equal(access(saved, F_OK), 0);
  arena_reset(arena);
}

static void a_file_that_is_overwritten_gives_an_error(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  const Model *model = load_copy(arena);
  usleep(20000);
  FILE *file = fopen(path, "r+");
  for (size_t i = 0; i < model->source.size; i++)
    fputc(0xff, file);
  fclose(file);
  assert_changed(make_session(arena, model));
  arena_reset(arena);
}

static void a_file_that_is_replaced_by_renaming_stays_whole(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  const Model *model = load_copy(arena);
  assert_null(file_write(arena, path, "new", 3));
  assert_null(make_session(arena, model));
  arena_reset(arena);
}

static volatile sig_atomic_t signals;
static void count_signal(int number) { signals++; }

static void the_hosts_handler_gets_other_signals_and_comes_back(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  struct sigaction before, after;
  sigaction(SIGBUS, &(struct sigaction){.sa_handler = count_signal}, &before);
  load_copy(arena);
  raise(SIGBUS);
  assert_int_equal(signals, 1);
  arena_reset(arena);
  sigaction(SIGBUS, &before, &after);
  assert_true(after.sa_handler == count_signal);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_file_that_is_cut_gives_errors),
      cmocka_unit_test(a_file_that_is_overwritten_gives_an_error),
      cmocka_unit_test(a_file_that_is_replaced_by_renaming_stays_whole),
      cmocka_unit_test(the_hosts_handler_gets_other_signals_and_comes_back)};
  close(mkstemp(path));
  const int failed = cmocka_run_group_tests(tests, fixture_create, fixture_free);
  unlink(path);
  return failed;
}
