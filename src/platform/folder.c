#include "platform/folder.h"

#include <errno.h>
#include <string.h>

#include "platform/native.h"

bool path_same(const char *a, const char *b) {
  FileStamp first, second;
  return a && b && file_stamp(a, &first) && file_stamp(b, &second) &&
         first.identity.device == second.identity.device &&
         first.identity.inode == second.identity.inode;
}

bool folder_make(Arena *arena, const char *path, bool is_private) {
  for (const char *end = path; *end && (end = strpbrk(end + 1, PATH_SEPARATORS));)
    native_make_folder(arena_copy(arena, path, end - path), is_private);
  return is_folder(path) || native_make_folder(path, is_private) || errno == EEXIST;
}
