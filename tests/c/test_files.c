// Paths, files and folders behave alike on every system.
#include <errno.h>
#include <string.h>

#include "platform/file_range.h"
#include "platform/mapping.h"
#include "platform/system.h"
#include "platform/thread.h"
#include "session_support.h"
#include "system_support.h"

static const char *folder;
#define IN_FOLDER(name) arena_format(*state, "%s/%s", folder, name)

static int enter(void **state) { return make_arena(state) || !(folder = new_folder(*state)); }

// Fails if a temporary file was left.
static int leave(void **state) {
  path_remove(IN_FOLDER("file"));
  const bool is_removed = remove_folder(folder);
  return free_arena(state) || !is_removed;
}

static void assert_holds(Arena *owner, const char *path, const char *text) {
  Arena *arena = arena_child(owner);
  Bytes contents;
  assert_ok(file_read(arena, path, &contents));
  assert_string_equal(arena_copy(arena, contents.data, contents.size), text);
  arena_free(arena);
}

static void an_abandoned_write_leaves_the_old_file(void **state) {
  assert_ok(file_write(*state, IN_FOLDER("file"), "old\n\x1a", 5));
  Arena *attempt = arena_child(*state);
  OutputFile *file;
  assert_ok(output_open(attempt, IN_FOLDER("file"), &file));
  output_write(file, "newer", 5);
  arena_free(attempt);
  assert_holds(*state, IN_FOLDER("file"), "old\n\x1a");
}

static void a_file_in_use_is_replaced_and_its_readers_keep_the_old_one(void **state) {
  const char *path = IN_FOLDER("file");
  assert_ok(file_write(*state, path, "0123456789", 10));
  FileStamp stamp = {0};
  const int64_t deadline = system_nanoseconds() + 2000000000;
  while (file_stamp(path, &stamp) && !stamp.is_reliable && system_nanoseconds() < deadline)
    thread_yield();

  Arena *reader = arena_child(*state);
  Bytes mapped;
  assert_ok(file_map(reader, path, &mapped));
  const FileRange *range = file_range_open(reader, (Bytes){mapped.data + 2, 8});
  assert_non_null(range);
  assert_ok(file_write(*state, path, "new", 3));
  assert_holds(*state, path, "new");

  char digits[4] = "";
  mapping_release(mapped.data, mapped.size);
  assert_memory_equal(mapped.data, "0123456789", 10);
  assert_ok(mapping_check(mapped.data));
  assert_true(file_range_read(range, 5, digits, 3));
  assert_string_equal(digits, "789");
  assert_false(file_range_read(range, 6, digits, 3));
  assert_ok(file_range_check(range, false));
  assert_ok(file_map(reader, path, &mapped));
  path_remove(path);
  assert_true(path_claim(path));
  arena_free(reader);
}

static void names_are_claimed_linked_and_listed(void **state) {
  const char *first = IN_FOLDER("file"), *second = IN_FOLDER("둘째🙂");
  assert_true(path_claim(first));
  assert_false(path_claim(first));
  assert_true(path_link(first, second));
  assert_false(path_link(first, second));
  assert_true(path_same(first, second));
  assert_false(path_same(first, folder));
  assert_string_equal(path_name(path_resolve(*state, IN_FOLDER("./file"))), "file");

  PathList paths = {0};
  int found = 0;
  assert_true(folder_list(*state, folder, &paths));
  for (int i = 0; i < paths.count; i++)
    found += !strcmp(paths.items[i], first) || !strcmp(paths.items[i], second);
  assert_int_equal(found, 2);
  path_remove(second);
  assert_int_equal(path_kind(second), PATH_ABSENT);
  assert_null(path_resolve(*state, second));
  assert_int_equal(errno, ENOENT);
}

static void assert_code(Status status, StatusCode code) {
  assert_non_null(status);
  assert_int_equal(status_code(status), code);
  status_free(status);
}

static void what_is_no_file_is_refused(void **state) {
  Bytes bytes;
  assert_code(file_map(*state, IN_FOLDER("absent"), &bytes), NO_SUCH_FILE);
  assert_code(file_map(*state, "", &bytes), NO_SUCH_FILE);
  assert_code(file_map(*state, folder, &bytes), INVALID_FILE);
  assert_code(file_write(*state, folder, "x", 1), INVALID_ARGUMENT);
  assert_code(file_write(*state, IN_FOLDER("absent/file"), "x", 1), INVALID_ARGUMENT);
}

static void paths_are_taken_apart(void **state) {
  static const char *const cases[][3] = {
      {"a/b/c.onnx", "a/b", "c.onnx"}, {"c", ".", "c"}, {"/c", "/", "c"}, {"a/", "a", ""}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_string_equal(path_folder(*state, cases[i][0]), cases[i][1]);
    assert_string_equal(path_name(cases[i][0]), cases[i][2]);
  }
}

#define folder_test(test) cmocka_unit_test_setup_teardown(test, enter, leave)

int main(void) {
  const struct CMUnitTest tests[] = {
      folder_test(an_abandoned_write_leaves_the_old_file),
      folder_test(a_file_in_use_is_replaced_and_its_readers_keep_the_old_one),
      folder_test(names_are_claimed_linked_and_listed),
      folder_test(what_is_no_file_is_refused),
      arena_test(paths_are_taken_apart),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
