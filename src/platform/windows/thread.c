#include "platform/thread.h"

#include <errno.h>
#include <process.h>
#include <string.h>

#include "platform/process_lock.h"
#include "platform/windows/calls.h"

void lock_acquire(Lock *lock) { AcquireSRWLockExclusive((SRWLOCK *)lock); }
void lock_release(Lock *lock) { ReleaseSRWLockExclusive((SRWLOCK *)lock); }

void condition_wait(Condition *condition, Lock *lock) {
  SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)lock, INFINITE, 0);
}
void condition_wake_one(Condition *condition) {
  WakeConditionVariable((CONDITION_VARIABLE *)condition);
}
void condition_wake_all(Condition *condition) {
  WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

void once_run(Once *once, void (*work)(void)) {
  BOOL is_first;
  InitOnceBeginInitialize((INIT_ONCE *)once, 0, &is_first, NULL);
  if (!is_first) return;
  work();
  InitOnceComplete((INIT_ONCE *)once, 0, NULL);
}

static unsigned WINAPI thread_main(void *thread) {
  const Thread *self = thread;
  self->work(self->argument);
  return 0;
}

Status system_thread_start(Thread *thread) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  thread->own = (HANDLE)_beginthreadex(NULL, THREAD_STACK_BYTES, thread_main, thread,
                                       STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  return thread->own ? OK : fail(FAILED, "cannot start a thread: %s", strerror(errno));
}

void system_thread_join(Thread *thread) {
  WaitForSingleObject(thread->own, INFINITE);
  CloseHandle(thread->own);
}

void system_thread_detach(Thread *thread) { CloseHandle(thread->own); }

int64_t thread_id(void) { return GetCurrentThreadId(); }
void thread_yield(void) { SwitchToThread(); }

// Processors are counted through their groups. A thread can be kept to only one, the first named.
bool thread_pin(const ProcessorSet *processors) {
  DWORD number = 0;
  for (WORD group = 0; group < GetActiveProcessorGroupCount(); group++) {
    GROUP_AFFINITY affinity = {.Group = group};
    const DWORD count = GetActiveProcessorCount(group);
    for (DWORD i = 0; i < count && number < MOST_PROCESSORS; i++, number++)
      affinity.Mask |= (processors->words[number / 64] >> number % 64 & 1) << i;
    if (affinity.Mask) return SetThreadGroupAffinity(GetCurrentThread(), &affinity, NULL);
  }
  return false;
}

// There are no forks.
void fork_watch_start(ForkWatch *watch) { watch->repaired = watch->claimed = fork_count; }

static Lock lock = LOCK_READY;
void process_lock(void) { lock_acquire(&lock); }
void process_unlock(void) { lock_release(&lock); }
