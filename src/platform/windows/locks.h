// Included by thread.h. Each has the layout of the system's type, whose header would spill its
// macros into the engine.
#pragma once

typedef void *SystemThread;

typedef struct {
  void *state;
} Lock;
#define LOCK_READY                                                                                 \
  { 0 }
void lock_acquire(Lock *lock);
void lock_release(Lock *lock);

typedef struct {
  void *state;
} Condition;
#define CONDITION_READY                                                                            \
  { 0 }
// Releases `lock` while it waits, and may return without having been woken.
void condition_wait(Condition *condition, Lock *lock);
void condition_wake_one(Condition *condition);
void condition_wake_all(Condition *condition);

typedef struct {
  void *state;
} Once;
#define ONCE_READY                                                                                 \
  { 0 }
void once_run(Once *once, void (*work)(void));
