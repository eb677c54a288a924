#include "platform/memory.h"

#include <stdlib.h>

#include "base/integers.h"
#include "platform/host.h"
#include "platform/native.h"

// No machine has this much, and sums of sizes below it cannot overflow.
#define LARGEST_REQUEST ((size_t)1 << 46)

static atomic_long until_failure = -1;

long memory_fail_after(long count) { return atomic_exchange(&until_failure, count); }

static bool must_refuse(size_t bytes) {
  return bytes > LARGEST_REQUEST || countdown_ends(&until_failure);
}

void *memory_allocate(size_t bytes) { return must_refuse(bytes) ? NULL : malloc(bytes); }
void memory_free(void *memory) { free(memory); }

static _Thread_local int64_t exceeded_limit;

int64_t budget_room(const Budget *budget) {
  return budget ? min_i64(budget->limit - budget->used, budget_room(budget->parent)) : INT64_MAX;
}

bool budget_has_room(const Budget *budget, int64_t bytes) {
  for (; budget; budget = budget->parent) {
    if (bytes <= budget->limit - budget->used) continue;
    exceeded_limit = budget->limit;
    return false;
  }
  return true;
}

int64_t budget_last_exceeded(void) {
  const int64_t limit = exceeded_limit;
  exceeded_limit = 0;
  return limit;
}

void budget_charge(Budget *budget, int64_t bytes) {
  for (; budget; budget = budget->parent)
    budget->used += bytes;
}

static size_t mapped_size(size_t bytes) { return round_up(bytes, 1 << 16); }

static void *ask_system(size_t bytes) {
  if (bytes >= HUGE_PAGE) return pages_allocate(mapped_size(bytes));
  return host_allocate_aligned(CACHE_LINE, round_up(bytes + !bytes, CACHE_LINE));
}

// The allocator's own address is kept just before the block.
static void *ask_caller(const Allocator *allocator, size_t bytes) {
  char *memory = allocator->allocate(allocator->user, sizeof memory + CACHE_LINE + bytes);
  if (!memory) return NULL;
  char *block = memory + sizeof memory + -(uintptr_t)(memory + sizeof memory) % CACHE_LINE;
  ((void **)block)[-1] = memory;
  return block;
}

static bool has_allocator(const Budget *budget) { return budget && budget->allocator.allocate; }

static void note_peak(Budget *budget) {
  for (; budget; budget = budget->parent) {
    const int64_t used = min_i64(budget->used, budget->limit);
    int64_t peak = budget->peak;
    while (peak < used && !atomic_compare_exchange_weak(&budget->peak, &peak, used)) {
    }
  }
}

// Charged before it is checked, so that two threads cannot both take the last room.
void *block_allocate(Budget *budget, size_t bytes) {
  if (must_refuse(bytes)) return NULL;
  budget_charge(budget, (int64_t)bytes);
  void *block = NULL;
  if (budget_has_room(budget, 0))
    block = has_allocator(budget) ? ask_caller(&budget->allocator, bytes) : ask_system(bytes);
  if (block)
    note_peak(budget);
  else
    budget_charge(budget, -(int64_t)bytes);
  return block;
}

void block_free(Budget *budget, void *block, size_t bytes) {
  if (!block) return;
  budget_charge(budget, -(int64_t)bytes);
  if (has_allocator(budget))
    budget->allocator.release(budget->allocator.user, ((void **)block)[-1]);
  else if (bytes < HUGE_PAGE)
    host_free_aligned(block);
  else
    pages_free(block, mapped_size(bytes));
}
