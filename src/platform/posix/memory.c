#include <sys/mman.h>
#include <unistd.h>

#include "platform/memory.h"
#include "platform/native.h"
#include "platform/posix/variant.h"

void *pages_allocate(size_t bytes) {
  char *mapping =
      mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return NULL;
  const size_t lead = -(uintptr_t)mapping % HUGE_PAGE;
  if (lead) munmap(mapping, lead);
  munmap(mapping + lead + bytes, HUGE_PAGE - lead);
  prefer_huge_pages(mapping + lead, bytes);
  return mapping + lead;
}

void pages_free(void *pages, size_t bytes) { munmap(pages, bytes); }
size_t page_size(void) { return sysconf(_SC_PAGESIZE); }
void pages_release(Bytes pages) { madvise((void *)pages.data, pages.size, MADV_DONTNEED); }
void pages_discard(Bytes pages) { madvise((void *)pages.data, pages.size, ADVICE_TO_DISCARD); }
