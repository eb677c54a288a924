// The thread settings of a session, or of an environment whose sessions share its threads.
#pragma once

#include "status.h"

typedef struct {
  int intra, inter;
  int spin; // -1 if not set
  bool flushes_subnormals;
  StartThread start;
  JoinThread join;
  void *start_options;
} Threading;

struct OrtThreadingOptions {
  Threading settings;
  char *affinities; // May be NULL
};

OrtStatus *apply_threading(const Threading *threading, gimbal_options *translated);
OrtStatus *start_global_threads(const OrtThreadingOptions *options, gimbal_threads **threads);
