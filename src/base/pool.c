#include "base/pool.h"

#include <string.h>

#include "base/integers.h"
#include "platform/memory.h"
#include "platform/system.h"

enum { JOB_SLOTS = 32, SPIN_NANOSECONDS = 1000000, SPINS_PER_CHECK = 256, RANGES_PER_WORKER = 4 };

typedef struct {
  _Alignas(CACHE_LINE) atomic_llong next;
  int64_t end;
} Share;

// A caller owns a job while `taken`. Workers may enter while its bit is set in `open_jobs`, and the
// caller does not return before `visitors` is zero again.
typedef struct {
  _Alignas(CACHE_LINE) atomic_int visitors;
  atomic_bool taken;
  int width;        // The threads that may work on it
  atomic_int seats; // The workers that have entered, if that is not all of them
  FloatMode float_mode;
  Task task;
  void *context;
  Share *shares;
} Job;

typedef struct Crew Crew;

struct Pool {
  Crew *crew;
  int size;
};

typedef struct {
  Crew *crew;
  int index;
  Thread thread;
  ProcessorSet affinity;
} Worker;

// The threads behind one or more pools.
struct Crew {
  _Alignas(CACHE_LINE) atomic_uint open_jobs;
  atomic_bool stopping;
  atomic_uint rests; // Calls of pool_rest
  _Alignas(CACHE_LINE) atomic_int sleepers;
  ForkWatch forks;
  Pool whole;
  Worker *workers;
  int started;
  bool spin, has_affinities;
  atomic_int pinned, unpinnable; // Workers that have tried, and the index of one that failed
  ThreadFactory factory;
  Lock lock;
  Condition wake;
  Job jobs[JOB_SLOTS];
};

static void close_job(Crew *crew, int slot) {
  if (crew->open_jobs & 1U << slot) crew->open_jobs &= ~(1U << slot);
}

static void work_on(Crew *crew, int slot, int worker) {
  Job *job = &crew->jobs[slot];
  const int width = job->width;
  for (int turn = 0; turn < width; turn++) {
    Share *share = &job->shares[(worker + turn) % width];
    while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
      const int64_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
      if (index < share->end) job->task(job->context, index, worker);
    }
  }
  close_job(crew, slot);
}

// ---- Workers

static bool has_news(const Crew *crew) { return crew->open_jobs || crew->stopping; }

static void wait_for_news(Crew *crew, unsigned rests) {
  for (int64_t deadline = 0; crew->spin && crew->rests == rests;) {
    for (int spins = 0; spins < SPINS_PER_CHECK; spins++) {
      if (has_news(crew)) return;
      thread_relax();
    }
    const int64_t now = system_nanoseconds();
    if (!deadline) deadline = now + SPIN_NANOSECONDS;
    if (now > deadline) break;
  }
  lock_acquire(&crew->lock);
  crew->sleepers++;
  // One wait only: a worker that wakes too late for a job should be spinning when the next comes.
  if (!has_news(crew)) condition_wait(&crew->wake, &crew->lock);
  crew->sleepers--;
  lock_release(&crew->lock);
}

static void help_with(const Worker *worker, int slot) {
  Crew *crew = worker->crew;
  Job *job = &crew->jobs[slot];
  int seat = worker->index;
  if (job->width < crew->whole.size) {
    seat = ++job->seats;
    if (seat >= job->width - 1) close_job(crew, slot);
    if (seat >= job->width) return;
  }
  if (float_mode() != job->float_mode) float_mode_set(job->float_mode);
  work_on(crew, slot, seat);
}

// Workers take the open jobs in different orders, so that each caller gets some help.
static int pick_job(unsigned open, int worker) {
  for (int skipped = open & (open - 1) ? worker % __builtin_popcount(open) : 0; skipped; skipped--)
    open &= open - 1;
  return __builtin_ctz(open);
}

static void worker_main(void *argument) {
  const Worker *worker = argument;
  Crew *crew = worker->crew;
  if (crew->has_affinities && !thread_pin(&worker->affinity)) crew->unpinnable = worker->index;
  crew->pinned++;
  for (unsigned rests = crew->rests; !crew->stopping;) {
    wait_for_news(crew, rests);
    rests = crew->rests;
    const unsigned open = crew->open_jobs;
    if (!open) continue;
    const int slot = pick_job(open, worker->index);
    crew->jobs[slot].visitors++;
    if (crew->open_jobs & 1U << slot) help_with(worker, slot);
    crew->jobs[slot].visitors--;
  }
}

static void wake_workers(Crew *crew) {
  lock_acquire(&crew->lock);
  condition_wake_all(&crew->wake);
  lock_release(&crew->lock);
}

// ---- Starting and stopping

static Status start_workers(Crew *crew) {
  crew->lock = (Lock)LOCK_READY;
  crew->wake = (Condition)CONDITION_READY;
  for (crew->started = 0; crew->started < crew->whole.size - 1; crew->started++) {
    Worker *worker = &crew->workers[crew->started];
    TRY(thread_start(&worker->thread, &crew->factory, worker_main, worker));
  }
  return OK;
}

static Status await_pinning(const Crew *crew) {
  while (crew->has_affinities && crew->pinned < crew->started)
    thread_yield();
  if (!crew->unpinnable) return OK;
  return fail(INVALID_ARGUMENT,
              "thread affinity number %d has no processor that this process may use",
              crew->unpinnable);
}

// If threads cannot be had in the child, callers still finish every share themselves.
static void revive_after_fork(void *object) {
  Crew *crew = object;
  crew->open_jobs = 0;
  crew->sleepers = 0;
  for (int slot = 0; slot < JOB_SLOTS; slot++) {
    crew->jobs[slot].visitors = 0;
    crew->jobs[slot].taken = false;
  }
  status_free(start_workers(crew));
}

static size_t crew_bytes(int threads) {
  return sizeof(Crew) + threads * (JOB_SLOTS * sizeof(Share) + sizeof(Worker));
}

Status pool_start(const PoolOptions *options, Pool **created) {
  const int threads = options->threads;
  *created = NULL;
  if (threads <= 1) return OK;
  Crew *crew = block_allocate(NULL, crew_bytes(threads));
  if (!crew) return fail_out_of_memory(crew_bytes(threads));
  memset(crew, 0, crew_bytes(threads));
  crew->whole = (Pool){crew, threads};
  crew->spin = options->spin;
  crew->has_affinities = options->affinities;
  crew->factory = options->factory;
  fork_watch_start(&crew->forks);
  Share *shares = (Share *)(crew + 1);
  for (int slot = 0; slot < JOB_SLOTS; slot++, shares += threads)
    crew->jobs[slot].shares = shares;
  crew->workers = (Worker *)shares;
  for (int i = 0; i < threads - 1; i++) {
    crew->workers[i] = (Worker){crew, i + 1};
    if (options->affinities) crew->workers[i].affinity = options->affinities[i];
  }

  Status status = status_prefix(start_workers(crew), "in a pool of %d: ", threads);
  if (!status) status = await_pinning(crew);
  if (status)
    pool_free(&crew->whole);
  else
    *created = &crew->whole;
  return status;
}

Status pool_create(int threads, bool spin, Pool **created) {
  return pool_start(&(PoolOptions){threads, spin}, created);
}

void pool_free(Pool *pool) {
  if (!pool) return;
  Crew *crew = pool->crew;
  if (!fork_has_happened(&crew->forks)) {
    crew->stopping = true;
    wake_workers(crew);
    for (int i = 0; i < crew->started; i++)
      thread_join(&crew->workers[i].thread, &crew->factory);
  }
  block_free(NULL, crew, crew_bytes(crew->whole.size));
}

Pool *pool_narrowed(Arena *arena, Pool *pool, int threads) {
  if (threads >= pool_size(pool)) return pool;
  if (threads <= 1) return NULL;
  Pool *narrow = NEW(arena, Pool);
  *narrow = (Pool){pool->crew, threads};
  return narrow;
}

int pool_size(const Pool *pool) { return pool ? pool->size : 1; }

void pool_rest(Pool *pool) {
  if (pool) pool->crew->rests++;
}

// ---- Callers

static int take_slot(Crew *crew) {
  if (fork_has_happened(&crew->forks)) fork_repair(&crew->forks, revive_after_fork, crew);
  for (int slot = 0; slot < JOB_SLOTS; slot++)
    if (!atomic_exchange(&crew->jobs[slot].taken, true)) return slot;
  return -1;
}

static void run_job(const Pool *pool, int slot, int64_t first, int64_t count) {
  Crew *crew = pool->crew;
  Job *job = &crew->jobs[slot];
  const int width = job->width = pool->size;
  job->float_mode = float_mode();
  atomic_store_explicit(&job->seats, 0, memory_order_relaxed);
  for (int worker = 0; worker < width; worker++) {
    Share *share = &job->shares[worker];
    atomic_store_explicit(&share->next, first + ceil_div(count * worker, width),
                          memory_order_relaxed);
    share->end = first + ceil_div(count * (worker + 1), width);
  }
  crew->open_jobs |= 1U << slot;
  if (crew->sleepers) wake_workers(crew);

  work_on(crew, slot, 0);
  for (unsigned spins = 1; job->visitors; spins++) {
    if (spins % (8 * SPINS_PER_CHECK))
      thread_relax();
    else
      thread_yield();
  }
  atomic_store_explicit(&job->taken, false, memory_order_release);
}

// A caller that finds every slot taken goes on alone, and asks again after each task.
void pool_run(Pool *pool, int64_t count, Task task, void *context) {
  for (int64_t index = 0; index < count; index++) {
    const int slot = pool && count - index > 1 ? take_slot(pool->crew) : -1;
    if (slot >= 0) {
      pool->crew->jobs[slot].task = task;
      pool->crew->jobs[slot].context = context;
      run_job(pool, slot, index, count - index);
      return;
    }
    task(context, index, 0);
  }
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
