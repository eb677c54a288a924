// What only Windows has.
#include <locale.h>

#include "../c/session_support.h"
#include "../c/system_support.h"
#include "platform/decimal.h"
#include "platform/file.h"
#include "platform/mapping.h"
#include "platform/thread.h"

static void drives_and_backslashes_are_understood(void **state) {
  static const char *const cases[][3] = {{"a\\b/c\\d", "a\\b/c", "d"},
                                         {"C:\\d", "C:\\", "d"},
                                         {"C:d", "C:", "d"},
                                         {"\\\\host\\share\\d", "\\\\host\\share", "d"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_string_equal(path_folder(*state, cases[i][0]), cases[i][1]);
    assert_string_equal(path_name(cases[i][0]), cases[i][2]);
  }
  assert_true(path_name_is_reserved("AUX.npy") && path_name_is_reserved("com1"));
  assert_false(path_name_is_reserved("auxiliary.npy") || path_name_is_reserved("comb"));
}

static void nobody_writes_a_file_while_it_is_mapped(void **state) {
  const char *folder = new_folder(*state), *path = arena_format(*state, "%s\\file", folder);
  PathCharacter *wide = host_path_from_text(path);
  assert_ok(file_write(*state, path, "old", 3));
  Arena *reader = arena_child(*state);
  Bytes bytes;
  assert_ok(file_map(reader, path, &bytes));
  assert_null(_wfopen(wide, L"r+b"));
  arena_free(reader);

  FILE *writer = _wfopen(wide, L"r+b");
  assert_non_null(writer);
  Status status = file_map(*state, path, &bytes);
  assert_true(status && strstr(status_message(status), "another program is using it"));
  fclose(writer);
  path_remove(path);
  assert_true(remove_folder(folder));
}

static void half_a_surrogate_pair_is_no_path(void **state) {
  assert_null(host_path_to_text((const wchar_t[]){'a', 0xd800, 0}));
  assert_null(host_path_from_text("a\xff"));
  assert_string_equal(host_path_to_text(L"é🙂"), "é🙂");
}

static void numbers_ignore_the_hosts_locale(void **state) {
  assert_non_null(setlocale(LC_ALL, "German_Germany"));
  char text[16];
  decimal_write(plain_locale(*state), text, sizeof text, 6, 1.5e-7);
  assert_string_equal(text, "1.5e-07");
  assert_true(decimal_read(plain_locale(*state), "2.5", NULL, false) == 2.5);
  setlocale(LC_ALL, "C");
}

static void ask_if_main(void *answer) { *(bool *)answer = host_is_main_thread(); }

static void the_main_thread_is_told_from_others(void **state) {
  Thread thread;
  bool is_main = true;
  assert_ok(thread_start(&thread, &(ThreadFactory){0}, ask_if_main, &is_main));
  thread_join(&thread, &(ThreadFactory){0});
  assert_false(is_main);
  assert_true(host_is_main_thread());
  assert_true(host_can_read("text"));
  assert_false(host_can_read((const char *)1));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      arena_test(drives_and_backslashes_are_understood),
      arena_test(nobody_writes_a_file_while_it_is_mapped),
      arena_test(half_a_surrogate_pair_is_no_path),
      arena_test(numbers_ignore_the_hosts_locale),
      arena_test(the_main_thread_is_told_from_others),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
