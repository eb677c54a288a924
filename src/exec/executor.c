#include "exec/executor.h"

#include <string.h>

#include "exec/execute.h"

enum {
  KEPT_STATES =
      128, // With more runs than this at once, the others build their state anew each time
  // A sweep frees the states that no run has taken for some sweeps. A small one is given longer, as
  // building it again would cost more than its memory is worth.
  RUNS_PER_SWEEP = 32,
  SMALL_STATE_BYTES = 256 << 10,
  SWEEPS_IF_LARGE = 2,
  SWEEPS_IF_SMALL = 16,
  // A copy below this share of a piece, 16 kB by default, takes no longer than dropping it would.
  // So the bindings of a language model's steps can still be revised.
  JOINED_SHARE = 256,
};

// All that one run changes.
typedef struct {
  Budget budget; // Only counts, for the session's
  Arena *arena;
  Frame *frame;
  RunThread *threads;
  unsigned runs;
} RunState;

typedef struct {
  _Atomic(RunState *) state;
  atomic_int sweeps_left;
} IdleState;

struct Executor {
  const Program *program;
  ExecutorOptions options;
  Budget *budget;
  atomic_bool has_had_several; // States at once
  IdleState idle[KEPT_STATES]; // Without a lock, so a fork cannot find one held
};

static void free_state(RunState *state) {
  if (!state) return;
  arena_free(state->arena);
  memory_free(state);
}

static RunState *take_state(Executor *executor) {
  for (int i = 0; i < KEPT_STATES; i++) {
    if (!atomic_load_explicit(&executor->idle[i].state, memory_order_relaxed)) continue;
    RunState *state = atomic_exchange(&executor->idle[i].state, NULL);
    if (state) return state;
  }
  return NULL;
}

// Says whether there were any.
static bool free_idle_states(Executor *executor) {
  bool found = false;
  for (int i = 0; i < KEPT_STATES; i++) {
    RunState *state = atomic_exchange(&executor->idle[i].state, NULL);
    found |= state != NULL;
    free_state(state);
  }
  return found;
}

void executor_trim(Executor *executor) { free_idle_states(executor); }

static void destroy(void *executor) { free_idle_states(executor); }

Executor *executor_new(Arena *arena, const Program *program, ExecutorOptions options) {
  Executor *executor = NEW(arena, Executor);
  executor->program = program;
  executor->options = options;
  executor->budget = arena_budget(arena);
  arena_defer(arena, destroy, executor);
  return executor;
}

// Runs take the first state that they find, so those that a busy spell left are never reached.
static void sweep(Executor *executor) {
  for (IdleState *idle = executor->idle; idle < executor->idle + KEPT_STATES; idle++)
    if (atomic_load_explicit(&idle->state, memory_order_relaxed) && --idle->sweeps_left <= 0)
      free_state(atomic_exchange(&idle->state, NULL));
}

static void keep_state(Executor *executor, RunState *state) {
  for (int i = 0; i < state->frame->thread_count; i++)
    recycle_arena(state->threads[i].lasting);
  if (!executor->options.keep_memory) frame_release(state->frame);
  if (++state->runs % RUNS_PER_SWEEP == 0 && executor->has_had_several) sweep(executor);

  const int sweeps = state->budget.used > SMALL_STATE_BYTES ? SWEEPS_IF_LARGE : SWEEPS_IF_SMALL;
  for (IdleState *idle = executor->idle; idle < executor->idle + KEPT_STATES; idle++) {
    if (idle > executor->idle && !executor->has_had_several) executor->has_had_several = true;
    if (atomic_load_explicit(&idle->state, memory_order_relaxed)) continue;
    atomic_store_explicit(&idle->sweeps_left, sweeps, memory_order_relaxed);
    if (atomic_compare_exchange_strong(&idle->state, &(RunState *){NULL}, state)) return;
  }
  free_state(state);
}

static void fill_state(RunState *state, const Executor *executor) {
  const ExecutorOptions *options = &executor->options;
  const int thread_count = pool_size(options->branches);
  const BindingOptions binding = {.plan_memory = options->plan_memory,
                                  .parallel = options->branches != NULL,
                                  .piece_bytes = options->piece_bytes,
                                  .joined_bytes = ceil_div(options->piece_bytes, JOINED_SHARE),
                                  .most_bytes =
                                      executor->budget ? executor->budget->limit : INT64_MAX,
                                  .threads = pool_size(options->pool)};
  Arena *arena = state->arena;
  state->threads = NEW_ARRAY(arena, RunThread, thread_count);
  for (int i = 0; i < thread_count; i++)
    state->threads[i] = (RunThread){options->pool, .lasting = arena_child(arena), .index = i};
  state->frame = frame_new(arena, executor->program, binding, thread_count);
}

typedef struct {
  Executor *executor;
  const Tensor *const *inputs;
  const OutputSink *sink;
  const RunControl *control;
  RunState *state;
} Run;

static Status perform(void *context) {
  const Run *run = context;
  const Program *program = run->executor->program;
  if (!run->state->frame) fill_state(run->state, run->executor);
  Frame *frame = run->state->frame;
  for (int i = 0; i < program->input_count; i++)
    frame->arguments[i] = run->inputs[i] ? run->inputs[i] : program->defaults[i];
  for (int i = 0; i < frame->thread_count; i++) {
    run->state->threads[i].control = run->control;
    run->state->threads[i].next_poll = 0;
  }
  return frame_execute(frame, frame->arguments, run->sink, run->state->threads,
                       run->executor->options.branches);
}

// Makes a state if the run has none.
static Status attempt(Run *run) {
  if (!run->state) {
    run->state = memory_allocate(sizeof *run->state);
    if (!run->state) return fail_out_of_memory(sizeof *run->state);
    *run->state = (RunState){.budget = {.limit = INT64_MAX,
                                        .parent = run->executor->budget,
                                        .allocator = run->executor->options.allocator}};
    TRY(arena_create(&run->state->arena));
    arena_set_budget(run->state->arena, &run->state->budget);
  }
  return guarded(perform, run);
}

static bool is_starved(Status status) { return status && status_code(status) == OUT_OF_MEMORY; }

// The caller's sink, which must be asked only once for each output.
typedef struct {
  const OutputSink *sink;
  Location placed[]; // By output, in the first attempt
} SecondSink;

static Status place_again(void *context, int output, const Tensor *shape, Location *location) {
  const SecondSink *second = context;
  *location = second->placed[output];
  if (location->data || location->device) return OK;
  return second->sink->place(second->sink->context, output, shape, location);
}

static Status copy_again(void *context, int output, const Tensor *value) {
  const SecondSink *second = context;
  return second->sink->copy(second->sink->context, output, value);
}

static bool update_again(void *context, int output, const Tensor *input) {
  const OutputSink *sink = ((const SecondSink *)context)->sink;
  return sink->updates && sink->updates(sink->context, output, input);
}

// Memory that is only kept for reuse, by idle states or by the run's own, must not fail a run that
// a new session could do. So all that is freed, and the run starts over, unless it may have changed
// an input.
static Status attempt_afresh(Run *run, Status failure) {
  const Frame *frame = run->state ? run->state->frame : NULL;
  const bool was_used = frame && run->state->runs;
  if (frame && !frame->can_restart) return failure;
  if (!free_idle_states(run->executor) && !was_used) return failure;

  const size_t bytes = run->executor->program->output_count * sizeof(Location);
  SecondSink *second = memory_allocate(sizeof *second + bytes);
  if (!second) return failure;
  second->sink = run->sink;
  memset(second->placed, 0, bytes);
  if (frame) memcpy(second->placed, frame->destinations, bytes);
  status_free(failure);
  free_state(run->state);

  Run again = *run;
  again.state = NULL;
  again.sink = &(OutputSink){place_again, copy_again, second, update_again};
  Status status = attempt(&again);
  run->state = again.state;
  memory_free(second);
  return status;
}

Status executor_run(Executor *executor, const Tensor *const *inputs, const OutputSink *sink,
                    const RunControl *control) {
  Run run = {.executor = executor,
             .inputs = inputs,
             .sink = sink,
             .control = control,
             .state = take_state(executor)};
  Status status = attempt(&run);
  if (is_starved(status)) status = attempt_afresh(&run, status);
  if (is_starved(status))
    free_state(run.state); // Unwinding may have left it half changed
  else
    keep_state(executor, run.state);
  return status;
}
