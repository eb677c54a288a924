// A partition's weights on the device. The queue has been entered for each of these calls.
#pragma once

#include "gpu/pool.h"

// A weight with its elements in the order that a kernel or a library wants.
typedef struct Rearranged {
  size_t index; // Of the original
  Move move;
  void *buffer;
  struct Rearranged *next;
} Rearranged;

typedef struct {
  Pool *pool;
  void **buffers; // By the index of the operand
  int *readers;   // Likewise: how many inputs of nodes it is
  size_t count;
  Rearranged *rearranged;
} Weights;

// They are released even after a failure.
bool weights_upload(Weights *weights, Pool *pool, Stream *stream, const gimbal_partition *partition,
                    gimbal_failure *failure);
void weights_release(Weights *weights);

// Finds the copy, or has a kernel of move.cl make it.
bool weights_rearrange(Weights *weights, Stream *stream, Kernel kernel, const gimbal_tensor *weight,
                       const Move *move, void **buffer, gimbal_failure *failure);
// For a weight that its one reader will only ever want rearranged.
void weights_drop_original(Weights *weights, size_t index);
