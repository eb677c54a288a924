// Runs one program for any number of callers at once.
#pragma once

#include "exec/program.h"
#include "exec/run.h"

typedef struct {
  Pool *pool;     // Inside operators
  Pool *branches; // Between them, or NULL
  bool plan_memory, keep_memory;
  int64_t piece_bytes; // See BindingOptions; 0 with branches or without a plan
  Allocator allocator; // For the memory of runs
} ExecutorOptions;

typedef struct Executor Executor;

// Lives in the arena.
Executor *executor_new(Arena *arena, const Program *program, ExecutorOptions options);
// Frees the memory that is kept between runs. Runs may be under way.
void executor_trim(Executor *executor);
// `inputs` has an entry for each of the program's; NULL takes the default. Needs no guard.
Status executor_run(Executor *executor, const Tensor *const *inputs, const OutputSink *sink,
                    const RunControl *control);
