#include "platform/thread.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// musl's 128 kB is too little for nested bodies.
enum { STACK_BYTES = 8 << 20 };

static void *thread_main(void *thread) {
  const Thread *self = thread;
  self->work(self->argument);
  return NULL;
}

Status thread_start(Thread *thread, const ThreadFactory *factory, void (*work)(void *argument),
                    void *argument) {
  if (factory->start) {
    thread->hosts = factory->start(factory->user, work, argument);
    return thread->hosts ? OK : fail(FAILED, "the program's function did not start a thread");
  }
  thread->work = work;
  thread->argument = argument;
  sigset_t all, before;
  sigfillset(&all);
  sigdelset(&all, SIGBUS); // A fault that is blocked would kill the process; see mapping.h
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  const int error = pthread_create(&thread->own, &attributes, thread_main, thread);
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error ? fail(FAILED, "cannot start a thread: %s", strerror(error)) : OK;
}

void thread_join(Thread *thread, const ThreadFactory *factory) {
  if (factory->start)
    factory->join(thread->hosts);
  else
    pthread_join(thread->own, NULL);
}

void thread_detach(Thread *thread, const ThreadFactory *factory) {
  if (!factory->start) pthread_detach(thread->own);
}

int64_t thread_id(void) { return syscall(SYS_gettid); }
void thread_yield(void) { sched_yield(); }

bool thread_pin(const ProcessorSet *processors) {
  return sched_setaffinity(0, sizeof *processors, (const cpu_set_t *)processors) == 0;
}

void float_mode_set(FloatMode mode) {
  const uint64_t before = float_register(), bits = (before & ~(uint64_t)FLOAT_MODE_BITS) | mode;
  if (bits == before) return;
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(bits);
#elif defined(__aarch64__)
  __asm__ volatile("msr fpcr, %0" : : "r"(bits));
#endif
}

atomic_uint fork_count;

static void count_fork(void) { fork_count++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

void fork_watch_start(ForkWatch *watch) {
  static Once watching = ONCE_READY;
  once_run(&watching, watch_forks);
  watch->repaired = watch->claimed = fork_count;
}

void fork_repair(ForkWatch *watch, void (*repair)(void *object), void *object) {
  if (atomic_exchange(&watch->claimed, fork_count) != fork_count) {
    repair(object);
    watch->repaired = fork_count;
  }
  while (fork_has_happened(watch))
    thread_yield();
}
