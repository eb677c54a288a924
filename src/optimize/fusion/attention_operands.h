// Finds where the queries, keys and values of a spelled-out attention lie, behind the nodes that
// only copy them: transposes, constant factors, widening Casts, and the repetition of heads.
#pragma once

#include "ops/attention/fused_attention.h"
#include "optimize/match.h"

// Axis i of the operand is axis order[i] of `source`.
typedef struct {
  Value *source;
  int64_t order[ATTENTION_RANK];
  // A Reshape on the way fails for an empty source, since a 0 in its target copies another axis.
  bool refuses_empty;
  int64_t groups;  // How often each head of the source counts
  Value *repeated; // Or NULL: the value in which the heads are repeated
  Value *distinct; // What that was made from,
  int head_axis;   // and the axis along which it is longer
  Value
      *shape; // Or NULL: that of `repeated`, if only a run can tell how the source broadcasts to it
} Operand;

typedef struct {
  Rewriter *rewriter;
  int rank;
  double *scale;     // Takes in constant factors; NULL to stop at them
  bool takes_halves; // The source may be float16 or bfloat16
} Peeling;

static inline Operand plain_operand(Value *value) {
  return (Operand){.source = value, .order = {0, 1, 2, 3}, .groups = 1};
}

// If the value is other floats of the rank times or over a constant, moves to those.
bool peel_factor(const Peeling *peeling, Value **value);
// Looks through all but a repetition of heads.
void peel_operand(const Peeling *peeling, Operand *operand);
// Looks through one repetition and what lies behind it, if the operand's source is one.
bool peel_repeated_heads(const Peeling *peeling, Operand *operand);
// Lets the Shape nodes that measure the repeated heads do without them.
Status measure_distinct_heads(Rewriter *rewriter, const Operand *operand);
