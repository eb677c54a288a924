#include "platform/file.h"

#include <errno.h>
#include <string.h>

#include "platform/mapping.h"

Status file_error(const char *action, const char *path, int error) {
  const StatusCode code = error == ENOENT ? NO_SUCH_FILE : error == ENOMEM ? OUT_OF_MEMORY : FAILED;
  return fail(code, "cannot %s \"%s\": %s", action, path,
              error == EBUSY ? "another program is using it" : strerror(error));
}

static BytesList find_nothing(Arena *arena, Bytes contents) { return (BytesList){0}; }

Status file_read(Arena *arena, const char *path, Bytes *contents) {
  return file_map_payloads(arena, path, find_nothing, contents);
}

Status file_write(Arena *arena, const char *path, const void *data, size_t size) {
  OutputFile *file = NULL;
  TRY(output_open(arena, path, &file));
  output_write(file, data, size);
  return output_commit(file);
}
