#include "gpu/weights.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/operators/operators.h"

static bool upload(Weights *weights, Stream *stream, const gimbal_operand *operand,
                   gimbal_failure *failure) {
  if (!operand || !operand->is_weight || weights->readers[operand->index]++) return true;
  size_t count = 1;
  for (size_t axis = 0; axis < operand->rank; axis++)
    count *= operand->shape[axis];
  const bool has_nibbles = operand->type == GIMBAL_UINT4 || operand->type == GIMBAL_INT4;
  size_t bytes = has_nibbles ? (count + 1) / 2 : count * element_size(operand->type);
  void **buffer = &weights->buffers[operand->index];
  return !bytes || (pool_take(weights->pool, FOR_WEIGHTS, &bytes, buffer, failure) &&
                    stream_copy(stream, (Address){*buffer}, (Address){(void *)operand->weights},
                                bytes, GIMBAL_TO_DEVICE, failure) &&
                    stream_finish(stream, failure));
}

bool weights_upload(Weights *weights, Pool *pool, Stream *stream, const gimbal_partition *partition,
                    gimbal_failure *failure) {
  *weights = (Weights){pool, calloc(partition->operand_count + 1, sizeof(void *)),
                       calloc(partition->operand_count + 1, sizeof(int))};
  if (!weights->buffers || !weights->readers) return report_no_memory(failure);
  weights->count = partition->operand_count;
  for (size_t index = 0; index < partition->node_count; index++)
    for (size_t i = 0; i < partition->nodes[index].input_count; i++)
      if (!upload(weights, stream, partition->nodes[index].inputs[i], failure)) return false;
  return true;
}

void weights_release(Weights *weights) {
  for (size_t i = 0; i < weights->count; i++)
    pool_give(weights->pool, weights->buffers[i]);
  for (Rearranged *copy = weights->rearranged, *next; copy; copy = next) {
    next = copy->next;
    pool_give(weights->pool, copy->buffer);
    free(copy);
  }
  free(weights->buffers);
  free(weights->readers);
}

void weights_drop_original(Weights *weights, size_t index) {
  pool_give(weights->pool, weights->buffers[index]);
  weights->buffers[index] = NULL;
}

bool weights_rearrange(Weights *weights, Stream *stream, Kernel kernel, const gimbal_tensor *weight,
                       const Move *move, void **buffer, gimbal_failure *failure) {
  for (const Rearranged *copy = weights->rearranged; copy; copy = copy->next) {
    *buffer = copy->buffer;
    if (copy->index == weight->index && !memcmp(&copy->move, move, sizeof *move)) return true;
  }
  Rearranged *copy = malloc(sizeof *copy);
  if (!copy) return report_no_memory(failure);
  Arguments arguments = {.count = element_count(weight), .of.move = *move};
  void *buffers[OPERAND_COUNT] = {[SOURCE] = weights->buffers[weight->index]};
  const int groups = (arguments.count + kernel.most_threads - 1) / kernel.most_threads;
  if (!pool_take(weights->pool, FOR_WEIGHTS, &(size_t){weight->bytes}, &buffers[TARGET], failure) ||
      !stream_launch(stream, kernel.handle, groups, kernel.most_threads, &arguments, buffers,
                     failure) ||
      !stream_finish(stream, failure)) {
    pool_give(weights->pool, buffers[TARGET]);
    free(copy);
    return false;
  }
  *copy = (Rearranged){weight->index, *move, buffers[TARGET], weights->rearranged};
  weights->rearranged = copy;
  *buffer = copy->buffer;
  return true;
}
