// One call of a custom operator. Each service that it is offered has a guard of its own, so that
// running out of memory comes back to it as a failure, and never jumps over its frames.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "custom/builtin.h"

typedef struct {
  gimbal_call services; // First, so that they can find the rest
  RunContext *ctx;
  bool *is_made; // For each output
  Lock lock;     // For the arenas, since the operator may call from several threads
  atomic_bool is_starved;
} Call;

// Takes over the status, and says whether it was success.
static bool report(Call *call, Status status, gimbal_failure *failure) {
  if (!status) return true;
  if (status_code(status) == OUT_OF_MEMORY) call->is_starved = true;
  failure->code = (gimbal_code)status_code(status);
  snprintf(failure->message, sizeof failure->message, "%s", status_message(status));
  status_free(status);
  return false;
}

static Status exclusively(Call *call, Status (*work)(void *context), void *context) {
  lock_acquire(&call->lock);
  Status status = guarded(work, context);
  lock_release(&call->lock);
  return status;
}

// ---- Outputs and memory

typedef struct {
  Call *call;
  size_t index;
  ElementType type;
  const int64_t *shape;
  int rank;
  void *data;
} Request;

// The optimizer and the memory plan rely on what `describe` said.
static Status require_promise(const Request *request) {
  const gimbal_custom_node *node = &request->call->services.node;
  const gimbal_array *promised = &node->outputs[request->index];
  if (promised->type && promised->type != (gimbal_type)request->type)
    return fail(RUN_FAILED, "it is %s, but was described as %s", type_name(request->type),
                type_name((ElementType)promised->type));
  if (promised->rank >= 0 && promised->rank != request->rank)
    return fail(RUN_FAILED, "it has %d axes, but was described with %d", request->rank,
                promised->rank);
  for (int axis = 0, input, along; axis < promised->rank; axis++) {
    int64_t size = promised->shape[axis];
    if (axis_of_code(node, size, &input, &along)) size = node->inputs[input].shape[along];
    if (size >= 0 && size != request->shape[axis])
      return fail(RUN_FAILED, "axis %d has the size %" PRId64 ", but was described with %" PRId64,
                  axis, request->shape[axis], size);
  }
  return OK;
}

static Status make_output(void *context) {
  Request *request = context;
  RunContext *ctx = request->call->ctx;
  if (!type_is_valid(request->type))
    return fail(RUN_FAILED, "%d is not an element type", request->type);
  TRY(status_recode(tensor_check_shape(request->type, request->rank, request->shape), RUN_FAILED));
  Tensor *output = request->index < (size_t)ctx->output_count ? ctx->outputs[request->index] : NULL;
  if (output) {
    if (request->call->is_made[request->index]) return fail(RUN_FAILED, "it is there already");
    TRY(require_promise(request));
    if (!output->type || (output->count && !output->data))
      TRY(run_allocate(ctx, (int)request->index, request->type, request->rank, request->shape));
    request->call->is_made[request->index] = true;
  } else {
    output = tensor_new(ctx->scratch, request->type, request->rank, request->shape);
  }
  request->data = output->count ? output->data : arena_buffer(ctx->scratch, 1, 1);
  if (request->type == TYPE_STRING) memset(request->data, 0, tensor_bytes(output));
  return OK;
}

static void *serve_output(gimbal_call *services, size_t index, gimbal_type type,
                          const int64_t *shape, int rank, gimbal_failure *failure) {
  Request request = {.call = (Call *)services,
                     .index = index,
                     .type = (ElementType)type,
                     .shape = shape,
                     .rank = rank};
  Status status = exclusively(request.call, make_output, &request);
  report(request.call, status_prefix(status, "output %zu cannot be made: ", index), failure);
  return request.data;
}

typedef struct {
  Arena *arena;
  size_t bytes;
  void *memory;
} Allocation;

static Status allocate(void *context) {
  Allocation *allocation = context;
  if (allocation->bytes > INT64_MAX) return fail_out_of_memory(allocation->bytes);
  allocation->memory = arena_buffer(allocation->arena, (int64_t)allocation->bytes, 1);
  return OK;
}

static void *serve_memory(gimbal_call *services, size_t bytes, gimbal_failure *failure) {
  Call *call = (Call *)services;
  Allocation allocation = {call->ctx->scratch, bytes};
  report(call, exclusively(call, allocate, &allocation), failure);
  return allocation.memory;
}

// ---- Threads

typedef struct {
  void (*task)(void *context, size_t begin, size_t end);
  void *context;
} Loop;

static void run_range(void *context, int64_t begin, int64_t end, int worker) {
  const Loop *loop = context;
  loop->task(loop->context, begin, end);
}

static void serve_threads(gimbal_call *services, size_t count,
                          void (*task)(void *context, size_t begin, size_t end), void *context) {
  pool_run_ranges(((Call *)services)->ctx->pool, (int64_t)count, 1, run_range,
                  &(Loop){task, context});
}

// ---- Gimbal's own operators

typedef struct {
  Call *call;
  const gimbal_custom_node *node;
} Borrowing;

static Status keep_borrowed_strings(void *context) {
  const Borrowing *borrowing = context;
  for (size_t i = 0; i < borrowing->node->output_count; i++) {
    const gimbal_array *output = &borrowing->node->outputs[i];
    if (output->name && output->type == GIMBAL_STRING)
      tensor_keep_strings(
          borrowing->call->ctx->scratch,
          &(Tensor){.type = TYPE_STRING, .count = (int64_t)output->count, .data = output->data});
  }
  return OK;
}

static Status borrow(Arena *scratch, void *context) {
  Borrowing *borrowing = context;
  const RunContext *ctx = borrowing->call->ctx;
  arena_set_budget(scratch, arena_budget(ctx->scratch));
  TRY(builtin_run(scratch, ctx->pool, borrowing->node));
  return exclusively(borrowing->call, keep_borrowed_strings, borrowing);
}

static bool serve_builtin(gimbal_call *services, const gimbal_custom_node *node,
                          gimbal_failure *failure) {
  Borrowing borrowing = {(Call *)services, node};
  Status status = with_scratch(borrow, &borrowing);
  return report(borrowing.call, status_prefix(status, "%s: ", node->op_type), failure);
}

// ---- The call

// An output that nothing reads need not be made.
static Status finish_outputs(const Call *call, const Node *node) {
  RunContext *ctx = call->ctx;
  for (int i = 0; i < ctx->output_count; i++) {
    Tensor *output = ctx->outputs[i];
    if (!output) continue;
    if (call->is_made[i])
      tensor_keep_strings(ctx->lasting, output);
    else if (node->outputs[i]->uses)
      return fail(RUN_FAILED, "the operator did not make output %d", i);
    else if (!output->type)
      TRY(run_allocate(ctx, i, TYPE_F32, 1, &(int64_t){0}));
  }
  return OK;
}

Status custom_run(RunContext *ctx, const void *state) {
  const Custom *custom = state;
  gimbal_array *inputs = NEW_BUFFER(ctx->scratch, gimbal_array, ctx->input_count);
  for (int i = 0; i < ctx->input_count; i++)
    inputs[i] = ctx->inputs[i] ? array_of_tensor(custom->node.inputs[i].name, ctx->inputs[i])
                               : custom->node.inputs[i];
  Call call = {.services = {.node = custom->node,
                            .output = serve_output,
                            .allocate = serve_memory,
                            .parallel_for = serve_threads,
                            .run_builtin = serve_builtin},
               .ctx = ctx,
               .is_made = NEW_ARRAY(ctx->scratch, bool, ctx->output_count),
               .lock = LOCK_READY};
  call.services.node.inputs = inputs;
  gimbal_failure failure;
  failure_start(&failure, RUN_FAILED);
  Status status = custom->op.compute(custom->state, &call.services, &failure)
                      ? finish_outputs(&call, custom->source)
                      : failure_status(&failure);
  return call.is_starved ? status_recode(status, OUT_OF_MEMORY) : status;
}
