// Rewrites of a working copy. None changes what a model means, or turns an error into an answer.
#pragma once

#include "base/interrupt.h"
#include "base/log.h"
#include "infer/inference.h"

// The values of gimbal_level.
typedef enum {
  LEVEL_DISABLE,
  LEVEL_BASIC,    // Folding and simplification
  LEVEL_EXTENDED, // Fusion
  LEVEL_ALL,      // Layout
} Level;

typedef struct {
  Level level;
  Tuning tuning;
  Pool *pool;
  Arena *weights; // For computed constants; lasts until the session has packed or copied them
  Arena *scratch; // Lasts as long as the optimization
  Interrupt interrupt;
  int64_t most_folded_bytes; // For the results of one node; 0 for no limit of the caller's
  const Log *log;            // Hears why a fusion did not apply; may be NULL
} OptimizeOptions;

// `inference` has been run on the model, with distinct axes, and is kept up to date.
// For a model that only the CPU will see: spares the folding of weights that it can read as they
// are.
Status optimize_before_folding(Model *model, Inference *inference, const OptimizeOptions *options);
// The rewrites that leave standard ONNX at the model's opset, which can be saved.
Status optimize_portable(Model *model, Inference *inference, const OptimizeOptions *options);
// Those of them that leave an exporter's shape arithmetic and its separate constants as they are,
// for tools that look for patterns in a saved model and edit them in place.
Status optimize_keeping_patterns(Model *model, Inference *inference,
                                 const OptimizeOptions *options);
// Says whether a provider would run a node that has just been added to the main graph.
typedef struct {
  bool (*takes)(void *context, const Node *node);
  void *context;
} Taker;

// Before partitioning: attention, normalizations and activations, of any floats but doubles, become
// one node each where that would be taken.
Status optimize_for_providers(Model *model, Inference *inference, const OptimizeOptions *options,
                              const Taker *taker);
// What follows them for the CPU: fusion and layout, in operators of DOMAIN_INTERNAL.
Status optimize_for_cpu(Model *model, Inference *inference, const OptimizeOptions *options);
