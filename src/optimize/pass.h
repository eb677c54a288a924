// What a pass works with. A pass is called for the main graph and for each nested one, sets
// `changed` (the helpers here do), and leaves the nodes in order. Dead code is removed after it.
//
// Facts give every open input axis its own unknown, since callers may give one symbol two sizes. So
// the batch of one input is not provably that of another, and a fused operator has to broadcast and
// check at run time just as the nodes that it replaces did.
#pragma once

#include "graph/edit.h"
#include "optimize/optimize.h"

typedef struct {
  Model *model;
  Graph *graph;
  Inference *inference;
  const OptimizeOptions *options;
  const char *pass; // The name of the one that is running
  bool changed;
  const Taker *taker; // NULL unless the pass works for providers
} Rewriter;

typedef struct {
  const char *name;
  Level level; // The lowest at which it runs
  Status (*run)(Rewriter *rewriter);
} Pass;

// Each list ends in {0}. The portable one is repeated until nothing changes.
extern const Pass portable_passes[];
extern const Pass pattern_keeping_passes[]; // For optimize_keeping_patterns; repeated too
extern const Pass early_passes[];           // For optimize_before_folding
extern const Pass checking_passes[], provider_passes[]; // For optimize_for_providers
// The CPU passes, which run once each, in this order.
extern const Pass precision_passes[];   // Half-precision models onto the float kernels
extern const Pass pattern_passes[];     // Activations and normalizations spelled out in small nodes
extern const Pass integer_passes[];     // Quantized models onto the integer kernels
extern const Pass convolution_passes[]; // Epilogues and layout
extern const Pass matrix_passes[];      // Attention and epilogues

const Fact *rewrite_fact(Rewriter *rewriter, const Value *value);
// The aligned contents of a constant, or NULL. Accepts NULL. A misaligned one is copied, so use
// value_constant where the shape is enough.
const Tensor *rewrite_constant(Rewriter *rewriter, const Value *value);
// True for a constant of one element, whatever its rank. Accepts NULL.
bool rewrite_scalar(const Value *value, double *number);
// The node that makes `value`, if it is that standard operator, is in the same graph, and nothing
// else reads the value. Accepts NULL.
Node *rewrite_private_producer(Rewriter *rewriter, const Value *value, const char *op_type);

// A constant whose elements the caller fills in through `*elements`.
Value *rewrite_new_constant(Rewriter *rewriter, const char *stem, ElementType type, int rank,
                            const int64_t *dims, void **elements);
// A constant int64 vector.
Value *rewrite_new_integers(Rewriter *rewriter, const char *stem, const int64_t *values, int count);

// Logs, at the level verbose, why the pass leaves alone a node that nearly suits it. Returns false.
bool rewrite_decline(const Rewriter *rewriter, const Node *node, const char *reason);

// Call this when a node is new or changed and has all its attributes, to update the facts.
Status rewrite_commit(Rewriter *rewriter, Node *node);
// Commits `replacement`, and gives its output 0 the readers of `old`.
Status rewrite_replace(Rewriter *rewriter, Value *old, Node *replacement);

// Whether a pattern on such numbers is to be fused. For the CPU, halves have been widened by then.
static inline bool rewrite_fuses(const Rewriter *rewriter, ElementType type) {
  return type == TYPE_F32 || (rewriter->taker && type_in(type, TYPES_HALF));
}
// As rewrite_replace, but leaves the pattern spelled out if no provider would take the fused node.
Status rewrite_fuse(Rewriter *rewriter, Value *old, Node *fused);
