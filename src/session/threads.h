// The threads of one session, or of several that share them: a pool, and a queue for later work.
#pragma once

#include "base/pool.h"
#include "base/queue.h"

enum { MOST_THREADS = 1024 };

typedef struct {
  int count; // With the caller; 0 for the default
  bool spin;
  ThreadFactory factory;
  // The processors of each thread but the caller, counted from 1, as in "1,2;3-4". May be NULL.
  const char *affinities;
} ThreadOptions;

typedef struct gimbal_threads {
  atomic_int references;
  Pool *pool;
  Queue *queue;
} Threads;

// Needs no guard.
Status threads_start(const ThreadOptions *options, Threads **started);
Threads *threads_retain(const Threads *threads);
// Accepts NULL. Work of the queue may call this too.
void threads_release(Threads *threads);
