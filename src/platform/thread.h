// Threads, locks, and the state that a thread or a fork carries.
#pragma once

#include <stdatomic.h>

#include "base/status.h"

// Lock, Condition and Once. Each starts as its _READY value, and needs no destruction.
#if defined(_WIN32)
#include "platform/windows/locks.h"
#else
#include "platform/posix/locks.h"
#endif

// ---- Threads

// A host's own way to start and join threads. When zeroed, the system's.
typedef struct {
  const void *(*start)(void *user, void (*work)(void *argument), void *argument);
  void (*join)(const void *handle);
  void *user;
} ThreadFactory;

// Must stay in place from thread_start until its work has begun.
typedef struct {
  void (*work)(void *argument);
  void *argument;
  SystemThread own;
  const void *hosts;
} Thread;

// The system's threads block every signal, which so stay with the host's.
Status thread_start(Thread *thread, const ThreadFactory *factory, void (*work)(void *argument),
                    void *argument);
void thread_join(Thread *thread, const ThreadFactory *factory);
// In place of thread_join, for a thread that has to outlive its owner.
void thread_detach(Thread *thread, const ThreadFactory *factory);

// What those three do without a factory.
enum { THREAD_STACK_BYTES = 8 << 20 }; // musl's 128 kB is too little for nested bodies
Status system_thread_start(Thread *thread);
void system_thread_join(Thread *thread);
void system_thread_detach(Thread *thread);

// The number by which the system's tools know the calling thread.
int64_t thread_id(void);
void thread_yield(void);
// One turn of a busy wait.
static inline void thread_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

enum { MOST_PROCESSORS = 4096 };
typedef struct {
  uint64_t words[MOST_PROCESSORS / 64]; // A bit for each logical processor, counted from 0
} ProcessorSet;

// Keeps the calling thread to those processors. False if the process may use none of them. macOS
// has no way to, and says true.
bool thread_pin(const ProcessorSet *processors);

// ---- The floating-point mode: the rounding, and whether subnormal numbers count as zero

typedef uint32_t FloatMode;

#if defined(__x86_64__)
enum { FLOAT_MODE_FLUSH = 0x8040, FLOAT_MODE_BITS = FLOAT_MODE_FLUSH | 0x6000 }; // Of MXCSR
static inline uint64_t float_register(void) { return __builtin_ia32_stmxcsr(); }
#elif defined(__aarch64__)
enum { FLOAT_MODE_FLUSH = 1 << 24, FLOAT_MODE_BITS = FLOAT_MODE_FLUSH | 3 << 22 }; // Of FPCR
static inline uint64_t float_register(void) {
  uint64_t bits;
  __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
#else
enum { FLOAT_MODE_FLUSH = 0, FLOAT_MODE_BITS = 0 };
static inline uint64_t float_register(void) { return 0; }
#endif

// Both are about the calling thread.
static inline FloatMode float_mode(void) { return float_register() & FLOAT_MODE_BITS; }
void float_mode_set(FloatMode mode);

// ---- Forks. A child has only the thread that forked, and locks as the others left them.

typedef struct {
  atomic_uint repaired, claimed; // Values of `fork_count`
} ForkWatch;

extern atomic_uint fork_count;

void fork_watch_start(ForkWatch *watch);
// Whether this is a child in which the watched object has not been repaired yet.
static inline bool fork_has_happened(const ForkWatch *watch) {
  return watch->repaired != fork_count;
}
// One caller runs `repair`, and any others wait for it.
void fork_repair(ForkWatch *watch, void (*repair)(void *object), void *object);
