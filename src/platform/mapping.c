#include "platform/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/integers.h"
#include "platform/process_lock.h"

typedef struct Mapping {
  struct Mapping *next;
  const char *path;
  FileStamp stamp;
  Bytes contents;
  BytesList shared; // The whole pages that are still the file's
  bool is_guarded;
  atomic_bool is_spoiled;
} Mapping;

static Mapping *guarded_mappings;
static struct sigaction hosts_action;

// With the lock held. The result lasts as long as the caller may read the address.
static Mapping *mapping_at(const void *address) {
  Mapping *mapping = guarded_mappings;
  while (mapping &&
         (uintptr_t)address - (uintptr_t)mapping->contents.data >= mapping->contents.size)
    mapping = mapping->next;
  return mapping;
}

static Mapping *find_mapping(const void *address) {
  process_lock();
  Mapping *mapping = mapping_at(address);
  process_unlock();
  return mapping;
}

static bool map_zeros(Bytes pages, int protection) {
  return mmap((void *)pages.data, pages.size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
              -1, 0) != MAP_FAILED;
}

static void pass_on(int number, siginfo_t *info, void *context) {
  if (hosts_action.sa_flags & SA_SIGINFO) {
    hosts_action.sa_sigaction(number, info, context);
  } else if (hosts_action.sa_handler != SIG_DFL && hosts_action.sa_handler != SIG_IGN) {
    hosts_action.sa_handler(number);
  } else {
    sigaction(number, &hosts_action, NULL);
    raise(number);
  }
}

// The lock is safe here: a thread that faults on a file is not inside it.
static void on_bus_error(int number, siginfo_t *info, void *context) {
  const int error = errno;
  Mapping *mapping = info->si_code == BUS_ADRERR ? find_mapping(info->si_addr) : NULL;
  bool is_mended = mapping;
  if (mapping) mapping->is_spoiled = true;
  for (int i = 0; is_mended && i < mapping->shared.count; i++)
    is_mended = map_zeros(mapping->shared.items[i], PROT_READ);
  errno = error;
  if (!is_mended) pass_on(number, info, context);
}

static bool handler_is_ours(void) {
  struct sigaction current;
  sigaction(SIGBUS, NULL, &current);
  return current.sa_flags & SA_SIGINFO && current.sa_sigaction == on_bus_error;
}

static void guard(Mapping *mapping) {
  process_lock();
  if (!guarded_mappings && !handler_is_ours())
    sigaction(
        SIGBUS,
        &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK},
        &hosts_action);
  mapping->next = guarded_mappings;
  mapping->is_guarded = true;
  guarded_mappings = mapping;
  process_unlock();
}

static void unmap(void *resource) {
  Mapping *mapping = resource;
  if (mapping->is_guarded) {
    process_lock();
    Mapping **link = &guarded_mappings;
    while (*link != mapping)
      link = &(*link)->next;
    *link = mapping->next;
    if (!guarded_mappings && handler_is_ours()) sigaction(SIGBUS, &hosts_action, NULL);
    process_unlock();
  }
  if (mapping->contents.size) munmap((void *)mapping->contents.data, mapping->contents.size);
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

bool descriptor_stamp(int descriptor, FileStamp *stamp) {
  struct stat info;
  if (fstat(descriptor, &info) != 0) return false;
  *stamp = stamp_of(&info);
  return true;
}

static void close_descriptor(void *descriptor) {
  if (*(int *)descriptor >= 0) close(*(int *)descriptor);
}

// The descriptor stays open until `opening` goes.
static Status map_whole(Arena *arena, Arena *opening, const char *path, Mapping **made, int *file) {
  Mapping *mapping = *made = NEW(arena, Mapping);
  arena_defer(arena, unmap, mapping);
  int *descriptor = NEW(opening, int);
  *file = *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const int error = errno;
  arena_defer(opening, close_descriptor, descriptor);
  if (*file < 0) return file_error("open", path, error);
  struct stat info;
  if (fstat(*file, &info) != 0) return file_error("read", path, errno);
  if (!S_ISREG(info.st_mode))
    return fail(INVALID_FILE, "\"%s\" is %s, not a file", path,
                S_ISDIR(info.st_mode) ? "a folder" : "a device or a pipe");
  mapping->stamp = stamp_of(&info);
  if (info.st_size == 0) return OK;
  const void *data = mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, *file, 0);
  if (data == MAP_FAILED) return file_error("map", path, errno);
  mapping->contents = (Bytes){data, info.st_size};
  return OK;
}

static Status copy_range(Mapping *mapping, int file, size_t begin, size_t end) {
  uint8_t *data = (uint8_t *)mapping->contents.data;
  if (begin < end && !map_zeros((Bytes){data + begin, end - begin}, PROT_READ | PROT_WRITE))
    return file_error("read", mapping->path, errno);
  while (begin < end && !mapping->is_spoiled) {
    const ssize_t count = pread(file, data + begin, end - begin, (off_t)begin);
    if (count < 0 && errno != EINTR) return file_error("read", mapping->path, errno);
    if (count == 0) mapping->is_spoiled = true;
    if (count > 0) begin += count;
  }
  return OK;
}

static Status copy_around(Arena *arena, Mapping *mapping, int file, BytesList payloads) {
  const size_t page = sysconf(_SC_PAGESIZE);
  size_t done = 0;
  mapping->shared = (BytesList){0};
  for (int i = 0; i < payloads.count; i++) {
    const size_t offset = payloads.items[i].data - mapping->contents.data;
    const size_t begin = (offset + page - 1) / page * page,
                 end = (offset + payloads.items[i].size) / page * page;
    if (begin >= end) continue;
    PUSH(arena, mapping->shared, (Bytes){mapping->contents.data + begin, end - begin});
    TRY(copy_range(mapping, file, done, begin));
    done = end;
  }
  return copy_range(mapping, file, done, mapping->contents.size);
}

// A file that has been renamed over or removed lives on in its mapping.
static bool is_rewritten(const Mapping *mapping) {
  const FileStamp *then = &mapping->stamp;
  FileStamp now;
  return file_stamp(mapping->path, &now) && now.identity.device == then->identity.device &&
         now.identity.inode == then->identity.inode &&
         (now.identity.size != then->identity.size ||
          now.identity.modified != then->identity.modified);
}

static Status map_guarded(Arena *arena, Arena *opening, const char *path, FindPayloads *find,
                          Bytes *contents) {
  Mapping *mapping;
  int file;
  TRY(map_whole(arena, opening, path, &mapping, &file));
  *contents = mapping->contents;
  if (!contents->size) return OK;
  char real[PATH_MAX];
  mapping->path = arena_string(arena, realpath(path, real) ? real : path);
  PUSH(arena, mapping->shared, *contents);
  guard(mapping);
  if (find) TRY(copy_around(arena, mapping, file, find(opening, *contents)));
  if (is_rewritten(mapping)) mapping->is_spoiled = true;
  return mapping_check(contents->data);
}

Status file_map_payloads(Arena *arena, const char *path, FindPayloads *find, Bytes *contents) {
  Arena *opening = arena_child(arena);
  Status status = map_guarded(arena, opening, path, find, contents);
  arena_free(opening);
  return status;
}

Status file_map(Arena *arena, const char *path, Bytes *contents) {
  return file_map_payloads(arena, path, NULL, contents);
}

Status file_map_unguarded(Arena *arena, const char *path, Bytes *contents, FileStamp *stamp) {
  Arena *opening = arena_child(arena);
  Mapping *mapping;
  Status status = map_whole(arena, opening, path, &mapping, &(int){0});
  arena_free(opening);
  *contents = mapping->contents;
  *stamp = mapping->stamp;
  return status;
}

Status mapping_check(const void *address) {
  const Mapping *mapping = find_mapping(address);
  if (!mapping || !(mapping->is_spoiled || (mapping->shared.count && is_rewritten(mapping))))
    return OK;
  return fail(INVALID_FILE,
              "\"%s\" was changed while it was being read; load it again. To replace a file that "
              "is in use, write the new one under another name and rename it",
              mapping->path);
}

bool mapping_stamp(const void *address, FileStamp *stamp) {
  const Mapping *mapping = find_mapping(address);
  if (mapping) *stamp = mapping->stamp;
  return mapping;
}

const char *mapping_place(const void *address, int64_t *offset) {
  const Mapping *mapping = find_mapping(address);
  if (mapping) *offset = (const uint8_t *)address - mapping->contents.data;
  return mapping ? mapping->path : NULL;
}

void mapping_release(const void *data, size_t size) {
  const Mapping *mapping = size ? find_mapping(data) : NULL;
  const uint8_t *begin = (const uint8_t *)data, *end = begin + (mapping ? size : 0);
  for (int i = 0; mapping && i < mapping->shared.count; i++) {
    const Bytes pages = mapping->shared.items[i];
    if (pages.data >= end) break;
    const int64_t from = max_i64(begin - pages.data, 0),
                  to = min_i64(end - pages.data, (int64_t)pages.size);
    const int64_t lead = from < to ? from % sysconf(_SC_PAGESIZE) : 0;
    if (from < to) madvise((void *)(pages.data + from - lead), to - from + lead, MADV_DONTNEED);
  }
}

void discard_pages(void *data, size_t size) {
  const size_t page = sysconf(_SC_PAGESIZE), lead = -(uintptr_t)data % page;
  if (size >= lead + page) madvise((char *)data + lead, (size - lead) / page * page, MADV_DONTNEED);
}
