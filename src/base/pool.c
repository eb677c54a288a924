#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "base/integers.h"
#include "platform/memory.h"
#include "platform/system.h"

enum { JOB_SLOTS = 8, SPIN_NANOSECONDS = 1000000, SPINS_PER_CHECK = 256, RANGES_PER_WORKER = 4 };

typedef struct {
  _Alignas(CACHE_LINE) atomic_llong next;
  int64_t end;
} Share;

// A caller owns a job while `taken`. Workers may enter while its bit is set in `open_jobs`, and the
// caller does not return before `visitors` is zero again.
typedef struct {
  _Alignas(CACHE_LINE) atomic_int visitors;
  atomic_bool taken;
  Task task;
  void *context;
  Share *shares;
} Job;

typedef struct {
  Pool *pool;
  int index;
  pthread_t thread;
} Worker;

struct Pool {
  _Alignas(CACHE_LINE) atomic_uint open_jobs;
  atomic_bool stopping;
  _Alignas(CACHE_LINE) atomic_int sleepers;
  atomic_uint generation; // The value of `forks` in the process that has the workers
  int size, started;
  bool spin;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  Worker *workers;
  Job jobs[JOB_SLOTS];
};

static atomic_uint forks;
static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;
static void count_fork(void) { forks++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

static inline void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void work_on(Pool *pool, int slot, int worker) {
  Job *job = &pool->jobs[slot];
  for (int turn = 0; turn < pool->size; turn++) {
    Share *share = &job->shares[(worker + turn) % pool->size];
    while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
      const int64_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
      if (index < share->end) job->task(job->context, index, worker);
    }
  }
  if (pool->open_jobs & 1U << slot) pool->open_jobs &= ~(1U << slot);
}

static bool has_news(const Pool *pool) { return pool->open_jobs || pool->stopping; }

static void wait_for_news(Pool *pool) {
  for (int64_t deadline = 0; pool->spin;) {
    for (int spins = 0; spins < SPINS_PER_CHECK; spins++) {
      if (has_news(pool)) return;
      relax();
    }
    const int64_t now = system_nanoseconds();
    if (!deadline) deadline = now + SPIN_NANOSECONDS;
    if (now > deadline) break;
  }
  pthread_mutex_lock(&pool->mutex);
  pool->sleepers++;
  // One wait only: a worker that wakes too late for a job should be spinning when the next comes.
  if (!has_news(pool)) pthread_cond_wait(&pool->wake, &pool->mutex);
  pool->sleepers--;
  pthread_mutex_unlock(&pool->mutex);
}

static void *worker_main(void *argument) {
  const Worker *worker = argument;
  Pool *pool = worker->pool;
  while (!pool->stopping) {
    wait_for_news(pool);
    for (int turn = 0; turn < JOB_SLOTS; turn++) {
      const int slot = (worker->index + turn) % JOB_SLOTS;
      if (!(pool->open_jobs & 1U << slot)) continue;
      pool->jobs[slot].visitors++;
      if (pool->open_jobs & 1U << slot) work_on(pool, slot, worker->index);
      pool->jobs[slot].visitors--;
    }
  }
  return NULL;
}

static void wake_workers(Pool *pool) {
  pthread_mutex_lock(&pool->mutex);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->mutex);
}

// Returns an errno value. Signals stay with the host's threads.
static int start_workers(Pool *pool) {
  pthread_mutex_init(&pool->mutex, NULL);
  pthread_cond_init(&pool->wake, NULL);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 8 << 20); // musl's 128 kB is too little for nested bodies
  int error = 0;
  for (pool->started = 0; pool->started < pool->size - 1; pool->started++) {
    Worker *worker = &pool->workers[pool->started];
    *worker = (Worker){pool, pool->started + 1};
    error = pthread_create(&worker->thread, &attributes, worker_main, worker);
    if (error) break;
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error;
}

// If threads cannot be had in the child, callers still finish every share themselves.
static void revive_after_fork(Pool *pool) {
  if (atomic_exchange(&pool->generation, forks) == forks) return;
  pool->open_jobs = 0;
  pool->sleepers = 0;
  start_workers(pool);
}

static size_t pool_bytes(int threads) {
  return sizeof(Pool) + threads * (JOB_SLOTS * sizeof(Share) + sizeof(Worker));
}

Status pool_create(int threads, bool spin, Pool **created) {
  *created = NULL;
  if (threads <= 1) return OK;
  pthread_once(&fork_handler_once, watch_forks);
  Pool *pool = block_allocate(NULL, pool_bytes(threads));
  if (!pool) return fail_out_of_memory(pool_bytes(threads));
  memset(pool, 0, pool_bytes(threads));
  pool->size = threads;
  pool->spin = spin;
  pool->generation = forks;
  Share *shares = (Share *)(pool + 1);
  for (int slot = 0; slot < JOB_SLOTS; slot++, shares += threads)
    pool->jobs[slot].shares = shares;
  pool->workers = (Worker *)shares;

  const int error = start_workers(pool);
  if (error) {
    pool_free(pool);
    return fail(FAILED, "cannot start %d threads: %s", threads, strerror(error));
  }
  *created = pool;
  return OK;
}

void pool_free(Pool *pool) {
  if (!pool) return;
  if (pool->generation == forks) {
    pool->stopping = true;
    wake_workers(pool);
    for (int i = 0; i < pool->started; i++)
      pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
  }
  block_free(NULL, pool, pool_bytes(pool->size));
}

int pool_size(const Pool *pool) { return pool ? pool->size : 1; }

static int take_slot(Pool *pool) {
  if (pool->generation != forks) revive_after_fork(pool);
  for (int slot = 0; slot < JOB_SLOTS; slot++)
    if (!atomic_exchange(&pool->jobs[slot].taken, true)) return slot;
  return -1;
}

void pool_run(Pool *pool, int64_t count, Task task, void *context) {
  const int slot = pool && count > 1 ? take_slot(pool) : -1;
  if (slot < 0) {
    for (int64_t index = 0; index < count; index++)
      task(context, index, 0);
    return;
  }
  Job *job = &pool->jobs[slot];
  job->task = task;
  job->context = context;
  for (int worker = 0; worker < pool->size; worker++) {
    Share *share = &job->shares[worker];
    atomic_store_explicit(&share->next, ceil_div(count * worker, pool->size), memory_order_relaxed);
    share->end = ceil_div(count * (worker + 1), pool->size);
  }
  pool->open_jobs |= 1U << slot;
  if (pool->sleepers) wake_workers(pool);

  work_on(pool, slot, 0);
  for (unsigned spins = 1; job->visitors; spins++) {
    if (spins % (8 * SPINS_PER_CHECK))
      relax();
    else
      sched_yield();
  }
  atomic_store_explicit(&job->taken, false, memory_order_release);
}

typedef struct {
  RangeTask task;
  void *context;
  int64_t length, longer; // The first `longer` ranges have one item more
} Ranges;

static void run_range(void *context, int64_t index, int worker) {
  const Ranges *ranges = context;
  const int64_t begin = index * ranges->length + min_i64(index, ranges->longer);
  ranges->task(ranges->context, begin, begin + ranges->length + (index < ranges->longer), worker);
}

void pool_run_ranges(Pool *pool, int64_t count, int64_t grain, RangeTask task, void *context) {
  if (count <= 0) return;
  int64_t pieces = pool ? min_i64(count / max_i64(grain, 1), RANGES_PER_WORKER * pool->size) : 1;
  if (pieces <= 1) {
    task(context, 0, count, 0);
    return;
  }
  if (pieces > pool->size) pieces -= pieces % pool->size;
  Ranges ranges = {task, context, count / pieces, count % pieces};
  pool_run(pool, pieces, run_range, &ranges);
}
