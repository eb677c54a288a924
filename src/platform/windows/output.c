#include "platform/file.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>

#include "platform/folder.h"
#include "platform/windows/calls.h"

// Until it is committed the file is marked for deletion, so not even a killed process leaves it.
struct OutputFile {
  const char *path, *temporary;
  FILE *stream;
  int error;
};

static HANDLE handle_of(FILE *stream) {
  return (HANDLE)_get_osfhandle(_fileno(stream)); // NOLINT(performance-no-int-to-ptr)
}

static bool mark_for_deletion(HANDLE file, bool is_marked) {
  FILE_DISPOSITION_INFO mark = {is_marked};
  return succeeded(SetFileInformationByHandle(file, FileDispositionInfo, &mark, sizeof mark));
}

static void discard(void *resource) {
  OutputFile *file = resource;
  if (file->stream) fclose(file->stream);
}

static bool create_temporary(Arena *arena, OutputFile *file) {
  static atomic_uint serial;
  HANDLE handle;
  do {
    file->temporary = arena_format(arena, "%s/%ls%lu-%u.part", path_folder(arena, file->path),
                                   PASSING_NAME, GetCurrentProcessId(), serial++);
    handle = open_path(file->temporary, GENERIC_WRITE | DELETE, SHARE_ALL, CREATE_NEW);
  } while (handle == INVALID_HANDLE_VALUE && errno == EEXIST);
  if (handle == INVALID_HANDLE_VALUE) return false;
  const int descriptor =
      mark_for_deletion(handle, true) ? _open_osfhandle((intptr_t)handle, _O_NOINHERIT) : -1;
  if (descriptor < 0)
    CloseHandle(handle);
  else if (!(file->stream = _fdopen(descriptor, "wb")))
    _close(descriptor);
  return file->stream;
}

Status output_open(Arena *arena, const char *path, OutputFile **file) {
  if (is_folder(path) || path_name_is_reserved(path_name(path)))
    return fail(INVALID_ARGUMENT, "cannot write \"%s\": it exists and is not a plain file", path);
  OutputFile *output = *file = NEW(arena, OutputFile);
  output->path = arena_string(arena, path);
  arena_defer(arena, discard, output);
  if (create_temporary(arena, output)) return OK;
  return status_recode(file_error("write", path, errno), INVALID_ARGUMENT);
}

// A file that is read-only could be neither replaced nor removed.
void output_protect(OutputFile *file, bool is_public) {}

void output_write(OutputFile *file, const void *data, size_t size) {
  if (size && !file->error && fwrite(data, 1, size, file->stream) != size) file->error = errno;
}

Status output_finish(OutputFile *file) {
  if (!file->error &&
      (fflush(file->stream) != 0 || !succeeded(FlushFileBuffers(handle_of(file->stream)))))
    file->error = errno;
  return file->error ? file_error("write", file->path, file->error) : OK;
}

// A file that is open, as a loaded model is, cannot be replaced in one step, but it can be renamed.
static bool replace(const OutputFile *file) {
  WidePath new, old, aside;
  if (!widen_path(file->temporary, &new) || !widen_path(file->path, &old)) return false;
  if (succeeded(MoveFileExW(new.text, old.text, MOVEFILE_REPLACE_EXISTING))) return true;
  if (!move_aside(&old, &aside)) return false;
  if (!succeeded(MoveFileExW(new.text, old.text, 0))) {
    MoveFileExW(aside.text, old.text, 0);
    return false;
  }
  DeleteFileW(aside.text);
  return true;
}

// It is closed first, since nobody here reads a file that is open for writing.
Status output_commit(OutputFile *file) {
  TRY(output_finish(file));
  if (!mark_for_deletion(handle_of(file->stream), false))
    return file_error("write", file->path, errno);
  fclose(file->stream);
  file->stream = NULL;
  if (replace(file)) return OK;
  Status status = file_error("write", file->path, errno);
  path_remove(file->temporary);
  return status;
}
