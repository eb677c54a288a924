#include "session/threads.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/integers.h"
#include "platform/system.h"

// With two, a callback can wait for a run that it has queued.
enum { FEWEST_RUNNERS = 2 };

typedef LIST(ProcessorSet) Affinities;

static int default_count(void) {
  const char *setting = getenv("OMP_NUM_THREADS");
  const long asked = setting ? strtol(setting, NULL, 10) : 0;
  return asked > 0 ? (int)min_i64(asked, MOST_THREADS) : system_usable_cpus();
}

// 0 if there is no number.
static long read_processor(const char **cursor) {
  return isdigit((unsigned char)**cursor) ? strtol(*cursor, (char **)cursor, 10) : 0;
}

// Reads "3" or "3-5".
static bool read_range(const char **cursor, ProcessorSet *set) {
  const long first = read_processor(cursor);
  long last = first;
  if (**cursor == '-') {
    ++*cursor;
    last = read_processor(cursor);
  }
  if (first < 1 || last < first || last > MOST_PROCESSORS) return false;
  for (long bit = first - 1; bit < last; bit++)
    set->words[bit / 64] |= (uint64_t)1 << bit % 64;
  return true;
}

static Status read_affinities(Arena *arena, const char *text, Affinities *sets) {
  const char *cursor = text;
  for (char separator = ';'; separator == ';' || separator == ',';) {
    if (separator == ';') PUSH(arena, *sets, (ProcessorSet){0});
    if (sets->count >= MOST_THREADS || !read_range(&cursor, &sets->items[sets->count - 1])) break;
    separator = *cursor++;
    if (!separator) return OK;
  }
  return fail(INVALID_ARGUMENT,
              "the thread affinities are \"%s\", but must list processors, counted from 1, as in "
              "\"1,2;3-4\"",
              text);
}

typedef struct {
  const ThreadOptions *options;
  Threads *threads;
} Starting;

static Status start(Arena *scratch, void *context) {
  const ThreadOptions *options = ((Starting *)context)->options;
  Threads *threads = ((Starting *)context)->threads;
  PoolOptions pool = {options->count, options->spin, options->factory};
  if (options->affinities) {
    Affinities sets = {0};
    TRY(read_affinities(scratch, options->affinities, &sets));
    if (pool.threads && pool.threads != sets.count + 1)
      return fail(INVALID_ARGUMENT,
                  "there are %d thread affinities, but %d threads need %d: none for the caller",
                  sets.count, pool.threads, pool.threads - 1);
    pool.threads = sets.count + 1;
    pool.affinities = sets.items;
  }
  if (!pool.threads) pool.threads = default_count();
  TRY(pool_start(&pool, &threads->pool));
  return queue_create((int)max_i64(pool.threads, FEWEST_RUNNERS), &pool.factory, &threads->queue);
}

Status threads_start(const ThreadOptions *options, Threads **started) {
  *started = NULL;
  if (!options->factory.start != !options->factory.join)
    return fail(INVALID_ARGUMENT, "the functions that start and join threads must be set together");
  Threads *threads = memory_allocate(sizeof *threads);
  if (!threads) return fail_out_of_memory(sizeof *threads);
  *threads = (Threads){.references = 1};
  Status status = with_scratch(start, &(Starting){options, threads});
  if (status)
    threads_release(threads);
  else
    *started = threads;
  return status;
}

Threads *threads_retain(const Threads *threads) {
  Threads *shared = (Threads *)threads;
  shared->references++;
  return shared;
}

void threads_release(Threads *threads) {
  if (!threads || --threads->references) return;
  queue_free(threads->queue);
  pool_free(threads->pool);
  memory_free(threads);
}
