// Runs a frame's steps.
#pragma once

#include "exec/frame.h"

// With `branches`, independent steps run at once on that pool, and `threads` has an entry for each
// of its workers. Without, the steps run in order on threads[0]. Call under a guard.
Status frame_execute(Frame *frame, const Tensor *const *inputs, const OutputSink *sink,
                     RunThread *threads, Pool *branches);

// For the two orders of execution: one step of the current binding, whose errors name its node.
Status step_execute(Frame *frame, const BoundStep *bound, RunThread *thread, Arena *scratch);
Status steps_execute_in_parallel(Frame *frame, RunThread *threads, Pool *branches);

// For step_execute.
Status stage_execute(Frame *frame, const BoundStep *bound, RunThread *thread, Arena *scratch);

// A sink that puts each result into an arena.
typedef struct {
  Arena *arena;
  const Tensor **outputs;
  bool copies_contents; // Of strings and containers, which otherwise last only as long as the run
  // Optional, by output: the input that may be updated to give it. `outputs` then starts as NULLs.
  const Tensor *const *homes;
} ArenaSink;
OutputSink arena_sink(ArenaSink *context);
