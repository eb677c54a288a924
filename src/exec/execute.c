#include "exec/execute.h"

#include "exec/joins.h"
#include "exec/trips.h"
#include "platform/system.h"

enum { POLL_NANOSECONDS = 50000000 };

// RunContext.host
typedef struct {
  Frame *frame;
  const BoundStep *bound;
  RunThread *thread;
  TripMemory *trips; // If the step has bodies
} StepCall;

static Status check_stop(RunThread *thread) {
  const RunControl *control = thread->control;
  if (control->terminate && atomic_load_explicit(control->terminate, memory_order_relaxed))
    return fail(TERMINATED, "the run was told to terminate");
  if (!control->interrupted || thread->index != 0) return OK;
  const int64_t now = system_nanoseconds();
  if (now < thread->next_poll) return OK;
  const bool is_first = thread->next_poll == 0;
  thread->next_poll = now + POLL_NANOSECONDS;
  if (is_first || !control->interrupted(control->interrupted_context)) return OK;
  return fail(TERMINATED, "the run was interrupted");
}

static Status place_in_arena(void *context, int output, const Tensor *shape, Location *location) {
  const ArenaSink *sink = context;
  if (!sink->homes || !sink->outputs[output] || !can_hold(sink->outputs[output], shape))
    sink->outputs[output] = tensor_new(sink->arena, shape->type, shape->rank, shape->dims);
  location->data = sink->outputs[output]->data;
  return OK;
}

static Status copy_to_arena(void *context, int output, const Tensor *value) {
  const ArenaSink *sink = context;
  if (sink->copies_contents)
    sink->outputs[output] = tensor_clone(sink->arena, value);
  else if (value->kind != KIND_TENSOR)
    sink->outputs[output] = arena_copy(sink->arena, value, sizeof *value);
  else
    sink->outputs[output] =
        tensor_of(sink->arena, value->type, value->rank, value->dims, value->data);
  return OK;
}

static bool update_at_home(void *context, int output, const Tensor *input) {
  const ArenaSink *sink = context;
  if (sink->homes[output] != input) return false;
  sink->outputs[output] = input;
  return true;
}

OutputSink arena_sink(ArenaSink *context) {
  return (OutputSink){.place = place_in_arena,
                      .copy = copy_to_arena,
                      .context = context,
                      .updates = context->homes ? update_at_home : NULL};
}

static Status call_body(RunContext *ctx, int index, const Tensor *const *inputs,
                        const Tensor *const *homes, const Tensor **outputs) {
  const StepCall *call = ctx->host;
  const Body *body = &call->frame->program->bodies.items[call->bound->step->first_body + index];
  Frame *frame = call->frame->bodies[call->bound->step->first_body + index];
  TRY(check_stop(call->thread));
  for (int i = 0; i < body->program->input_count; i++)
    frame->arguments[i] = inputs[i];
  for (int i = 0; i < body->program->capture_count; i++)
    frame->arguments[body->program->input_count + i] = call->bound->inputs[body->first_capture + i];
  trip_memory_review(call->trips, frame->arguments, body->program->input_count);

  frame->unused_runs = 0;
  frame->turn ^= 1;
  ArenaSink results = {frame->results[frame->turn], outputs, .homes = homes};
  for (int i = 0; homes && i < body->program->output_count; i++)
    outputs[i] = NULL;
  recycle_arena(results.arena);
  const OutputSink sink = arena_sink(&results);
  RunThread thread = *call->thread;
  thread.lasting = call->trips->current;
  Status status = frame_execute(frame, frame->arguments, &sink, &thread, NULL);
  call->thread->next_poll = thread.next_poll;
  return status;
}

static Status run_with_bodies(RunContext *ctx, StepCall *call) {
  const Step *step = call->bound->step;
  Arena *const *spares = call->frame->bodies[step->first_body]->spares;
  TripMemory trips = trip_memory_begin(ctx->lasting, spares);
  call->trips = &trips;
  Status status = step->operation.op->run(ctx, step->operation.state);
  call->trips = NULL;
  TRY(status);
  trip_memory_end(&trips, ctx->outputs, ctx->output_count);
  return OK;
}

static void *allocate_block(RunContext *ctx, int output, int64_t bytes) {
  const StepCall *call = ctx->host;
  Block *block = blocks_take(call->frame->blocks, bytes);
  call->frame->block_of[call->bound->step->writes[output]] = block;
  return block_memory(block);
}

// The last step computes straight into a large result whose shape it has only just found. The run
// cannot start over after that, since a second attempt might find another shape.
static Status place_late_results(const StepCall *call) {
  enum { FEWEST_BYTES = 1 << 14 };
  Frame *frame = call->frame;
  const Binding *binding = frame->bindings[0];
  const BoundStep *bound = call->bound;
  if (!frame->late_sink || bound != &binding->steps.items[binding->steps.count - 1]) return OK;
  for (int i = 0; i < bound->output_count; i++) {
    Tensor *output = bound->outputs[i];
    const int slot = bound->step->writes[i];
    if (!output || output->type == TYPE_STRING || tensor_bytes(output) < FEWEST_BYTES ||
        frame->is_updated[slot] || binding->knowledge[slot] != KNOWN_NOTHING)
      continue;
    for (int result = 0; result < frame->program->output_count && !output->data; result++) {
      if (frame->program->outputs[result] != slot) continue;
      Location *place = &frame->destinations[result];
      frame->can_restart = false;
      TRY(frame->late_sink->place(frame->late_sink->context, result, output, place));
      if (!place->device) output->data = place->data;
    }
  }
  return OK;
}

static void allocate_outputs(RunContext *ctx) {
  const StepCall *call = ctx->host;
  const Binding *binding = call->frame->bindings[0];
  const Step *step = call->bound->step;
  for (int i = 0; i < ctx->output_count; i++) {
    Tensor *output = ctx->outputs[i];
    if (!output || !binding->users[step->writes[i]]) continue;
    if (call->bound->shaping.deferred && output->data) continue; // It is a result
    const Tensor *state =
        call->frame->is_updated[step->writes[i]] ? ctx->inputs[step_state_input(step, i)] : NULL;
    output->data = state && can_hold(state, output) ? state->data
                                                    : allocate_block(ctx, i, tensor_bytes(output));
  }
}

static Status compute(StepCall *call, Arena *scratch) {
  static const Runner runner = {allocate_block, call_body};
  const BoundStep *bound = call->bound;
  const Operation *operation = &bound->step->operation;
  RunContext ctx = {bound->input_count,
                    bound->output_count,
                    bound->inputs,
                    bound->outputs,
                    NULL,
                    call->thread->pool,
                    scratch,
                    call->thread->lasting,
                    &runner,
                    call};
  if (bound->step->body_count) return run_with_bodies(&ctx, call);

  Shaping shaping = bound->shaping;
  if (shaping.deferred)
    TRY(operation_shape(operation, scratch, bound->inputs, bound->outputs, &shaping));
  if (operation->op->flags & OP_VIEW) return operation_compute(operation, &shaping, &ctx);
  if (bound->shaping.deferred && !shaping.deferred) TRY(place_late_results(call));
  if (bound->takes_blocks && !shaping.deferred) allocate_outputs(&ctx);
  if (bound->views) apply_input_views(bound, &ctx);
  return operation_run(operation, &shaping, &ctx);
}

Status step_execute(Frame *frame, const BoundStep *bound, RunThread *thread, Arena *scratch) {
  const RunControl *control = thread->control;
  const Node *node = bound->step->operation.node;
  TRY(check_stop(thread));
  const int64_t start = control->observe ? system_nanoseconds() : 0;
  Status status = bound->stage
                      ? stage_execute(frame, bound, thread, scratch)
                      : status_in_node(compute(&(StepCall){frame, bound, thread}, scratch), node);
  if (scratch == frame->scratch[0])
    frame->scratch_peak = max_i64(frame->scratch_peak, (int64_t)arena_used(scratch));
  arena_reset(scratch);
  TRY(status);
  if (control->observe && !bound->stage)
    control->observe(control->observe_context,
                     &(StepReport){node, start, system_nanoseconds(), thread->index, bound->inputs,
                                   bound->outputs});

  for (int i = 0; i < bound->releases.count; i++) {
    const int slot = bound->releases.items[i];
    if (--frame->users[slot] == 0 && frame->block_of[slot])
      blocks_give(frame->blocks, frame->block_of[slot]);
  }
  return OK;
}

// True if the slot is `uses` times an output, and only steps on that device read or write it.
static bool can_stay_on(const Program *program, int slot, const Device *device, int uses) {
  for (int i = 0; i < program->output_count; i++)
    uses -= program->outputs[i] == slot;
  for (int index = 0; uses == 0 && index < program->steps.count; index++) {
    const Step *step = &program->steps.items[index];
    if (step->operation.op->flags & OP_READS_SHAPE && step->reads[0] == slot) continue;
    for (int i = 0; step->operation.device != device && i < step->read_count; i++)
      if (step->reads[i] == slot) return false;
    for (int i = 0; step->operation.device != device && i < step->operation.node->output_count; i++)
      if (step->writes[i] == slot) return false;
  }
  return uses == 0;
}

static Location host_block(Frame *frame, const Tensor *shape) {
  return (Location){block_memory(blocks_take(frame->blocks, tensor_bytes(shape)))};
}

static void locate(Tensor *tensor, Location location) {
  tensor->data = location.data;
  tensor->device = location.device;
}

static Status place_inputs(Frame *frame, const Tensor *const *inputs) {
  const Program *program = frame->program;
  for (int slot = 0; slot < program->input_count + program->capture_count; slot++) {
    const Tensor *input = inputs[slot];
    Location location = {input->data, input->device};
    if (input->device && !can_stay_on(program, slot, input->device, 0)) {
      location = host_block(frame, input);
      TRY(device_copy(NULL, location.data, input->device, input->data, tensor_bytes(input)));
    }
    if (input->kind != KIND_TENSOR) frame->bindings[0]->tensors[slot] = *input;
    locate(&frame->bindings[0]->tensors[slot], location);
  }
  return OK;
}

// Says whether the run overwrites any input.
static bool offer_updates(Frame *frame, const Tensor *const *inputs, const OutputSink *sink) {
  const Binding *binding = frame->bindings[0];
  bool overwrites = false;
  for (int i = 0; sink->updates && i < binding->updates.count; i++) {
    const Update *update = &binding->updates.items[i];
    const Tensor *state = inputs[update->input];
    if (state->kind != KIND_TENSOR || state->type == TYPE_STRING) continue;
    // A deferred step compares the shapes once it has them, and has its outputs on the host.
    const bool may_fit =
        binding->knowledge[update->after] == KNOWN_NOTHING
            ? !state->device
            : can_hold(&binding->tensors[update->before], &binding->tensors[update->after]);
    if (may_fit && sink->updates(sink->context, update->output, state))
      overwrites = frame->is_updated[update->after] = true;
  }
  return overwrites;
}

static Status place_results(Frame *frame, const OutputSink *sink) {
  const Program *program = frame->program;
  Binding *binding = frame->bindings[0];
  int64_t bytes = 0;
  for (int i = 0; i < program->output_count; i++) {
    if (binding->result_roots[i] == NO_SLOT) continue;
    const Tensor *shape = &binding->tensors[program->outputs[i]];
    if (!frame->is_updated[binding->result_roots[i]])
      bytes = saturating_add(bytes, tensor_bytes(shape));
    if (!budget_has_room(frame->budget, bytes))
      return status_suffix(fail_out_of_memory(bytes), ", for the run's results");
    frame->can_restart = false;
    TRY(sink->place(sink->context, i, shape, &frame->destinations[i]));
    frame->can_restart = true;
    Location location = frame->destinations[i];
    if (!location.data ||
        (location.device && !can_stay_on(program, program->outputs[i], location.device, 1)))
      location = host_block(frame, shape);
    locate(&binding->tensors[binding->result_roots[i]], location);
  }
  for (int i = 0; i < binding->aliases.count; i++) {
    const Alias *alias = &binding->aliases.items[i];
    binding->tensors[alias->slot].data = binding->tensors[alias->root].data;
  }
  return OK;
}

// Copies the results that were not computed where they belong.
static Status finish_results(const Frame *frame, const OutputSink *sink) {
  const Binding *binding = frame->bindings[0];
  for (int i = 0; i < frame->program->output_count; i++) {
    const Tensor *value = &binding->tensors[frame->program->outputs[i]];
    Location *target = &frame->destinations[i];
    if (value->kind != KIND_TENSOR || value->type == TYPE_STRING)
      TRY(sink->copy(sink->context, i, value));
    else if (binding->result_roots[i] == NO_SLOT && !target->data)
      TRY(sink->place(sink->context, i, value, target));
    if (target->data && (target->data != value->data || target->device != value->device))
      TRY(device_copy(target->device, target->data, value->device, value->data,
                      tensor_bytes(value)));
  }
  return OK;
}

// A language model's weights sweep the caches at every token, so each step would otherwise begin by
// waiting for its own description.
static void prefetch_step(const BoundStep *bound) {
  __builtin_prefetch(bound->step->operation.state);
  __builtin_prefetch(bound->step->operation.op);
  for (int i = 0; i < bound->input_count; i++)
    __builtin_prefetch(bound->inputs[i]);
  for (int i = 0; i < bound->output_count; i++)
    __builtin_prefetch(bound->outputs[i]);
}

static Status steps_execute_in_order(Frame *frame, RunThread *thread) {
  const BoundStep *steps = frame->bindings[0]->steps.items;
  const int count = frame->bindings[0]->steps.count;
  for (int i = 0; i < count; i++) {
    if (i + 2 < count) {
      __builtin_prefetch(steps[i + 2].step);
      __builtin_prefetch(steps[i + 2].inputs);
      prefetch_step(&steps[i + 1]);
    }
    TRY(step_execute(frame, &steps[i], thread, frame->scratch[0]));
  }
  return OK;
}

Status frame_execute(Frame *frame, const Tensor *const *inputs, const OutputSink *sink,
                     RunThread *threads, Pool *branches) {
  frame->can_restart = true;
  frame->late_sink = branches ? NULL : sink;
  for (int i = 0; i < frame->program->output_count; i++)
    frame->destinations[i] = (Location){0};
  TRY(frame_bind(frame, inputs));
  TRY(place_inputs(frame, inputs));
  const bool overwrites = offer_updates(frame, inputs, sink);
  TRY(place_results(frame, sink));
  frame->can_restart = !overwrites;
  const Binding *binding = frame->bindings[0];
  if (!binding->steps.count) TRY(check_stop(threads));
  TRY(branches ? steps_execute_in_parallel(frame, threads, branches)
               : steps_execute_in_order(frame, threads));
  frame->can_restart = false;
  TRY(finish_results(frame, sink));
  frame_trim(frame);
  return OK;
}
