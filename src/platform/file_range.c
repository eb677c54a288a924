#include "platform/file_range.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/integers.h"
#include "platform/mapping.h"

enum { SAMPLES = 16, SAMPLE_BYTES = 256 };

struct FileRange {
  int descriptor;
  const char *path;
  FileStamp stamp;
  int64_t start, size;
  uint8_t samples[SAMPLES][SAMPLE_BYTES];
};

static void close_file(void *resource) {
  const FileRange *range = resource;
  if (range->descriptor >= 0) close(range->descriptor);
}

bool file_range_read(const FileRange *range, int64_t offset, void *to, int64_t size) {
  for (int64_t done = 0; done < size;) {
    const ssize_t count =
        pread(range->descriptor, (char *)to + done, size - done, range->start + offset + done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    done += max_i64(count, 0);
  }
  return true;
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
  if (!descriptor_stamp(range->descriptor, &now) || now.identity.device != then->identity.device ||
      now.identity.inode != then->identity.inode || now.identity.size != then->identity.size ||
      now.identity.modified != then->identity.modified)
    return false;
  if (now.identity.changed == then->identity.changed) return true;
  uint8_t samples[SAMPLES][SAMPLE_BYTES] = {0};
  return read_samples(range, samples) && memcmp(samples, range->samples, sizeof samples) == 0;
}

const FileRange *file_range_open(Arena *arena, Bytes mapped) {
  FileStamp stamp;
  if (!mapping_stamp(mapped.data, &stamp) || !stamp.is_reliable) return NULL;
  FileRange *range = NEW(arena, FileRange);
  *range = (FileRange){.descriptor = -1, .stamp = stamp, .size = (int64_t)mapped.size};
  range->path = arena_string(arena, mapping_place(mapped.data, &range->start));
  arena_defer(arena, close_file, range);
  range->descriptor = open(range->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  return range->descriptor >= 0 && read_samples(range, range->samples) && is_unchanged(range)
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
