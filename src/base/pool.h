// The thread pool. It serves any number of callers at once, and starts new workers after a fork.
#pragma once

#include "base/arena.h"
#include "platform/thread.h"

typedef struct Pool Pool;

typedef struct {
  int threads; // With the caller
  bool spin;   // Idle workers wait busily for a millisecond before they sleep
  ThreadFactory factory;
  const ProcessorSet *affinities; // One for each thread but the caller, or NULL
} PoolOptions;

// `worker` is below pool_size, and no two tasks of one pool_run hold the same at the same time, so
// it can index scratch memory.
typedef void (*Task)(void *context, int64_t index, int worker);
typedef void (*RangeTask)(void *context, int64_t begin, int64_t end, int worker);

// For one thread the pool is NULL, which every function here accepts.
Status pool_start(const PoolOptions *options, Pool **created);
// The same for a pool of the system's threads that may run anywhere.
Status pool_create(int threads, bool spin, Pool **created);
void pool_free(Pool *pool);
// The same workers, of which a call uses only so many that it has `threads` at most. The result
// lives in the arena, and is not freed.
Pool *pool_narrowed(Arena *arena, Pool *pool, int threads);
int pool_size(const Pool *pool);

// Runs tasks 0 to count - 1 and returns when all are done; a call costs a fraction of a
// microsecond. Worker w starts on the w-th share of the indices and then helps the others, so
// repeated calls find their data in the same core's cache. Tasks must not wait for each other.
// All run in the caller's floating-point mode.
void pool_run(Pool *pool, int64_t count, Task task, void *context);

// Cuts 0 to count into a few ranges per worker, none shorter than `grain`: the number of items
// that take about five microseconds.
void pool_run_ranges(Pool *pool, int64_t count, int64_t grain, RangeTask task, void *context);

// Sends the workers that are waiting busily to sleep.
void pool_rest(Pool *pool);
