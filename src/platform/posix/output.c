#include "platform/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/posix/variant.h"

enum { NAME_ROOM = 48 };

// Until it is committed the file has no name, so not even a killed process leaves it behind. Some
// file systems, NFS among them, cannot do that; there it has a hidden name from the start.
struct OutputFile {
  const char *path;
  char *temporary; // Room for that name
  bool is_named;
  char unnamed[LINK_ROOM];
  FILE *stream;
  int error;
};

static void discard(void *resource) {
  OutputFile *file = resource;
  if (file->stream) fclose(file->stream);
  if (file->is_named) unlink(file->temporary);
}

// Gives the open file a hidden name, or else creates one that has it.
static bool take_name(OutputFile *file) {
  static atomic_uint serial;
  do {
    snprintf(strrchr(file->temporary, '/'), NAME_ROOM, "/.gimbal-%d-%u.part", (int)getpid(),
             serial++);
    if (file->stream)
      file->is_named =
          linkat(AT_FDCWD, file->unnamed, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
    else
      file->is_named = (file->stream = fopen(file->temporary, "wbxe")) != NULL;
  } while (!file->is_named && errno == EEXIST);
  return file->is_named;
}

Status output_open(Arena *arena, const char *path, OutputFile **file) {
  struct stat old;
  const bool exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    return fail(INVALID_ARGUMENT, "cannot write \"%s\": it exists and is not a plain file", path);

  const char *folder = path_folder(arena, path);
  OutputFile *output = *file = NEW(arena, OutputFile);
  output->path = arena_string(arena, path);
  output->temporary = arena_format(arena, "%s/%*s", folder, NAME_ROOM, "");
  arena_defer(arena, discard, output);
  output->stream = open_unnamed(folder, output->unnamed);
  if (!output->stream && !take_name(output))
    return status_recode(file_error("write", path, errno), INVALID_ARGUMENT);
  if (exists) fchmod(fileno(output->stream), old.st_mode & 0777);
  return OK;
}

void output_protect(OutputFile *file, bool is_public) {
  struct stat info;
  const int descriptor = fileno(file->stream);
  if (fstat(descriptor, &info) != 0 || fchmod(descriptor, info.st_mode & (is_public ? 0444 : 0400)))
    file->error = errno;
}

void output_write(OutputFile *file, const void *data, size_t size) {
  if (size && !file->error && fwrite(data, 1, size, file->stream) != size) file->error = errno;
}

Status output_finish(OutputFile *file) {
  if (!file->error && (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0))
    file->error = errno;
  return file->error ? file_error("write", file->path, file->error) : OK;
}

Status output_commit(OutputFile *file) {
  TRY(output_finish(file));
  if ((!file->is_named && !take_name(file)) || rename(file->temporary, file->path) != 0)
    return file_error("write", file->path, errno);
  fclose(file->stream);
  *file = (OutputFile){0};
  return OK;
}
