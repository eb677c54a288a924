#include "platform/tree.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool is_folder(const char *path) {
  struct stat info;
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

// A folder that is being listed, and those around it.
typedef struct Visit {
  const char *path, *prefix;
  struct stat info;
  const struct Visit *outer;
} Visit;

static void close_folder(void *stream) { closedir(stream); }

static Status unreadable(const char *folder) {
  return fail(errno == ENOENT ? NO_SUCH_FILE : FAILED, "cannot read the folder \"%s\": %s", folder,
              strerror(errno));
}

static bool closes_a_circle(const Visit *visit) {
  for (const Visit *outer = visit->outer; outer; outer = outer->outer)
    if (outer->info.st_dev == visit->info.st_dev && outer->info.st_ino == visit->info.st_ino)
      return true;
  return false;
}

static Status add_files(Arena *arena, Visit *visit, NameList *files) {
  if (stat(visit->path, &visit->info) != 0) return unreadable(visit->path);
  if (closes_a_circle(visit)) return OK;
  Arena *scratch = arena_child(arena);
  DIR *stream = opendir(visit->path);
  if (!stream) return unreadable(visit->path);
  arena_defer(scratch, close_folder, stream);
  for (const struct dirent *entry; errno = 0, (entry = readdir(stream));) {
    if (entry->d_name[0] == '.') continue;
    const char *path = arena_format(scratch, "%s/%s", visit->path, entry->d_name);
    const char *name = arena_format(arena, "%s%s", visit->prefix, entry->d_name);
    Visit inner = {.path = path, .prefix = arena_format(scratch, "%s/", name), .outer = visit};
    if (is_folder(path))
      TRY(add_files(arena, &inner, files));
    else
      PUSH(arena, *files, name);
  }
  if (errno) return unreadable(visit->path);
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
