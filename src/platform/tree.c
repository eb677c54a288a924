#include "platform/tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "platform/file.h"

// A folder that is being listed, and those around it.
typedef struct Visit {
  const char *path, *prefix;
  const struct Visit *outer;
} Visit;

static bool closes_a_circle(const Visit *visit) {
  for (const Visit *outer = visit->outer; outer; outer = outer->outer)
    if (path_same(outer->path, visit->path)) return true;
  return false;
}

static Status add_files(Arena *arena, const Visit *visit, NameList *files) {
  if (closes_a_circle(visit)) return OK;
  Arena *scratch = arena_child(arena);
  PathList paths = {0};
  if (!folder_list(scratch, visit->path, &paths))
    return file_error("read the folder", visit->path, errno);
  for (int i = 0; i < paths.count; i++) {
    const char *path = paths.items[i];
    if (path_name(path)[0] == '.') continue;
    const char *name = arena_format(arena, "%s%s", visit->prefix, path_name(path));
    if (is_folder(path))
      TRY(add_files(arena, &(Visit){path, arena_format(scratch, "%s/", name), visit}, files));
    else
      PUSH(arena, *files, name);
  }
  arena_free(scratch);
  return OK;
}

static int by_bytes(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

Status tree_list(Arena *arena, const char *folder, NameList *files) {
  *files = (NameList){0};
  TRY(add_files(arena, &(Visit){.path = folder, .prefix = ""}, files));
  if (files->count) qsort(files->items, files->count, sizeof *files->items, by_bytes);
  return OK;
}
