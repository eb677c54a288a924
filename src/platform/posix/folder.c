#include "platform/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/native.h"

size_t path_root_length(const char *path) { return *path == '/'; }
bool path_name_is_reserved(const char *name) { return false; }

const char *path_setting(Arena *arena, const char *variable) {
  const char *setting = getenv(variable);
  return setting ? arena_string(arena, setting) : "";
}

static void close_folder(void *folder) { closedir(folder); }

bool folder_list(Arena *arena, const char *folder, PathList *paths) {
  Arena *reading = arena_child(arena);
  DIR *entries = opendir(folder);
  if (!entries) return false;
  arena_defer(reading, close_folder, entries);
  for (const struct dirent *entry; errno = 0, (entry = readdir(entries));)
    PUSH(arena, *paths, arena_format(arena, "%s/%s", folder, entry->d_name));
  const int error = errno;
  arena_free(reading);
  errno = error;
  return !error;
}

PathKind path_kind(const char *path) {
  struct stat info;
  if (lstat(path, &info) != 0) return PATH_ABSENT;
  return S_ISREG(info.st_mode) ? PATH_FILE : S_ISLNK(info.st_mode) ? PATH_LINK : PATH_OTHER;
}

bool is_folder(const char *path) {
  struct stat info;
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

const char *path_resolve(Arena *arena, const char *path) {
  char resolved[PATH_MAX];
  return realpath(path, resolved) ? arena_string(arena, resolved) : NULL;
}

bool native_make_folder(const char *path, bool is_private) {
  return mkdir(path, is_private ? 0700 : 0777) == 0;
}

bool path_claim(const char *path) {
  const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return errno != EEXIST;
  close(descriptor);
  return true;
}

bool path_link(const char *existing, const char *path) { return link(existing, path) == 0; }
void path_remove(const char *path) { unlink(path); }

// A forked child has the descriptor too, so closing it would not be enough.
static void unlock_folder(void *descriptor) {
  flock(*(int *)descriptor, LOCK_UN);
  close(*(int *)descriptor);
}

void folder_lock(Arena *arena, const char *folder) {
  int *descriptor = NEW(arena, int);
  *descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (*descriptor < 0) return;
  arena_defer(arena, unlock_folder, descriptor);
  for (int waited = 0; waited < FOLDER_WAIT_MILLISECONDS; waited++) {
    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    usleep(1000);
  }
}
