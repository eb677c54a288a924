#include "base/queue.h"

#include <string.h>

#include "platform/memory.h"

typedef struct Item {
  void (*work)(void *context);
  void *context;
  struct Item *next;
} Item;

typedef struct {
  Queue *queue;
  Thread thread;
  bool frees_queue; // Its own work has called queue_free
} Runner;

struct Queue {
  Lock lock;
  Condition changed;
  ForkWatch forks;
  ThreadFactory factory;
  Item *first, *last;
  int waiting;       // Items
  int idle, started; // Runners
  int most_runners;
  bool stopping;
  Runner runners[];
};

static _Thread_local Runner *current_runner;

// Also forgets the items and runners of a parent process.
static void reset(void *object) {
  Queue *queue = object;
  queue->lock = (Lock)LOCK_READY;
  queue->changed = (Condition)CONDITION_READY;
  queue->first = queue->last = NULL;
  queue->waiting = queue->idle = queue->started = 0;
}

Status queue_create(int most_threads, const ThreadFactory *factory, Queue **created) {
  const size_t bytes = sizeof(Queue) + most_threads * sizeof(Runner);
  Queue *queue = *created = memory_allocate(bytes);
  if (!queue) return fail_out_of_memory(bytes);
  memset(queue, 0, bytes);
  queue->factory = *factory;
  queue->most_runners = most_threads;
  fork_watch_start(&queue->forks);
  reset(queue);
  return OK;
}

// NULL once the queue is stopping and empty.
static Item *await_item(Queue *queue) {
  lock_acquire(&queue->lock);
  queue->idle++;
  while (!queue->first && !queue->stopping)
    condition_wait(&queue->changed, &queue->lock);
  queue->idle--;
  Item *item = queue->first;
  if (item) {
    queue->first = item->next;
    queue->waiting--;
  }
  lock_release(&queue->lock);
  return item;
}

static void runner_main(void *argument) {
  Runner *runner = current_runner = argument;
  Queue *queue = runner->queue;
  for (Item *item; (item = await_item(queue)); memory_free(item))
    item->work(item->context);
  current_runner = NULL;
  if (runner->frees_queue) memory_free(queue);
}

// Fails only if nobody would do the work.
static Status find_runner(Queue *queue) {
  if (queue->idle > queue->waiting || queue->started == queue->most_runners) return OK;
  Runner *runner = &queue->runners[queue->started];
  *runner = (Runner){queue};
  Status status = thread_start(&runner->thread, &queue->factory, runner_main, runner);
  queue->started += !status;
  if (!queue->started) return status;
  status_free(status);
  return OK;
}

Status queue_add(Queue *queue, void (*work)(void *context), void *context) {
  if (fork_has_happened(&queue->forks)) fork_repair(&queue->forks, reset, queue);
  Item *item = memory_allocate(sizeof *item);
  if (!item) return fail_out_of_memory(sizeof *item);
  *item = (Item){work, context};
  lock_acquire(&queue->lock);
  Status status = find_runner(queue);
  if (!status) {
    *(queue->first ? &queue->last->next : &queue->first) = item;
    queue->last = item;
    queue->waiting++;
    condition_wake_one(&queue->changed);
  }
  lock_release(&queue->lock);
  if (status) memory_free(item);
  return status;
}

void queue_free(Queue *queue) {
  if (!queue) return;
  if (fork_has_happened(&queue->forks)) reset(queue);
  lock_acquire(&queue->lock);
  queue->stopping = true;
  condition_wake_all(&queue->changed);
  lock_release(&queue->lock);

  Runner *self = current_runner && current_runner->queue == queue ? current_runner : NULL;
  for (int i = 0; i < queue->started; i++)
    if (&queue->runners[i] != self) thread_join(&queue->runners[i].thread, &queue->factory);
  if (!self) {
    memory_free(queue);
    return;
  }
  thread_detach(&self->thread, &queue->factory);
  self->frees_queue = true;
}
