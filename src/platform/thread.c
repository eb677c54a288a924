#include "platform/thread.h"

Status thread_start(Thread *thread, const ThreadFactory *factory, void (*work)(void *argument),
                    void *argument) {
  if (factory->start) {
    thread->hosts = factory->start(factory->user, work, argument);
    return thread->hosts ? OK : fail(FAILED, "the program's function did not start a thread");
  }
  thread->work = work;
  thread->argument = argument;
  return system_thread_start(thread);
}

void thread_join(Thread *thread, const ThreadFactory *factory) {
  if (factory->start)
    factory->join(thread->hosts);
  else
    system_thread_join(thread);
}

void thread_detach(Thread *thread, const ThreadFactory *factory) {
  if (!factory->start) system_thread_detach(thread);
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

void fork_repair(ForkWatch *watch, void (*repair)(void *object), void *object) {
  if (atomic_exchange(&watch->claimed, fork_count) != fork_count) {
    repair(object);
    watch->repaired = fork_count;
  }
  while (fork_has_happened(watch))
    thread_yield();
}
