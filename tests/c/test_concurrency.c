// Several threads run one session, each at its own changing sizes; sessions share threads.
#include <stdlib.h>

#include "session_support.h"
#include "system_support.h"

enum { CALLERS = 4, RUNS = 60 };

typedef struct {
  const gimbal_session *session;
  int index;
  Status status;
} Caller;

static const ThreadFactory systems;

static void call(void *argument) {
  Caller *caller = argument;
  for (int run = 0; run < RUNS && !caller->status; run++)
    caller->status = run_sample(caller->session, (run * 7 + caller->index * 13) % 90);
}

static void call_at_once(gimbal_session *const *sessions, int session_count) {
  Thread threads[CALLERS];
  Caller callers[CALLERS];
  for (int i = 0; i < CALLERS; i++) {
    callers[i] = (Caller){sessions[i % session_count], i};
    assert_ok(thread_start(&threads[i], &systems, call, &callers[i]));
  }
  for (int i = 0; i < CALLERS; i++)
    thread_join(&threads[i], &systems);
  for (int i = 0; i < CALLERS; i++)
    assert_ok(callers[i].status);
}

static void run_at_once(bool parallel) {
  gimbal_session *session = NULL;
  assert_ok(open_sample(3, parallel, &session));
  call_at_once(&session, 1);
  gimbal_session_free(session);
}

static void in_sequential_mode(void **state) { run_at_once(false); }
static void in_parallel_mode(void **state) { run_at_once(true); }

static void in_pieces(void **state) {
  set_variable("GIMBAL_PIECE_BYTES", "1K");
  run_at_once(false);
}

// ---- Shared threads

static atomic_int started, joined;

static const void *start_counted(void *user, void (*work)(void *), void *argument) {
  Thread *thread = malloc(sizeof *thread);
  status_free(thread_start(thread, &systems, work, argument));
  started++;
  return thread;
}

static void join_counted(const void *thread) {
  thread_join((Thread *)thread, &systems);
  free((void *)thread);
  joined++;
}

static void sessions_of_any_width_share_threads_that_outlive_their_handle(void **state) {
  gimbal_model *model;
  gimbal_options *options;
  gimbal_threads *threads;
  gimbal_session *sessions[CALLERS];
  assert_ok(model_handle_new(NULL, build_sample, NULL, &model));
  assert_ok(gimbal_options_new(&options));
  assert_ok(gimbal_options_set(options, GIMBAL_THREADS, CALLERS));
  gimbal_options_thread_factory(options, start_counted, join_counted, NULL);
  assert_ok(gimbal_threads_new(options, &threads));
  gimbal_options_share_threads(options, threads);
  gimbal_threads_free(threads);
  for (int i = 0; i < CALLERS; i++) {
    assert_ok(gimbal_options_set(options, GIMBAL_THREADS, i));
    assert_ok(gimbal_session_new(model, options, &sessions[i]));
  }
  gimbal_options_free(options);
  gimbal_model_free(model);
  call_at_once(sessions, CALLERS);
  for (int i = 0; i < CALLERS; i++) {
    assert_int_equal(joined, 0);
    gimbal_session_free(sessions[i]);
  }
  assert_int_equal(started, CALLERS - 1);
  assert_int_equal(joined, CALLERS - 1);
}

// ---- The pool

enum { WORKERS = 4, TASKS = 64, CROWD = 40 };

typedef struct {
  Pool *pool;
  FloatMode mode;
  atomic_int visits[TASKS], busy[WORKERS], faults, helpers;
  atomic_int *arrived; // Callers that are inside a task, or NULL
} Tally;

// The caller holds its first task until a worker has come, so no outcome depends on timing.
static void visit(void *context, int64_t index, int worker) {
  Tally *tally = context;
  tally->faults += worker >= pool_size(tally->pool) || float_mode() != tally->mode;
  tally->faults += tally->busy[worker]++;
  tally->visits[index]++;
  tally->helpers += worker > 0;
  while (!tally->helpers)
    thread_yield();
  tally->busy[worker]--;
}

static void assert_each_visited_once(const Tally *tally) {
  assert_int_equal(tally->faults, 0);
  for (int i = 0; i < TASKS; i++)
    assert_int_equal(tally->visits[i], 1);
}

static void workers_keep_to_each_callers_width_and_floating_point_mode(void **state) {
  Pool *pool;
  assert_ok(pool_create(WORKERS, false, &pool));
  const FloatMode own = float_mode();
  for (int turn = 0; turn < 30; turn++) {
    Tally tally = {pool_narrowed(*state, pool, 2 + turn % 3), own | turn % 2 * FLOAT_MODE_FLUSH};
    float_mode_set(tally.mode);
    pool_run(tally.pool, TASKS, visit, &tally);
    float_mode_set(own);
    assert_each_visited_once(&tally);
  }
  pool_free(pool);
}

// Every caller's first task ends only when all callers are in theirs, so slots run out.
static void visit_in_a_crowd(void *context, int64_t index, int worker) {
  Tally *tally = context;
  tally->visits[index]++;
  if (index == 0) ++*tally->arrived;
  while (index == 0 && worker == 0 && *tally->arrived < CROWD)
    thread_yield();
}

static void call_in_a_crowd(void *tally) {
  pool_run(((Tally *)tally)->pool, TASKS, visit_in_a_crowd, tally);
}

static void more_callers_than_slots_are_served(void **state) {
  Pool *pool;
  assert_ok(pool_create(WORKERS, false, &pool));
  atomic_int arrived = 0;
  Thread threads[CROWD];
  Tally *tallies = NEW_ARRAY(*state, Tally, CROWD);
  for (int i = 0; i < CROWD; i++) {
    tallies[i] = (Tally){pool, .arrived = &arrived};
    assert_ok(thread_start(&threads[i], &systems, call_in_a_crowd, &tallies[i]));
  }
  for (int i = 0; i < CROWD; i++)
    thread_join(&threads[i], &systems);
  for (int i = 0; i < CROWD; i++)
    assert_each_visited_once(&tallies[i]);
  pool_free(pool);
}

static void flushing_leaves_the_callers_mode(void **state) {
  gimbal_model *model;
  gimbal_options *options;
  gimbal_session *session;
  const FloatMode own = float_mode();
  assert_ok(model_handle_new(NULL, build_sample, NULL, &model));
  assert_ok(gimbal_options_new(&options));
  assert_ok(gimbal_options_configure(options, "session.set_denormal_as_zero", "1"));
  assert_ok(gimbal_session_new(model, options, &session));
  assert_ok(run_sample(session, 3));
  assert_int_equal(float_mode(), own);
  volatile float tiny = 1e-39f;
  assert_true(tiny * 2 > 0);
  float_mode_set(own | FLOAT_MODE_FLUSH);
  volatile float flushed = tiny * 2;
  float_mode_set(own);
  assert_true(flushed == 0);
  gimbal_session_free(session);
  gimbal_options_free(options);
  gimbal_model_free(model);
}

// ---- The queue

typedef struct {
  gimbal_session *session;
  atomic_int left, failures, running, most_running;
  atomic_bool may_start, is_freed;
} Backlog;

static void run_queued(void *context) {
  Backlog *backlog = context;
  const int running = ++backlog->running;
  if (running > backlog->most_running) backlog->most_running = running;
  while (!backlog->may_start)
    thread_yield();
  Status status = run_sample(backlog->session, 4);
  backlog->failures += status != OK;
  status_free(status);
  backlog->running--;
  if (--backlog->left) return;
  gimbal_session_free(backlog->session);
  backlog->is_freed = true;
}

static void queued_runs_are_bounded_and_the_last_may_free_the_session(void **state) {
  static Backlog backlog = {.left = RUNS};
  assert_ok(open_sample(3, false, &backlog.session));
  for (int i = 0; i < RUNS; i++)
    assert_ok(gimbal_session_enqueue(backlog.session, run_queued, &backlog));
  while (backlog.running < 3)
    thread_yield();
  backlog.may_start = true;
  while (!backlog.is_freed)
    thread_yield();
  assert_int_equal(backlog.failures, 0);
  assert_true(backlog.most_running <= 3);
}

static void count_call(void *calls) { ++*(atomic_int *)calls; }

static bool finishes_its_work(Queue *queue) {
  atomic_int calls = 0;
  for (int i = 0; i < RUNS; i++)
    status_free(queue_add(queue, count_call, &calls));
  queue_free(queue);
  return calls == RUNS;
}

static void a_queue_finishes_its_work_and_survives_a_fork(void **state) {
  Queue *queue;
  atomic_int calls = 0;
  assert_ok(queue_create(2, &systems, &queue));
  assert_ok(queue_add(queue, count_call, &calls));
// A sanitizer cannot be relied on to start threads after a fork.
#if defined(CAN_FORK) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
  const pid_t child = fork();
  if (!child) _exit(!finishes_its_work(queue));
  int outcome;
  waitpid(child, &outcome, 0);
  assert_int_equal(outcome, 0);
#endif
  assert_true(finishes_its_work(queue));
  assert_int_equal(calls, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(in_sequential_mode),
      cmocka_unit_test(in_parallel_mode),
      cmocka_unit_test(in_pieces),
      cmocka_unit_test(sessions_of_any_width_share_threads_that_outlive_their_handle),
      arena_test(workers_keep_to_each_callers_width_and_floating_point_mode),
      arena_test(more_callers_than_slots_are_served),
      cmocka_unit_test(flushing_leaves_the_callers_mode),
      cmocka_unit_test(queued_runs_are_bounded_and_the_last_may_free_the_session),
      cmocka_unit_test(a_queue_finishes_its_work_and_survives_a_fork),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
