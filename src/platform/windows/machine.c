// The processors, the memory and the clock.
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "platform/random.h"
#include "platform/system.h"
#include "platform/windows/calls.h"

#include <bcrypt.h>

int64_t system_nanoseconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks.QuadPart / rate.QuadPart * 1000000000 +
         ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

int64_t system_process_id(void) { return GetCurrentProcessId(); }

void system_random(void *bytes, size_t size) {
  if (BCryptGenRandom(NULL, bytes, size, BCRYPT_USE_SYSTEM_PREFERRED_RNG)) memset(bytes, 0, size);
}

typedef SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX Part;

static void visit_parts(LOGICAL_PROCESSOR_RELATIONSHIP kind,
                        void (*visit)(const Part *part, void *context), void *context) {
  DWORD size = 0;
  GetLogicalProcessorInformationEx(kind, NULL, &size);
  char *parts = malloc(size);
  if (parts && GetLogicalProcessorInformationEx(kind, (Part *)parts, &size))
    for (DWORD at = 0; at < size; at += ((const Part *)(parts + at))->Size)
      visit((const Part *)(parts + at), context);
  free(parts);
}

typedef struct {
  DWORD_PTR allowed;
  int count;
} Cores;

static void count_core(const Part *core, void *context) {
  Cores *cores = context;
  cores->count += (core->Processor.GroupMask[0].Mask & cores->allowed) != 0;
}

// Before Windows 11, a process's threads all start in one group of at most 64 processors.
int system_usable_cpus(void) {
  Cores cores = {0};
  DWORD_PTR all;
  if (!GetProcessAffinityMask(GetCurrentProcess(), &cores.allowed, &all) || !cores.allowed)
    cores.allowed = ~(DWORD_PTR)0;
  visit_parts(RelationProcessorCore, count_core, &cores);
  return (int)max_i64(cores.count / max_i64(GetActiveProcessorGroupCount(), 1), 1);
}

// The first processor's, as on Linux.
static void note_cache(const Part *part, void *context) {
  const CACHE_RELATIONSHIP *cache = &part->Cache;
  Cpu *cpu = context;
  if (cache->Type == CacheInstruction || !cache->CacheSize || cache->GroupMask.Group ||
      !(cache->GroupMask.Mask & 1))
    return;
  if (cache->Level == 1) cpu->first_cache = cache->CacheSize;
  if (cache->Level == 2) cpu->second_cache = cache->CacheSize;
  if (cache->Level > 1) cpu->last_cache = cache->CacheSize;
}

void native_cpu_caches(Cpu *cpu) { visit_parts(RelationCache, note_cache, cpu); }

// Where Windows saves the tiles at all, it makes room for them on a thread's first use.
bool native_request_tiles(void) { return true; }

int64_t native_usable_memory(void) {
  MEMORYSTATUSEX memory = {sizeof memory};
  return GlobalMemoryStatusEx(&memory) ? (int64_t)memory.ullTotalPageFile : INT64_MAX;
}

// Large pages would take a privilege that users lack.
void *pages_allocate(size_t bytes) {
  return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void pages_free(void *pages, size_t bytes) { VirtualFree(pages, 0, MEM_RELEASE); }
size_t page_size(void) { return 4096; }

// Pages that were not locked leave the working set.
void pages_release(Bytes pages) { VirtualUnlock((void *)pages.data, pages.size); }

void pages_discard(Bytes pages) {
  VirtualAlloc((void *)pages.data, pages.size, MEM_RESET, PAGE_READWRITE);
  pages_release(pages);
}
