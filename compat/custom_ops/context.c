// One call of a kernel, and what it can ask for meanwhile.
#include "allocator.h"
#include "custom_ops/custom_op.h"
#include "exceptions.h"
#include "value.h"

#include <stdlib.h>
#include <string.h>

// ---- The call

static OrtStatus *take_inputs(OrtKernelContext *context) {
  const OrtKernelInfo *info = context->info;
  for (size_t i = 0; i < info->node.input_count; i++) {
    const gimbal_array *input = &context->call->node.inputs[i];
    const gimbal_type wanted = info->node.inputs[i].type;
    if (!input->name) continue;
    if (input->type != wanted)
      return failure(CODE_INVALID_GRAPH, "input %zu (\"%s\") is %s, but the operator takes %s", i,
                     input->name, gimbal_type_name(input->type), gimbal_type_name(wanted));
    if (info->constants[i])
      context->inputs[i] = value_retain(info->constants[i]);
    else
      TRY(value_of_array(input, false, &context->inputs[i]));
  }
  return NULL;
}

static OrtStatus *call_compute(void *argument) {
  OrtKernelContext *context = argument;
  const OrtKernelInfo *info = context->info;
  TRY(take_inputs(context));
  if (MEMBER_SINCE(info->op, 16, compute_checked))
    return info->op->compute_checked(info->kernel, context);
  info->op->compute(info->kernel, context);
  return NULL;
}

// The value goes before the engine looks at the strings.
static OrtStatus *hand_over_strings(gimbal_call *call, const OrtValue *value,
                                    gimbal_string *strings) {
  size_t total;
  gimbal_failure reason;
  TRY(GetStringTensorDataLength(value, &total));
  char *bytes = call->allocate(call, total + 1, &reason);
  if (!bytes) return translate_failure(&reason);
  borrow_strings(value, strings);
  for (size_t i = 0; i < gimbal_value_count(engine_value(value)); bytes += strings[i++].size)
    strings[i].bytes = memcpy(bytes, strings[i].bytes, strings[i].size);
  return NULL;
}

OrtStatus *run_kernel(const OrtKernelInfo *info, gimbal_call *call) {
  const size_t input_count = call->node.input_count, output_count = call->node.output_count;
  OrtValue **values = calloc(input_count + 2 * output_count, sizeof(void *));
  if (!values) return allocated(NULL);
  OrtKernelContext context = {.call = call,
                              .info = info,
                              .inputs = values,
                              .outputs = values + input_count,
                              .strings = (gimbal_string **)(values + input_count + output_count)};
  OrtStatus *status = call_catching(call_compute, &context);
  if (status && !GetErrorCode(status)) {
    ReleaseStatus(status);
    status = NULL;
  }
  for (size_t i = 0; !status && i < output_count; i++)
    if (context.strings[i])
      status = hand_over_strings(call, context.outputs[i], context.strings[i]);
  for (size_t i = 0; i < input_count + output_count; i++)
    ReleaseValue(values[i]);
  free(values);
  return status;
}

// ---- Inputs and outputs

OrtStatus *KernelContext_GetInputCount(const OrtKernelContext *context, size_t *count) {
  return KernelInfo_GetInputCount(context->info, count);
}
OrtStatus *KernelContext_GetOutputCount(const OrtKernelContext *context, size_t *count) {
  return KernelInfo_GetOutputCount(context->info, count);
}

OrtStatus *KernelContext_GetInput(const OrtKernelContext *context, size_t index,
                                  const OrtValue **value) {
  *value = index < context->info->node.input_count ? context->inputs[index] : NULL;
  return NULL;
}

// A kernel that declares an alias expects its input's elements in the output.
static void copy_aliased_input(const OrtKernelContext *context, size_t index) {
  const int aliased = context->info->aliased_inputs[index];
  const gimbal_value *input = aliased < 0 ? NULL : engine_value(context->inputs[aliased]);
  const gimbal_value *output = engine_value(context->outputs[index]);
  const size_t bytes = gimbal_value_bytes(output);
  if (input && bytes && gimbal_value_bytes(input) == bytes)
    memcpy(gimbal_value_data(output), gimbal_value_data(input), bytes);
}

static OrtStatus *make_output(OrtKernelContext *context, size_t index, const int64_t *shape,
                              size_t rank) {
  if (rank > GIMBAL_MAX_RANK)
    return failure(CODE_INVALID_ARGUMENT, "output %zu has %zu axes, but at most %d are supported",
                   index, rank, GIMBAL_MAX_RANK);
  gimbal_failure reason;
  const gimbal_type type = context->info->node.outputs[index].type;
  void *data = context->call->output(context->call, index, type, shape, (int)rank, &reason);
  if (!data) return translate_failure(&reason);
  gimbal_value **value = (gimbal_value **)&context->outputs[index];
  if (type == GIMBAL_STRING) {
    TRY(translate(gimbal_value_new(type, shape, rank, value)));
    context->strings[index] = data;
    return NULL;
  }
  TRY(translate(gimbal_value_wrap(type, shape, rank, data, SIZE_MAX, value)));
  copy_aliased_input(context, index);
  return NULL;
}

OrtStatus *KernelContext_GetOutput(OrtKernelContext *context, size_t index, const int64_t *shape,
                                   size_t rank, OrtValue **value) {
  const gimbal_custom_node *node = &context->info->node;
  *value = NULL;
  if (index >= node->output_count || !node->outputs[index].name) return NULL;
  const gimbal_value *made = engine_value(context->outputs[index]);
  if (!made)
    TRY(make_output(context, index, shape, rank));
  else if (gimbal_value_rank(made) != rank ||
           (rank && memcmp(gimbal_value_shape(made), shape, rank * sizeof *shape) != 0))
    return failure(CODE_RUNTIME_EXCEPTION, "output %zu has been made with another shape", index);
  *value = context->outputs[index];
  return NULL;
}

// A kernel is never shown the caller's own buffers.
OrtStatus *KernelContext_GetPreallocatedOutput(const OrtKernelContext *context, size_t index,
                                               OrtValue **value) {
  *value = NULL;
  if (index < context->info->node.output_count) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "the node has no output %zu", index);
}

// ---- Threads

typedef struct {
  void (*task)(void *user, size_t index);
  void *user;
  size_t count, batches;
  _Atomic(OrtStatus *) status; // The first exception
} Loop;

typedef struct {
  const Loop *loop;
  size_t begin, end;
} Stretch;

static size_t start_of_batch(const Loop *loop, size_t batch) {
  const size_t longer = loop->count % loop->batches;
  return batch * (loop->count / loop->batches) + (batch < longer ? batch : longer);
}

static OrtStatus *call_tasks(void *context) {
  const Stretch *stretch = context;
  for (size_t index = stretch->begin; index < stretch->end; index++)
    stretch->loop->task(stretch->loop->user, index);
  return NULL;
}

static void run_batches(void *context, size_t begin, size_t end) {
  Loop *loop = context;
  Stretch stretch = {loop, start_of_batch(loop, begin), start_of_batch(loop, end)};
  OrtStatus *status = loop->status ? NULL : call_catching(call_tasks, &stretch);
  if (status && !atomic_compare_exchange_strong(&loop->status, &(OrtStatus *){0}, status))
    ReleaseStatus(status);
}

OrtStatus *KernelContext_ParallelFor(const OrtKernelContext *context,
                                     void (*task)(void *user, size_t index), size_t count,
                                     size_t batches, void *user) {
  if (!context) return failure(CODE_RUNTIME_EXCEPTION, "the kernel's context is NULL");
  if (!task || !count) return NULL;
  Loop loop = {task, user, count, batches && batches < count ? batches : count};
  context->call->parallel_for(context->call, loop.batches, run_batches, &loop);
  return loop.status;
}

// ---- Memory, logging and streams

OrtStatus *KernelContext_GetAllocator(const OrtKernelContext *context, const OrtMemoryInfo *memory,
                                      OrtAllocator **allocator) {
  *allocator = NULL;
  if (!is_providers(memory)) return GetAllocatorWithDefaultOptions(allocator);
  return failure(CODE_INVALID_ARGUMENT, "a custom operator has no memory of the kind \"%s\"",
                 memory->name);
}

// The kernel gives it back to the allocator.
OrtStatus *KernelContext_GetScratchBuffer(const OrtKernelContext *context,
                                          const OrtMemoryInfo *memory, size_t bytes,
                                          void **buffer) {
  OrtAllocator *allocator;
  *buffer = NULL;
  TRY(KernelContext_GetAllocator(context, memory, &allocator));
  return AllocatorAlloc(allocator, bytes, buffer);
}

OrtStatus *KernelContext_GetLogger(const OrtKernelContext *context, const OrtLogger **logger) {
  return KernelInfo_GetLogger(context->info, logger);
}

OrtStatus *KernelContext_GetGPUComputeStream(const OrtKernelContext *context, void **stream) {
  *stream = NULL;
  return NULL;
}
OrtStatus *KernelContext_GetSyncStream(const OrtKernelContext *context, OrtSyncStream **stream) {
  *stream = NULL;
  return NULL;
}
OrtStatus *KernelContext_GetResource(const OrtKernelContext *context, int version, int id,
                                     void **resource) {
  *resource = NULL;
  return failure(CODE_INVALID_ARGUMENT, "the CPU has no stream, and so no resource %d", id);
}
