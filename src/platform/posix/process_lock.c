#include "platform/process_lock.h"

#include "platform/thread.h"

static Lock lock = LOCK_READY;

static void acquire(void) { lock_acquire(&lock); }
static void guard_forks(void) { pthread_atfork(acquire, process_unlock, process_unlock); }

void process_lock(void) {
  static Once once = ONCE_READY;
  once_run(&once, guard_forks);
  acquire();
}

void process_unlock(void) { lock_release(&lock); }
