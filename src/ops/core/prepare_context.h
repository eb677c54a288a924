// What an operator's `prepare` works with.
#pragma once

#include "graph/graph.h"

// A session's choices among kernels.
typedef struct {
  bool winograd;  // Fewer multiplications, for more rounding and up to twice the memory in weights
  bool may_round; // Products may round their operands to bfloat16
  bool maps_weights; // They come from a cache file
} Tuning;

typedef struct {
  const Node *node;
  const struct Fact *const *facts; // Of the inputs, as far as known: hints for choosing a kernel
  unsigned weights;                // The operator's
  Tuning tuning;
  struct WeightStore *store; // See packing.h
  Arena *arena;              // Lasts as long as the session
  Arena *scratch;            // Reset after the call
  // Bit i: the state now holds all that `run` needs of input i's elements. Their memory is then
  // released, and the input arrives with its shape but without data.
  unsigned consumed;
} PrepareContext;

// NULL if the input is absent or not constant. The elements may be misaligned, and are gone after
// the session is made. No rule has checked this tensor yet. Of the operator's `weights`, a float
// one may arrive as the 16-bit one that it stands for.
const Tensor *prepare_constant(const PrepareContext *ctx, int index);
