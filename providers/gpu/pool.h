// A session's memory on its device, within gpu_mem_limit. Any threads may call it at once.
//
// Allocating is slow, and freeing waits for the whole device. So on the fast path a value's block
// is kept for the next of its size, until its room is needed.
#pragma once

#include "gpu/device.h"

typedef enum {
  FOR_WEIGHTS,
  FOR_WORKSPACE,
  FOR_STAGING, // Like values, it counts against the limit only on the fast path
  FOR_VALUES,
  FOR_PINNED_VALUES, // In the host's memory, which has no limit
  FOR_PINNED_STAGING,
} Purpose;

typedef struct {
  Driver *driver;
  bool is_fast;
  uint64_t limit;
  pthread_mutex_t mutex;
  int users;                // Nothing is kept without one
  uint64_t counted;         // Bytes in use or idle that count against the limit
  size_t busy, peak, spare; // Bytes of the blocks that may be kept: in use, at most, and idle
  void *taken;              // A search tree of the blocks in use
  struct Block *idle;       // By last use
} Pool;

// `*bytes` may be raised to a size that later, slightly larger requests will share.
bool pool_take(Pool *pool, Purpose purpose, size_t *bytes, void **buffer, gimbal_failure *failure);
// No queued work may still use the buffer. NULL is ignored.
void pool_give(Pool *pool, void *buffer);
// Returns the new number. At 0, all idle blocks are freed.
int pool_add_users(Pool *pool, int change);
