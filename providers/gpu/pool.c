#include "gpu/pool.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

// So rounding adds at most an eighth.
enum { SMALLEST_STEP = 512, MOST_STEPS = 16 };

typedef struct Block {
  void *buffer;
  size_t bytes;
  bool is_pinned, is_counted, may_be_kept;
  struct Block *next;
} Block;

static int compare_buffers(const void *a, const void *b) {
  const uintptr_t first = (uintptr_t)((const Block *)a)->buffer,
                  second = (uintptr_t)((const Block *)b)->buffer;
  return (first > second) - (first < second);
}

static size_t rounded_size(size_t bytes) {
  size_t step = SMALLEST_STEP;
  while (bytes / step >= MOST_STEPS)
    step *= 2;
  return bytes > SIZE_MAX - step ? bytes : (bytes + step - 1) / step * step;
}

static void free_block(Pool *pool, Block *block) {
  gimbal_failure ignored;
  if (driver_enter(pool->driver, &ignored)) {
    driver_release(pool->driver, block->buffer, block->is_pinned);
    driver_leave(pool->driver);
  }
  if (block->is_counted) pool->counted -= block->bytes;
  free(block);
}

// Keeps the idle blocks that were used last, up to so many bytes.
static void trim(Pool *pool, size_t most) {
  if (pool->spare <= most) return;
  pool->spare = 0;
  for (Block **link = &pool->idle, *block; (block = *link);) {
    if (block->bytes <= most - pool->spare) {
      pool->spare += block->bytes;
      link = &block->next;
    } else {
      *link = block->next;
      free_block(pool, block);
    }
  }
}

static Block *take_idle(Pool *pool, const Block *wanted) {
  for (Block **link = &pool->idle, *block; (block = *link); link = &block->next) {
    if (block->bytes != wanted->bytes || block->is_pinned != wanted->is_pinned) continue;
    *link = block->next;
    pool->spare -= block->bytes;
    return block;
  }
  return NULL;
}

static Block *allocate_block(Pool *pool, Block wanted, gimbal_failure *failure) {
  Block *block = malloc(sizeof *block);
  bool done = false;
  if (!block) {
    report_no_memory(failure);
  } else if (wanted.is_counted && wanted.bytes > pool->limit - pool->counted) {
    report(failure, GIMBAL_OUT_OF_MEMORY,
           "gpu_mem_limit is %" PRIu64 " bytes, of which %" PRIu64
           " are in use: no room for %zu more",
           pool->limit, pool->counted, wanted.bytes);
  } else if (driver_enter(pool->driver, failure)) {
    done = driver_allocate(pool->driver, wanted.bytes, wanted.is_pinned, &wanted.buffer, failure);
    driver_leave(pool->driver);
  }
  if (!done) {
    free(block);
    return NULL;
  }
  *block = wanted;
  if (block->is_counted) pool->counted += block->bytes;
  return block;
}

static Block *find_block(Pool *pool, Purpose purpose, size_t bytes, gimbal_failure *failure) {
  const bool is_pinned = purpose == FOR_PINNED_VALUES || purpose == FOR_PINNED_STAGING;
  Block wanted = {.bytes = pool->is_fast && purpose != FOR_WEIGHTS ? rounded_size(bytes) : bytes,
                  .is_pinned = is_pinned,
                  .is_counted = purpose <= FOR_WORKSPACE || (pool->is_fast && !is_pinned),
                  .may_be_kept =
                      pool->is_fast && (purpose == FOR_VALUES || purpose == FOR_PINNED_VALUES)};
  Block *block = wanted.may_be_kept ? take_idle(pool, &wanted) : NULL;
  if (!block) block = allocate_block(pool, wanted, failure);
  if (block || !pool->is_fast || failure->code != GIMBAL_OUT_OF_MEMORY) return block;
  trim(pool, 0);
  wanted.bytes = bytes;
  return allocate_block(pool, wanted, failure);
}

bool pool_take(Pool *pool, Purpose purpose, size_t *bytes, void **buffer, gimbal_failure *failure) {
  pthread_mutex_lock(&pool->mutex);
  Block *block = find_block(pool, purpose, *bytes, failure);
  if (block && !tsearch(block, &pool->taken, compare_buffers)) {
    free_block(pool, block);
    block = NULL;
    report_no_memory(failure);
  }
  if (block && block->may_be_kept) pool->busy += block->bytes;
  if (pool->busy > pool->peak) pool->peak = pool->busy;
  *buffer = block ? block->buffer : NULL;
  if (block) *bytes = block->bytes;
  pthread_mutex_unlock(&pool->mutex);
  return *buffer;
}

void pool_give(Pool *pool, void *buffer) {
  if (!buffer) return;
  pthread_mutex_lock(&pool->mutex);
  Block *block = *(Block **)tfind(&(Block){buffer}, &pool->taken, compare_buffers);
  tdelete(block, &pool->taken, compare_buffers);
  if (block->may_be_kept) {
    block->next = pool->idle;
    pool->idle = block;
    pool->busy -= block->bytes;
    pool->spare += block->bytes;
    trim(pool, pool->users ? 2 * pool->peak : 0);
  } else {
    free_block(pool, block);
  }
  pthread_mutex_unlock(&pool->mutex);
}

int pool_add_users(Pool *pool, int change) {
  pthread_mutex_lock(&pool->mutex);
  const int users = pool->users += change;
  if (!users) trim(pool, 0);
  pthread_mutex_unlock(&pool->mutex);
  return users;
}
