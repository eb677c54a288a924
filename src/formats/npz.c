#include "formats/npz.h"

#include "base/integers.h"
#include "formats/recognize.h"

#ifdef HAVE_ZIP
#include <string.h>
#include <zip.h>

#define ENDING ".npy"

static Status status_of(zip_error_t *error) {
  const int code = zip_error_code_zip(error);
  if (code == ZIP_ER_MEMORY) return fail(OUT_OF_MEMORY, "out of memory for a zip archive");
  if (code == ZIP_ER_COMPNOTSUPP || code == ZIP_ER_ENCRNOTSUPP || code == ZIP_ER_NOPASSWD)
    return fail(UNSUPPORTED,
                "this is a kind of zip archive that is not read (%s); save the arrays "
                "with numpy.savez",
                zip_error_strerror(error));
  return fail(INVALID_FILE, "this is a zip archive, such as .npz, but truncated or damaged: %s",
              code == ZIP_ER_NOZIP ? "it has no directory" : zip_error_strerror(error));
}

static void close_archive(void *archive) { zip_discard(archive); }
static void close_member(void *member) { zip_fclose(member); }

static Status open_archive(Arena *arena, Bytes bytes, zip_t **archive) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t *source = zip_source_buffer_create(bytes.data, bytes.size, 0, &error);
  *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
  Status status = *archive ? OK : status_of(&error);
  zip_error_fini(&error);
  if (*archive)
    arena_defer(arena, close_archive, *archive);
  else
    zip_source_free(source);
  return status;
}

Status npz_list(Arena *arena, Bytes bytes, NameList *names) {
  Arena *scratch = arena_child(arena);
  zip_t *archive;
  TRY(open_archive(scratch, bytes, &archive));
  *names = (NameList){0};
  for (int64_t index = 0; index < zip_get_num_entries(archive, 0); index++) {
    const char *name = zip_get_name(archive, index, 0);
    if (!name) return status_of(zip_get_error(archive));
    const char *ending = strrchr(name, '.');
    if (!ending || strcmp(ending, ENDING) != 0)
      return fail(UNSUPPORTED,
                  "this is a zip archive, such as a PyTorch .pt, and not .npz: it holds \"%s\"; "
                  "save the arrays with numpy.savez",
                  name);
    PUSH(arena, *names, arena_copy(arena, name, ending - name));
  }
  arena_free(scratch);
  return names->count ? OK : fail(INVALID_FILE, "the archive holds no array");
}

Status npz_read(Arena *arena, Bytes bytes, const char *name, Bytes *contents) {
  zip_t *archive;
  TRY(open_archive(arena, bytes, &archive));
  const char *file = arena_format(arena, "%s" ENDING, name);
  zip_stat_t info;
  zip_file_t *member = zip_stat(archive, file, 0, &info) ? NULL : zip_fopen(archive, file, 0);
  if (!member) return status_of(zip_get_error(archive));
  arena_defer(arena, close_member, member);
  // Only a read past the end has the checksum compared.
  const int64_t room = saturating_add((int64_t)(info.size & INT64_MAX), 1);
  uint8_t *data = NEW_BUFFER(arena, uint8_t, room);
  int64_t size = 0;
  for (int64_t more; size < room && (more = zip_fread(member, data + size, room - size));
       size += more)
    if (more < 0) return status_of(zip_file_get_error(member));
  *contents = (Bytes){data, size};
  return size < room ? OK : fail(INVALID_FILE, "\"%s\" is longer than the archive says", file);
}
#else
static Status refuse(void) {
  return fail_without_library("zip archives, such as .npz", "libzip-dev");
}

Status npz_list(Arena *arena, Bytes bytes, NameList *names) { return refuse(); }
Status npz_read(Arena *arena, Bytes bytes, const char *name, Bytes *contents) { return refuse(); }
#endif
