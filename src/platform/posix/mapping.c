#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

#include "platform/native.h"
#include "platform/posix/variant.h"

bool native_map(Mapping *mapping, Descriptor file) {
  const size_t size = mapping->stamp.identity.size;
  const void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, (int)file, 0);
  if (data != MAP_FAILED) mapping->contents = (Bytes){data, size};
  return data != MAP_FAILED;
}

void native_unmap(Mapping *mapping) {
  munmap((void *)mapping->contents.data, mapping->contents.size);
}

static struct sigaction hosts_action;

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
  Mapping *mapping = info->si_code == FAULT_IN_FILE ? mapping_find(info->si_addr) : NULL;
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

void native_guard_mappings(bool is_wanted) {
  if (is_wanted == handler_is_ours()) return;
  const struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  if (is_wanted)
    sigaction(SIGBUS, &ours, &hosts_action);
  else
    sigaction(SIGBUS, &hosts_action, NULL);
}

static Status copy_range(Mapping *mapping, Descriptor file, size_t begin, size_t end) {
  if (begin >= end) return OK;
  uint8_t *data = (uint8_t *)mapping->contents.data + begin;
  const int64_t size = (int64_t)(end - begin);
  const int64_t count = map_zeros((Bytes){data, size}, PROT_READ | PROT_WRITE)
                            ? descriptor_read(file, (int64_t)begin, data, size)
                            : -1;
  if (count < 0) return file_error("read", mapping->path, errno);
  if (count < size) mapping->is_spoiled = true;
  return OK;
}

Status native_fix_contents(Arena *arena, Arena *scratch, Mapping *mapping, Descriptor file,
                           FindPayloads *find) {
  const BytesList payloads = find(scratch, mapping->contents);
  const size_t page = page_size();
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
