// Runs each step as soon as those that it depends on are done.
#include "exec/execute.h"
#include "platform/thread.h"

typedef struct {
  Frame *frame;
  RunThread *threads;
  Lock lock;
  Condition changed;
  int *waiting_for;
  // A stack, so that a thread goes on with the branch whose data is in its cache.
  int *ready, ready_count;
  int unfinished;
  Status error;
} Schedule;

typedef struct {
  Schedule *schedule;
  const BoundStep *bound;
  int worker;
} Turn;

static Status take_turn(void *context) {
  const Turn *turn = context;
  Frame *frame = turn->schedule->frame;
  return step_execute(frame, turn->bound, &turn->schedule->threads[turn->worker],
                      frame->scratch[turn->worker]);
}

static void finish(Schedule *schedule, const BoundStep *bound, Status status) {
  if (schedule->error)
    status_free(status);
  else
    schedule->error = status;
  schedule->unfinished--;
  for (int i = bound->successors.count - 1; i >= 0; i--)
    if (--schedule->waiting_for[bound->successors.items[i]] == 0)
      schedule->ready[schedule->ready_count++] = bound->successors.items[i];
  if (schedule->error || !schedule->unfinished || schedule->ready_count > 1)
    condition_wake_all(&schedule->changed);
}

// A thread waits only for steps that others are running, so this ends on any number of workers.
static void work(void *context, int64_t index, int worker) {
  Schedule *schedule = context;
  const BoundStep *steps = schedule->frame->bindings[0]->steps.items;
  lock_acquire(&schedule->lock);
  while (schedule->unfinished && !schedule->error) {
    if (!schedule->ready_count) {
      condition_wait(&schedule->changed, &schedule->lock);
      continue;
    }
    Turn turn = {schedule, &steps[schedule->ready[--schedule->ready_count]], worker};
    lock_release(&schedule->lock);
    Status status = guarded(take_turn, &turn);
    lock_acquire(&schedule->lock);
    finish(schedule, turn.bound, status);
  }
  lock_release(&schedule->lock);
}

Status steps_execute_in_parallel(Frame *frame, RunThread *threads, Pool *branches) {
  const Binding *binding = frame->bindings[0];
  const int count = binding->steps.count;
  Schedule schedule = {.frame = frame,
                       .threads = threads,
                       .lock = LOCK_READY,
                       .changed = CONDITION_READY,
                       .waiting_for = NEW_ARRAY(threads->lasting, int, count),
                       .ready = NEW_ARRAY(threads->lasting, int, count),
                       .unfinished = count};
  for (int i = count - 1; i >= 0; i--) {
    schedule.waiting_for[i] = binding->steps.items[i].predecessor_count;
    if (!schedule.waiting_for[i]) schedule.ready[schedule.ready_count++] = i;
  }
  pool_run(branches, pool_size(branches), work, &schedule);
  return schedule.error;
}
