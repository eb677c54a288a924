#include "platform/file_range.h"

#include <string.h>

#include "base/integers.h"
#include "platform/native.h"

enum { SAMPLES = 16, SAMPLE_BYTES = 256 };

struct FileRange {
  Descriptor descriptor;
  const char *path;
  FileStamp stamp;
  int64_t start, size;
  uint8_t samples[SAMPLES][SAMPLE_BYTES];
};

static void close_file(void *resource) {
  const FileRange *range = resource;
  descriptor_close(range->descriptor);
}

bool file_range_read(const FileRange *range, int64_t offset, void *to, int64_t size) {
  return descriptor_read(range->descriptor, range->start + offset, to, size) == size;
}

static bool read_samples(const FileRange *range, uint8_t (*samples)[SAMPLE_BYTES]) {
  const int64_t spacing = range->size / SAMPLES;
  for (int i = 0; i < SAMPLES; i++)
    if (!file_range_read(range, i * spacing, samples[i], min_i64(spacing, SAMPLE_BYTES)))
      return false;
  return true;
}

// A write sets both times before it changes a byte. The time of change alone also moves with a new
// name, owner or mode, or else a copy has brought along the same time of modification, as files
// from images do. Samples of the contents tell these apart.
static bool is_unchanged(const FileRange *range) {
  const FileStamp *then = &range->stamp;
  FileStamp now;
  if (descriptor_stamp(range->descriptor, &now) != ENTRY_FILE ||
      now.identity.device != then->identity.device || now.identity.inode != then->identity.inode ||
      now.identity.size != then->identity.size || now.identity.modified != then->identity.modified)
    return false;
  if (now.identity.changed == then->identity.changed) return true;
  uint8_t samples[SAMPLES][SAMPLE_BYTES] = {0};
  return read_samples(range, samples) && memcmp(samples, range->samples, sizeof samples) == 0;
}

const FileRange *file_range_open(Arena *arena, Bytes mapped) {
  FileStamp stamp;
  if (!mapping_stamp(mapped.data, &stamp) || !stamp.is_reliable) return NULL;
  FileRange *range = NEW(arena, FileRange);
  *range = (FileRange){.descriptor = NO_DESCRIPTOR, .stamp = stamp, .size = (int64_t)mapped.size};
  range->path = arena_string(arena, mapping_place(mapped.data, &range->start));
  arena_defer(arena, close_file, range);
  range->descriptor = descriptor_open(range->path);
  return range->descriptor != NO_DESCRIPTOR && read_samples(range, range->samples) &&
                 is_unchanged(range)
             ? range
             : NULL;
}

Status file_range_check(const FileRange *range, bool has_failed) {
  if (!is_unchanged(range))
    return fail(RUN_FAILED,
                "\"%s\" has been changed since the session was made, which reads a table from it; "
                "make the session again. To replace a file that is in use, write the new one under "
                "another name and rename it",
                range->path);
  return has_failed ? fail(RUN_FAILED, "cannot read a table from \"%s\"", range->path) : OK;
}
