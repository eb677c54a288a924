#include "platform/thread.h"

#include <sched.h>
#include <signal.h>
#include <string.h>

static void *thread_main(void *thread) {
  const Thread *self = thread;
  self->work(self->argument);
  return NULL;
}

Status system_thread_start(Thread *thread) {
  sigset_t all, before;
  sigfillset(&all);
  sigdelset(&all, SIGBUS); // A fault that is blocked would kill the process; see mapping.h
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
  const int error = pthread_create(&thread->own, &attributes, thread_main, thread);
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error ? fail(FAILED, "cannot start a thread: %s", strerror(error)) : OK;
}

void system_thread_join(Thread *thread) { pthread_join(thread->own, NULL); }
void system_thread_detach(Thread *thread) { pthread_detach(thread->own); }

void thread_yield(void) { sched_yield(); }

static void count_fork(void) { fork_count++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

void fork_watch_start(ForkWatch *watch) {
  static Once watching = ONCE_READY;
  once_run(&watching, watch_forks);
  watch->repaired = watch->claimed = fork_count;
}
