// All that one run of one program changes: its bindings and its memory. Frames are reused.
#pragma once

#include "exec/binding.h"
#include "exec/blocks.h"
#include "exec/run.h"

enum { CACHED_BINDINGS = 8 };

// What one thread of a run works with.
typedef struct {
  Pool *pool;
  const RunControl *control; // Never NULL
  Arena *lasting;
  int index;
  int64_t next_poll;
} RunThread;

typedef struct Frame {
  const Program *program;
  BindingOptions options;
  Binding *bindings[CACHED_BINDINGS]; // The current one first, then by last use
  int misses; // How many of the last runs, in a row, found none of them fitting
  struct Frame **bodies;
  LIST(struct Frame *) piece_frames; // One for each thread that has run pieces of a stage
  Arena *arena;

  Budget *budget;
  void *planned;
  int64_t planned_bytes;
  Blocks *blocks;
  Block **block_of;  // By slot
  atomic_int *users; // By slot: the steps that have yet to use its block
  bool *is_updated;  // By slot: this run computes it in the memory of the state that it continues
  Arena **scratch;   // For each thread
  Location *destinations;      // By output
  const OutputSink *late_sink; // Of the run, unless its steps run in parallel
  int thread_count;
  int64_t scratch_peak;
  int oversized_runs;
  // False while the sink is at work, once it has been handed a result, and once an input may have
  // been overwritten. See executor.c.
  bool can_restart;

  // As a body. Results take turns between two arenas, as one call's are the next one's inputs.
  const Tensor **arguments;
  Arena *results[2];
  int turn;
  Arena *spares[2]; // See TripMemory
  int unused_runs;  // Of the frame that calls it, since it last did
} Frame;

// With the frames of all its bodies, which run sequentially. Lives in the arena.
Frame *frame_new(Arena *arena, const Program *program, BindingOptions options, int thread_count);
// Makes bindings[0] fit the inputs, and points its tensors at the planned memory.
Status frame_bind(Frame *frame, const Tensor *const *inputs);
// Gives that many of `piece_frames` a stage's program.
void frame_ready_pieces(Frame *frame, const Program *program, int count);
// After a run: gives memory back if it has long been far too much.
void frame_trim(Frame *frame);
// Gives it back now, that of the bodies too.
void frame_release(Frame *frame);

// Resets an arena that is used over and over, or releases it if it has become far too large.
void recycle_arena(Arena *arena);
