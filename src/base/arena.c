#include "base/arena.h"

#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "base/integers.h"

// Under AddressSanitizer, what lies between allocations is poisoned, so overruns are still caught.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HAS_ADDRESS_SANITIZER
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(HAS_ADDRESS_SANITIZER)
#include <sanitizer/asan_interface.h>
enum { RED_ZONE = 32 };
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
enum { RED_ZONE = 0 };
#endif

enum { FIRST_CHUNK = 4 << 10, LARGEST_SHARED_CHUNK = 32 << 20 };

// Sits in the first cache line of its own memory.
typedef struct Chunk {
  struct Chunk *next;
  size_t size, top;
  bool is_borrowed; // From the parent
} Chunk;

typedef struct Cleanup {
  struct Cleanup *next;
  void (*function)(void *resource);
  void *resource;
} Cleanup;

struct Arena {
  Chunk *chunks; // The first one is being filled
  size_t used, held;
  size_t size_hint; // What the last use needed, so that the next fits in one chunk
  Cleanup *cleanups;
  Budget *budget;
  Arena *children, *sibling, **link;
};

static _Thread_local jmp_buf *innermost_guard;
static _Thread_local size_t refused_bytes;

Status guarded(Status (*work)(void *context), void *context) {
  jmp_buf guard;
  jmp_buf *const outer = innermost_guard;
  innermost_guard = &guard;
  if (setjmp(guard)) {
    innermost_guard = outer;
    return fail_out_of_memory(refused_bytes);
  }
  Status status = work(context);
  innermost_guard = outer;
  return status;
}

_Noreturn void unwind_out_of_memory(size_t bytes) {
  refused_bytes = bytes;
  longjmp(*innermost_guard, 1);
}

Status arena_create(Arena **arena) {
  *arena = memory_allocate(sizeof **arena);
  if (!*arena) return fail_out_of_memory(sizeof **arena);
  **arena = (Arena){0};
  return OK;
}

typedef struct {
  Status (*work)(Arena *scratch, void *context);
  void *context;
  Arena *scratch;
} ScratchWork;

static Status do_scratch_work(void *context) {
  const ScratchWork *job = context;
  return job->work(job->scratch, job->context);
}

Status with_scratch(Status (*work)(Arena *scratch, void *context), void *context) {
  ScratchWork job = {work, context};
  TRY(arena_create(&job.scratch));
  Status status = guarded(do_scratch_work, &job);
  arena_free(job.scratch);
  return status;
}

Arena *arena_child(Arena *parent) {
  Arena *child = memory_allocate(sizeof *child);
  if (!child) unwind_out_of_memory(sizeof *child);
  *child =
      (Arena){.budget = parent->budget, .sibling = parent->children, .link = &parent->children};
  if (child->sibling) child->sibling->link = &child->sibling;
  parent->children = child;
  return child;
}

Arena *arena_child_within(Arena *parent, int64_t bytes) {
  Chunk *chunk = arena_buffer(parent, CACHE_LINE + bytes, 1);
  Arena *child = arena_child(parent);
  *chunk = (Chunk){.size = CACHE_LINE + bytes, .top = CACHE_LINE, .is_borrowed = true};
  ASAN_POISON_MEMORY_REGION((char *)chunk + CACHE_LINE, bytes);
  child->chunks = chunk;
  return child;
}

Arena *arena_limited(Arena *parent, int64_t bytes) {
  Budget *budget = NEW(parent, Budget);
  *budget = (Budget){.limit = bytes, .parent = parent->budget};
  Arena *child = arena_child(parent);
  child->budget = budget;
  return child;
}

Budget *arena_budget(const Arena *arena) { return arena->budget; }
void arena_set_budget(Arena *arena, Budget *budget) { arena->budget = budget; }

static void run_cleanups(Arena *arena) {
  while (arena->children)
    arena_free(arena->children);
  for (; arena->cleanups; arena->cleanups = arena->cleanups->next)
    arena->cleanups->function(arena->cleanups->resource);
}

void arena_release(Arena *arena) {
  run_cleanups(arena);
  for (Chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
    next = chunk->next;
    ASAN_UNPOISON_MEMORY_REGION(chunk, chunk->size);
    if (!chunk->is_borrowed) block_free(arena->budget, chunk, chunk->size);
  }
  arena->chunks = NULL;
  arena->used = arena->held = arena->size_hint = 0;
}

void arena_free(Arena *arena) {
  if (!arena) return;
  arena_release(arena);
  if (arena->link) *arena->link = arena->sibling;
  if (arena->sibling) arena->sibling->link = arena->link;
  memory_free(arena);
}

void arena_reset(Arena *arena) {
  run_cleanups(arena);
  Chunk *chunk = arena->chunks;
  if (!chunk) return;
  if (chunk->next) {
    const size_t needed = arena->used;
    arena_release(arena);
    arena->size_hint = needed + needed / 8;
    return;
  }
  ASAN_POISON_MEMORY_REGION((char *)chunk + CACHE_LINE, chunk->top - CACHE_LINE);
  chunk->top = CACHE_LINE;
  arena->used = 0;
}

size_t arena_used(const Arena *arena) { return arena->used; }
size_t arena_held(const Arena *arena) { return arena->held; }

bool arena_contains(const Arena *arena, const void *address) {
  for (const Chunk *chunk = arena->chunks; chunk; chunk = chunk->next)
    if ((uintptr_t)address - (uintptr_t)chunk <= chunk->top) return true;
  return false;
}

static Chunk *add_chunk(Arena *arena, size_t bytes) {
  const int64_t usual = clamp_i64(arena->held, FIRST_CHUNK, LARGEST_SHARED_CHUNK);
  // Room to spare must not use up a limit.
  const int64_t most = max_i64(budget_room(arena->budget) / 8, FIRST_CHUNK);
  const size_t size = max_i64(bytes + CACHE_LINE, min_i64(max_i64(usual, arena->size_hint), most));
  arena->size_hint = 0;
  Chunk *chunk = block_allocate(arena->budget, size);
  if (!chunk) return NULL;
  ASAN_POISON_MEMORY_REGION((char *)chunk + CACHE_LINE, size - CACHE_LINE);

  // Whichever has more room left goes on being filled.
  Chunk *current = arena->chunks;
  const bool is_fuller = current && size - CACHE_LINE - bytes < current->size - current->top;
  Chunk **link = is_fuller ? &current->next : &arena->chunks;
  *chunk = (Chunk){*link, size, CACHE_LINE};
  *link = chunk;
  arena->held += size;
  return chunk;
}

static atomic_long until_failure = -1;

long arena_fail_after(long count) { return atomic_exchange(&until_failure, count); }

static void *take(Arena *arena, size_t bytes, size_t alignment) {
  if (countdown_ends(&until_failure)) return NULL;
  const size_t padded = bytes + RED_ZONE;
  Chunk *chunk = arena->chunks;
  size_t start = chunk ? (chunk->top + alignment - 1) & ~(alignment - 1) : 0;
  if (!chunk || start + padded > chunk->size) {
    chunk = add_chunk(arena, padded);
    if (!chunk) return NULL;
    start = CACHE_LINE;
  }
  arena->used += padded + alignment;
  chunk->top = start + padded;
  ASAN_UNPOISON_MEMORY_REGION((char *)chunk + start, bytes);
  return (char *)chunk + start;
}

static void *allocate(Arena *arena, int64_t count, size_t size, size_t alignment) {
  const int64_t bytes = saturating_mul(count, (int64_t)size);
  void *memory = bytes >= 0 && bytes < INT64_MAX / 2 ? take(arena, bytes, alignment) : NULL;
  if (!memory) unwind_out_of_memory(bytes);
  return memory;
}

void arena_defer(Arena *arena, void (*cleanup)(void *resource), void *resource) {
  Cleanup *entry = take(arena, sizeof *entry, _Alignof(Cleanup));
  if (!entry) {
    cleanup(resource);
    unwind_out_of_memory(sizeof *entry);
  }
  *entry = (Cleanup){arena->cleanups, cleanup, resource};
  arena->cleanups = entry;
}

void *arena_zeroed(Arena *arena, int64_t count, size_t size) {
  return memset(allocate(arena, count, size, _Alignof(max_align_t)), 0, count * size);
}

void *arena_buffer(Arena *arena, int64_t count, size_t size) {
  return allocate(arena, count, size, CACHE_LINE);
}

void *arena_copy(Arena *arena, const void *bytes, size_t size) {
  char *copy = allocate(arena, saturating_add((int64_t)size, 1), 1, _Alignof(max_align_t));
  if (size) memcpy(copy, bytes, size);
  copy[size] = 0;
  return copy;
}

char *arena_string(Arena *arena, const char *string) {
  return arena_copy(arena, string, strlen(string));
}

char *arena_format(Arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *text = allocate(arena, (int64_t)length + 1, 1, 1);
  va_start(arguments, format);
  vsnprintf(text, (size_t)length + 1, format, arguments);
  va_end(arguments);
  return text;
}

void *arena_grow(Arena *arena, const void *items, int *capacity, size_t size) {
  if (*capacity > INT_MAX / 2) unwind_out_of_memory(2 * size * *capacity);
  const int larger = *capacity ? 2 * *capacity : 4;
  void *grown = arena_zeroed(arena, larger, size);
  if (*capacity) memcpy(grown, items, *capacity * size);
  *capacity = larger;
  return grown;
}
