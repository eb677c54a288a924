// Memory that is freed all at once.
//
// An arena allocation never returns NULL. When memory runs out it unwinds to the innermost
// `guarded` call of its thread, which returns OUT_OF_MEMORY. Therefore, while it allocates from an
// arena, code holds no lock, and everything that it owns belongs to an arena: temporary memory
// comes from a child arena, and other resources are registered with arena_defer. An arena serves
// one thread at a time. So a task of the thread pool either allocates nothing, as in kernels, or
// has a guard and an arena of its own.
#pragma once

#include "base/status.h"
#include "platform/memory.h"

typedef struct Arena Arena;

// Runs `work`. Every entry point of the library that allocates from an arena goes through here.
Status guarded(Status (*work)(void *context), void *context);
// The same, with an arena that is freed afterwards.
Status with_scratch(Status (*work)(Arena *scratch, void *context), void *context);
// Unwinds as a failed allocation does.
_Noreturn void unwind_out_of_memory(size_t bytes);

// A root arena, which needs no guard. Its owner frees it, whether or not a guard was unwound.
Status arena_create(Arena **arena);
// An arena that goes with its parent, unless it is freed sooner.
Arena *arena_child(Arena *parent);
// A child that starts on so many bytes of its parent's memory, and so need not ask the system.
Arena *arena_child_within(Arena *parent, int64_t bytes);
// A child that, with all its own children, runs out of memory rather than hold more than `bytes`.
Arena *arena_limited(Arena *parent, int64_t bytes);
// What the arena's memory counts against, or NULL. A new root arena may be given another's.
Budget *arena_budget(const Arena *arena);
void arena_set_budget(Arena *arena, Budget *budget);
// Accepts NULL.
void arena_free(Arena *arena);
// Forgets everything allocated, children too, but keeps the memory for reuse.
void arena_reset(Arena *arena);
// Resets the arena and returns its memory to the system.
void arena_release(Arena *arena);
// Calls `cleanup` when the arena is reset or freed, or at once if this call itself has to unwind.
void arena_defer(Arena *arena, void (*cleanup)(void *resource), void *resource);
// Bytes handed out since the last reset, and bytes held. Children do not count.
size_t arena_used(const Arena *arena);
size_t arena_held(const Arena *arena);
// True if the address is in, or at the end of, something that has been handed out.
bool arena_contains(const Arena *arena, const void *address);

// For tests: as memory_fail_after, for allocations from arenas. Any of them may need a new chunk.
long arena_fail_after(long count);

#define ALLOCATOR __attribute__((returns_nonnull, malloc))

// Zeroed and aligned for any scalar. A negative or overflowing count is out of memory.
void *arena_zeroed(Arena *arena, int64_t count, size_t size) ALLOCATOR;
#define NEW(arena, Type) ((Type *)arena_zeroed(arena, 1, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_zeroed(arena, count, sizeof(Type)))

// Uninitialized and aligned to a cache line, for tensors, packed weights and scratch.
void *arena_buffer(Arena *arena, int64_t count, size_t size) ALLOCATOR;
#define NEW_BUFFER(arena, Type, count) ((Type *)arena_buffer(arena, count, sizeof(Type)))

// Copies, each followed by a zero byte.
void *arena_copy(Arena *arena, const void *bytes, size_t size) ALLOCATOR;
char *arena_string(Arena *arena, const char *string) ALLOCATOR;
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2) ALLOCATOR;

// A growing array, empty when zeroed: `LIST(Node *) nodes = {0}; PUSH(arena, nodes, node);`.
#define LIST(Type)                                                                                 \
  struct {                                                                                         \
    Type *items; /* NOLINT(bugprone-macro-parentheses) */                                          \
    int count, capacity;                                                                           \
  }
#define PUSH(arena, list, ...)                                                                     \
  do {                                                                                             \
    if ((list).count == (list).capacity)                                                           \
      (list).items = arena_grow(arena, (list).items, &(list).capacity, sizeof *(list).items);      \
    (list).items[(list).count] = __VA_ARGS__;                                                      \
    (list).count++;                                                                                \
  } while (0)
void *arena_grow(Arena *arena, const void *items, int *capacity, size_t size) ALLOCATOR;
