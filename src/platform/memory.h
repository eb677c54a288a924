// The only place that asks the system for memory. Most code allocates from an arena instead.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

// As malloc and free.
void *memory_allocate(size_t bytes);
void memory_free(void *memory);

// The caller's own source of memory, which is aligned as malloc's is. Absent when zeroed.
typedef struct {
  void *(*allocate)(void *user, size_t bytes);
  void (*release)(void *user, void *memory);
  void *user;
} Allocator;

// A limit on the sum of some blocks, which any threads may allocate. NULL stands for no limit.
typedef struct Budget {
  _Atomic int64_t used;
  int64_t limit;
  struct Budget *parent; // Pays for the same blocks
  _Atomic int64_t peak;  // The most that was used after a block was allocated
  Allocator allocator;   // Gives this budget's own blocks, in place of the system
} Budget;

// Unchecked, for memory that was allocated elsewhere. Negative bytes give room back.
void budget_charge(Budget *budget, int64_t bytes);
int64_t budget_room(const Budget *budget);
// The same as a test, whose refusal is noted for budget_last_exceeded.
bool budget_has_room(const Budget *budget, int64_t bytes);
// The limit that this thread's last refusal was due to, if any, and otherwise 0. Forgets it.
int64_t budget_last_exceeded(void);

// Memory aligned to a cache line, or NULL. A large block goes back to the system when it is freed,
// and on Linux sits on huge pages. `budget` and `bytes` must be the same in both calls.
void *block_allocate(Budget *budget, size_t bytes);
void block_free(Budget *budget, void *block, size_t bytes);

// For tests: the allocation that follows the next `count` fails, once. Returns how many were still
// to go, which is negative if the previous order has been carried out. Pass -1 to cancel.
long memory_fail_after(long count);

static inline bool countdown_ends(atomic_long *left) {
  return atomic_load_explicit(left, memory_order_relaxed) >= 0 && atomic_fetch_sub(left, 1) == 0;
}
