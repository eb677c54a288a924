#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/integers.h"
#include "platform/native.h"

FILE *file_open_stream(const char *path) { return fopen(path, "rbe"); }

Descriptor descriptor_open(const char *path) {
  return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

void descriptor_close(Descriptor file) {
  if (file != NO_DESCRIPTOR) close((int)file);
}

// macOS refuses to read more than INT_MAX bytes at once.
int64_t descriptor_read(Descriptor file, int64_t offset, void *to, int64_t size) {
  int64_t done = 0;
  while (done < size) {
    const ssize_t count =
        pread((int)file, (char *)to + done, min_i64(size - done, 1 << 30), offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return -1;
    done += max_i64(count, 0);
  }
  return done;
}

// It wraps in the year 2262.
static int64_t nanoseconds(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

// The kernel stamps files with a clock that ticks at least every 10 ms. Times in whole seconds come
// from file systems that keep no more, or from images in which all files have the same.
static FileStamp stamp_of(const struct stat *info) {
  enum { TWO_TICKS = 20000000 };
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (FileStamp){.identity = {.device = (int64_t)info->st_dev,
                                  .inode = (int64_t)info->st_ino,
                                  .size = info->st_size,
                                  .modified = nanoseconds(info->st_mtim),
                                  .changed = nanoseconds(info->st_ctim)},
                     .accessed = nanoseconds(info->st_atim),
                     .is_reliable = info->st_ctim.tv_nsec &&
                                    nanoseconds(now) - TWO_TICKS > nanoseconds(info->st_ctim),
                     .is_public = info->st_mode & S_IROTH};
}

bool file_stamp(const char *path, FileStamp *stamp) {
  struct stat info;
  if (stat(path, &info) != 0) return false;
  *stamp = stamp_of(&info);
  return true;
}

EntryKind descriptor_stamp(Descriptor file, FileStamp *stamp) {
  struct stat info;
  if (fstat((int)file, &info) != 0) return ENTRY_UNKNOWN;
  *stamp = stamp_of(&info);
  return S_ISREG(info.st_mode) ? ENTRY_FILE : S_ISDIR(info.st_mode) ? ENTRY_FOLDER : ENTRY_SPECIAL;
}
