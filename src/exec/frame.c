#include "exec/frame.h"

#include <string.h>

#include "exec/joins.h"
#include "exec/stages.h"
#include "platform/memory.h"

enum { PATIENCE_IN_RUNS = 32 };

static bool is_oversized(int64_t held, int64_t needed) { return held > 4 * needed + (1 << 20); }

// Then memory to spare is not kept even for a while, since another caller's run may need it.
static bool is_scarce(const Frame *frame, int64_t held, int64_t needed) {
  return held - needed > needed / 4 + (1 << 20) && held - needed > budget_room(frame->budget);
}

static void free_planned(void *resource) {
  Frame *frame = resource;
  block_free(frame->budget, frame->planned, frame->planned_bytes);
  frame->planned = NULL;
  frame->planned_bytes = 0;
}

Frame *frame_new(Arena *arena, const Program *program, BindingOptions options, int thread_count) {
  Frame *frame = NEW(arena, Frame);
  *frame = (Frame){program, options, .arena = arena, .thread_count = thread_count,
                   .budget = arena_budget(arena)};
  arena_defer(arena, free_planned, frame);
  for (int i = 0; i < CACHED_BINDINGS; i++) {
    frame->bindings[i] = NEW(arena, Binding);
    frame->bindings[i]->arena = arena_child(arena);
  }
  frame->blocks = blocks_new(arena);
  frame->block_of = NEW_ARRAY(arena, Block *, program->constants.count);
  frame->users = NEW_ARRAY(arena, atomic_int, program->constants.count);
  frame->is_updated = NEW_ARRAY(arena, bool, program->constants.count);
  frame->destinations = NEW_ARRAY(arena, Location, program->output_count);
  frame->scratch = NEW_ARRAY(arena, Arena *, thread_count);
  for (int i = 0; i < thread_count; i++)
    frame->scratch[i] = arena_child(arena);
  frame->arguments =
      NEW_ARRAY(arena, const Tensor *, program->input_count + program->capture_count);
  for (int turn = 0; turn < 2; turn++) {
    frame->results[turn] = arena_child(arena);
    frame->spares[turn] = arena_child(arena);
  }

  options.parallel = false;
  frame->bodies = NEW_ARRAY(arena, Frame *, program->bodies.count);
  for (int i = 0; i < program->bodies.count; i++)
    frame->bodies[i] = frame_new(arena, program->bodies.items[i].program, options, 1);
  return frame;
}

static Status select_binding(Frame *frame, const Tensor *const *inputs) {
  int found = 0;
  while (found < CACHED_BINDINGS &&
         !binding_matches(frame->bindings[found], frame->program, inputs))
    found++;
  // Where shapes never recur, old bindings are no use, and the last one is the nearest.
  if (found < CACHED_BINDINGS) {
    frame->misses = 0;
  } else if (frame->misses < CACHED_BINDINGS) {
    frame->misses++;
  } else {
    const bool is_revised =
        binding_revise(frame->bindings[0], frame->program, inputs, frame->scratch[0]);
    arena_reset(frame->scratch[0]);
    if (is_revised) return OK;
    frame->misses = 0;
  }
  const int taken = found < CACHED_BINDINGS ? found : CACHED_BINDINGS - 1;
  Binding *binding = frame->bindings[taken];
  for (int i = taken; i > 0; i--)
    frame->bindings[i] = frame->bindings[i - 1];
  frame->bindings[0] = binding;
  if (found == taken) return OK;

  arena_reset(binding->arena);
  *binding = (Binding){binding->arena};
  TRY(binding_shape(binding, frame->program, inputs, frame->scratch[0]));
  binding_find_stages(binding, frame->program, frame->options, frame->scratch[0]);
  binding_join_copies(binding, frame->program, frame->options, frame->scratch[0]);
  binding_place(binding, frame->program, frame->options, frame->scratch[0]);
  binding->first_bytes = arena_used(binding->arena);
  binding->is_valid = true;
  arena_reset(frame->scratch[0]);
  return OK;
}

// Growth comes with room to spare, since a decoder needs a little more at every token.
static Status reserve_planned(Frame *frame, const Binding *binding) {
  const int64_t needed = binding->planned_bytes;
  if (is_scarce(frame, frame->planned_bytes, needed)) free_planned(frame);
  if (needed <= frame->planned_bytes) return OK;
  const int64_t bytes = frame->planned ? saturating_add(needed, needed / 8) : needed;
  free_planned(frame);
  frame->planned = block_allocate(frame->budget, bytes);
  if (!frame->planned)
    return status_in_node(
        status_suffix(fail_out_of_memory(bytes), "; the run's largest tensor is made"),
        binding->largest);
  frame->planned_bytes = bytes;
  return OK;
}

Status frame_bind(Frame *frame, const Tensor *const *inputs) {
  const Program *program = frame->program;
  TRY(select_binding(frame, inputs));
  Binding *binding = frame->bindings[0];
  TRY(reserve_planned(frame, binding));
  for (int i = 0; binding->base != frame->planned && i < binding->placements.count; i++) {
    const Placement *placement = &binding->placements.items[i];
    binding->tensors[placement->slot].data = (char *)frame->planned + placement->offset;
  }
  binding->base = frame->planned;

  blocks_reset(frame->blocks);
  for (int slot = 0; binding->uses_blocks && slot < program->constants.count; slot++) {
    atomic_store_explicit(&frame->users[slot], binding->users[slot], memory_order_relaxed);
    frame->block_of[slot] = NULL;
  }
  memset(frame->is_updated, false, program->constants.count);
  frame->scratch_peak = 0;
  return OK;
}

// Binding a piece takes far less time than running it, so the frames serve all stages in turn. They
// have room for any, as a stage has each slot at most twice: cut, and whole.
void frame_ready_pieces(Frame *frame, const Program *program, int count) {
  const int slots = 2 * frame->program->constants.count;
  const Program largest = {slots, .constants.count = slots, .output_count = slots};
  while (frame->piece_frames.count < count) {
    const BindingOptions options = {.plan_memory = true,
                                    .joined_bytes = frame->options.joined_bytes};
    Frame *added = frame_new(frame->arena, &largest, options, 1);
    PUSH(frame->arena, frame->piece_frames, added);
  }
  for (int i = 0; i < frame->piece_frames.count; i++) {
    Frame *piece = frame->piece_frames.items[i];
    piece->program = program;
    for (int cached = 0; cached < CACHED_BINDINGS; cached++)
      piece->bindings[cached]->is_valid = false;
  }
}

static int64_t held_bytes(const Frame *frame) {
  int64_t held = frame->planned_bytes + frame->blocks->held;
  for (int i = 0; i < frame->thread_count; i++)
    held += (int64_t)arena_held(frame->scratch[i]);
  return held;
}

static void release_working_memory(Frame *frame) {
  for (int i = 0; i < frame->piece_frames.count; i++)
    release_working_memory(frame->piece_frames.items[i]);
  free_planned(frame);
  blocks_release(frame->blocks);
  for (int i = 0; i < frame->thread_count; i++)
    arena_release(frame->scratch[i]);
  frame->oversized_runs = 0;
}

static int64_t held_by_body(const Frame *body) {
  int64_t held = held_bytes(body);
  for (int turn = 0; turn < 2; turn++)
    held += (int64_t)(arena_held(body->results[turn]) + arena_held(body->spares[turn]));
  for (int i = 0; i < body->piece_frames.count; i++)
    held += held_bytes(body->piece_frames.items[i]);
  for (int i = 0; i < body->program->bodies.count; i++)
    held += held_by_body(body->bodies[i]);
  return held;
}

// A body that runs trims itself. This is for the branch that is no longer taken.
static void trim_unused_bodies(Frame *frame) {
  for (int i = 0; i < frame->program->bodies.count; i++) {
    Frame *body = frame->bodies[i];
    if (body->unused_runs > PATIENCE_IN_RUNS || body->unused_runs++ < PATIENCE_IN_RUNS) continue;
    if (is_oversized(held_by_body(body), 0)) frame_release(body);
  }
}

void frame_trim(Frame *frame) {
  trim_unused_bodies(frame);
  const int64_t needed = frame->bindings[0]->planned_bytes + frame->blocks->peak +
                         frame->scratch_peak * frame->thread_count;
  int64_t held = held_bytes(frame);
  for (int i = 0; !frame->bindings[0]->has_stages && i < frame->piece_frames.count; i++)
    held += held_bytes(frame->piece_frames.items[i]);
  frame->oversized_runs = is_oversized(held, needed) ? frame->oversized_runs + 1 : 0;
  if (frame->oversized_runs == PATIENCE_IN_RUNS ||
      (frame->oversized_runs && is_scarce(frame, held, needed)))
    release_working_memory(frame);
}

void frame_release(Frame *frame) {
  release_working_memory(frame);
  for (int turn = 0; turn < 2; turn++) {
    arena_release(frame->results[turn]);
    arena_release(frame->spares[turn]);
  }
  for (int i = 0; i < frame->program->bodies.count; i++)
    frame_release(frame->bodies[i]);
}

void recycle_arena(Arena *arena) {
  if (is_oversized((int64_t)arena_held(arena), (int64_t)arena_used(arena)))
    arena_release(arena);
  else
    arena_reset(arena);
}
