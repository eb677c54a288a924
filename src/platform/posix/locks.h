// Included by thread.h.
#pragma once

#include <pthread.h>

typedef pthread_t SystemThread;

typedef pthread_mutex_t Lock;
#define LOCK_READY PTHREAD_MUTEX_INITIALIZER
static inline void lock_acquire(Lock *lock) { pthread_mutex_lock(lock); }
static inline void lock_release(Lock *lock) { pthread_mutex_unlock(lock); }

typedef pthread_cond_t Condition;
#define CONDITION_READY PTHREAD_COND_INITIALIZER
// Releases `lock` while it waits, and may return without having been woken.
static inline void condition_wait(Condition *condition, Lock *lock) {
  pthread_cond_wait(condition, lock);
}
static inline void condition_wake_one(Condition *condition) { pthread_cond_signal(condition); }
static inline void condition_wake_all(Condition *condition) { pthread_cond_broadcast(condition); }

typedef pthread_once_t Once;
#define ONCE_READY PTHREAD_ONCE_INIT
static inline void once_run(Once *once, void (*work)(void)) { pthread_once(once, work); }
