// Where a session gets its weights, in the format that each kernel wants. A weight is packed once
// in a session, held once in a process, and with a cache folder mapped from a file.
#pragma once

#include "base/log.h"
#include "kernels/matmul/packed.h"
#include "platform/mapping.h"
#include "tensor/tensor.h"

typedef struct WeightStore WeightStore;

typedef struct {
  Pool *pool;
  Arena *scratch;           // Lasts until store_finish
  BytesList sources;        // The model's bytes and those of its data files
  const char *cache_folder; // Or NULL
  int64_t cache_limit;      // The bytes that the folder may hold
  const Log *log;
} StoreOptions;

// The weights last as long as `arena`, and count against its budget.
WeightStore *store_new(Arena *arena, const StoreOptions *options);

enum { MOST_SOURCE_TENSORS = 4 };

// The result of `pack` may depend only on the format, the parameters, the tensors' types and bytes,
// and the instruction set. It is called only if no equal request has been served.
typedef struct {
  const char *format;
  const int64_t *parameters;
  int parameter_count;
  const Tensor *tensors[MOST_SOURCE_TENSORS]; // Any may be NULL.
  Packed (*pack)(const Packer *packer, const void *context);
  const void *context;
} WeightRequest;

#define PARAMETERS(...)                                                                            \
  .parameters = (const int64_t[]){__VA_ARGS__},                                                    \
  .parameter_count = COUNT_OF(((const int64_t[]){__VA_ARGS__}))

const Packed *store_get(WeightStore *store, const WeightRequest *request);

// After the last request, and once the model's files are known not to have changed: brings the
// cache file up to date. If that fails, the log says why.
void store_finish(WeightStore *store);
