// Quantization, and measuring what it or any other change does to a model's answers.
#pragma once

#include "session/session.h"

// The values of gimbal_quantization.
typedef enum { METHOD_DYNAMIC, METHOD_STATIC, METHOD_INT4 } Method;

typedef struct {
  size_t count;
  // Fills an entry for each input that a run needs. The tensors and the name live in `arena`.
  Status (*load)(void *context, const char *stage, size_t index, Arena *arena,
                 const Tensor **inputs, const char **name);
  void *context;
} Samples;

typedef struct {
  Method method;
  double percentile;
  LIST(const char *) kept_nodes;
  bool (*is_wanted)(void *user, const char *node, const char *op_type); // May be NULL
  void *user;
  bool skips_measuring; // The result then has only its model
} QuantizeOptions;

// How far a tensor is from its reference, summed over samples.
typedef struct {
  const char *name;
  const NodeOrigin *origin; // Of the node that makes it, or NULL
  const char *mismatch;     // If the types or shapes differ: how
  double squared_error, squared_reference, largest_error;
} Deviation;

typedef LIST(Deviation) DeviationList;

// The norm of the difference over that of the reference; infinite for a mismatch.
double deviation_relative(const Deviation *deviation);

typedef struct {
  Model *model;
  size_t size_before, size_after;
  bool per_channel;
  DeviationList outputs;
  // Each quantized node alone, on its float inputs; the worst first.
  DeviationList layers;
} Quantized;

// The result's model lives in `model_arena` and borrows from the original; the rest is in `arena`.
Status quantize_model(Arena *arena, Arena *model_arena, const Model *model,
                      const QuantizeOptions *options, const Samples *samples, Quantized *result);

typedef struct {
  DeviationList outputs;
  DeviationList tensors; // Those that both models name alike, in the first one's order
} Comparison;

// `inputs` follows the first model's signature, and reaches the second by name.
Status compare_models(Arena *arena, const Model *first, const Model *second,
                      const Tensor *const *inputs, Comparison *comparison);
