#include "weights/cache_folder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "platform/folder.h"
#include "source_digest.h"

#define PREFIX "gimbal-"
enum { NAME_DIGITS = 32, SMALLEST_FILE = 4096, MOST_NOTES = 4096 };

static const char *path_in(const StoreOptions *options, Digest name, const char *suffix) {
  return arena_format(options->scratch, "%s/" PREFIX "%016" PRIx64 "%016" PRIx64 "%s",
                      options->cache_folder, name.words[0], name.words[1], suffix);
}

const char *cache_weights_path(const StoreOptions *options, Digest name) {
  return path_in(options, name, ".weights");
}

// The folder may hold anything else as well.
static bool is_cache_file(const char *path, const char *suffix) {
  const char *name = path_name(path);
  if (strncmp(name, PREFIX, strlen(PREFIX)) != 0) return false;
  name += strlen(PREFIX);
  return strspn(name, "0123456789abcdef") == NAME_DIGITS && !strcmp(name + NAME_DIGITS, suffix);
}

Status cache_create_file(const StoreOptions *options, Arena *arena, const char *path,
                         bool is_public, OutputFile **file) {
  folder_make(arena, options->cache_folder, true);
  TRY(output_open(arena, path, file));
  output_protect(*file, is_public);
  return OK;
}

typedef struct {
  const char *path;
  int64_t size, used;
} Stored;

static int latest_first(const void *a, const void *b) {
  const int64_t first = ((const Stored *)a)->used, second = ((const Stored *)b)->used;
  return (first < second) - (first > second);
}

// A process that has a removed file mapped goes on using it.
static void keep_latest(const StoreOptions *options, const char *suffix, int64_t room) {
  Arena *arena = arena_child(options->scratch);
  PathList paths = {0};
  folder_list(arena, options->cache_folder, &paths);
  Stored *files = NEW_ARRAY(arena, Stored, paths.count);
  int count = 0;
  for (int i = 0; i < paths.count; i++) {
    FileStamp stamp;
    if (is_cache_file(paths.items[i], suffix) && file_stamp(paths.items[i], &stamp))
      files[count++] = (Stored){paths.items[i], max_i64(stamp.identity.size, SMALLEST_FILE),
                                max_i64(stamp.accessed, stamp.identity.modified)};
  }
  qsort(files, count, sizeof *files, latest_first);
  for (int i = 0; i < count; i++) {
    room -= files[i].size;
    if (room < 0) path_remove(files[i].path);
  }
  arena_free(arena);
}

void cache_make_room(const StoreOptions *options, int64_t bytes) {
  keep_latest(options, ".weights", options->cache_limit - bytes);
}

typedef struct {
  Digest contents, seal;
} Note;

static Digest note_name(const FileStamp *stamp) {
  return digest_bytes((Digest){0}, &stamp->identity, sizeof stamp->identity);
}

static Digest seal_of(const FileStamp *stamp, Digest contents) {
  const Digest both = digest_bytes(note_name(stamp), &contents, sizeof contents);
  return digest_bytes(both, SOURCE_DIGEST, sizeof SOURCE_DIGEST);
}

bool cache_recall(const StoreOptions *options, const FileStamp *stamp, Digest *contents) {
  if (!stamp->is_reliable) return false;
  Arena *arena = arena_child(options->scratch);
  Bytes bytes;
  Note note;
  Status status = file_map(arena, path_in(options, note_name(stamp), ".note"), &bytes);
  const bool is_whole = !status && bytes.size == sizeof note;
  if (is_whole) memcpy(&note, bytes.data, sizeof note);
  status_free(status);
  arena_free(arena);
  if (!is_whole || !digest_equal(note.seal, seal_of(stamp, note.contents))) return false;
  *contents = note.contents;
  return true;
}

void cache_remember(const StoreOptions *options, const FileStamp *stamp, Digest contents) {
  if (!stamp->is_reliable) return;
  Arena *arena = arena_child(options->scratch);
  OutputFile *file;
  Status status = cache_create_file(options, arena, path_in(options, note_name(stamp), ".note"),
                                    stamp->is_public, &file);
  if (!status) {
    keep_latest(options, ".note", (int64_t)MOST_NOTES * SMALLEST_FILE);
    output_write(file, &(Note){contents, seal_of(stamp, contents)}, sizeof(Note));
    status = output_commit(file);
  }
  status_free(status);
  arena_free(arena);
}
