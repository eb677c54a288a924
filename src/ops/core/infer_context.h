// What a shape rule works with. The same rule is called in three situations:
//
// - Analysis: sizes may be symbolic, and contents are known for constants and tracked integers.
// - Binding, once for new input shapes: sizes are integers; contents are known for constants and
//   for small tensors computed from shapes. A rule that asks for an unknown is deferred: whatever
//   it returns is dropped, and it is called again...
// - ...right before the kernel, with all contents known. If it still asks for an unknown, as
//   NonZero does, the kernel makes the outputs with run_allocate.
//
// Operators with bodies have their rule called in analysis only, and always use run_allocate.
#pragma once

#include "graph/graph.h"
#include "ops/core/fact.h"

typedef struct InferContext InferContext;

// The services of src/infer.
typedef struct Analysis {
  DimPool *dims;
  void (*constrain)(struct Analysis *self, const Node *node, Dim a, Dim b);
  void (*body)(struct Analysis *self, const Graph *body, const Fact *inputs, Fact *outputs);
  bool for_all_sizes; // Rewrites rest on the facts, so they must hold where a symbol is 0 too
} Analysis;

struct InferContext {
  const Node *node;
  int input_count, output_count;
  const Fact *const *inputs; // NULL where absent
  Fact *outputs;             // Wholly unknown until the rule describes them
  Arena *arena;              // For the outputs' dims and values, the plan, and messages
  Analysis *analysis;        // NULL outside analysis
  // Optional: what the rule worked out and the kernel needs again, such as resolved padding. It
  // reaches RunContext.plan. Leave it alone in analysis.
  const void *plan;
  bool deferred;
};

// NULL if absent or past the end.
static inline const Fact *infer_input(const InferContext *ctx, int index) {
  return index < ctx->input_count ? ctx->inputs[index] : NULL;
}
// The contents of an input, or NULL if it is absent or they are unknown.
static inline const Tensor *infer_constant(const InferContext *ctx, int index) {
  return infer_input(ctx, index) ? ctx->inputs[index]->constant : NULL;
}

// The elements of an integer input that must be present. `*values` is NULL where they cannot be
// had; in analysis some may be unknowns. An error if the type is not an integer's, or if there are
// more than `limit`.
Status infer_values(InferContext *ctx, int index, int limit, const Dim **values, int *count);
// The same, but NULL unless all are known integers. `*count` is -1 if not even that is known.
Status infer_integers(InferContext *ctx, int index, int limit, const int64_t **values, int *count);

// Declares an output, whose `dims` the rule then fills. The node need not have that output. A rank
// of -1 says that only the type is known. The caller refuses ranks past MAX_RANK and negative
// sizes.
Fact *infer_output(InferContext *ctx, int index, ElementType type, int rank);
// An output with the shape of `like`.
Fact *infer_output_like(InferContext *ctx, int index, ElementType type, const Fact *like);
// A size that the rule cannot tell. Outside analysis this is 1, and defers the rule.
Dim infer_unknown(InferContext *ctx);
// An output of which only the type and the rank (or -1) are known. Returns OK.
Status infer_unknown_output(InferContext *ctx, int index, ElementType type, int rank);

// Proves, refutes, or records the constraint. The error is "<what> must be equal, but are 3 and 4".
Status require_equal(InferContext *ctx, Dim a, Dim b, const char *what);
// Of two sizes that were required to be equal, the one that says more.
static inline Dim dim_merge(Dim a, Dim b) { return b.is_symbolic || !a.is_symbolic ? a : b; }

// The checks on an input pass if it is absent.
Status require_type(const InferContext *ctx, int index, TypeSet types);
Status require_same_type(const InferContext *ctx, int index, int other);
Status require_rank(const InferContext *ctx, int index, int low, int high);
// Exactly one element, of any rank.
Status require_scalar(InferContext *ctx, int index);
// Exactly this shape.
Status require_shape(InferContext *ctx, int index, int rank, const Dim *dims);
// Broadcastable to this shape, one way.
Status require_broadcast_to(InferContext *ctx, int index, int rank, const Dim *dims);

// Turns an axis from -rank to rank - 1 into one from 0.
Status resolve_axis(int64_t axis, int rank, int *resolved);
// The same for a list, in which no axis may repeat. Bit i of `*mask` stands for axis i.
Status resolve_axes(const int64_t *axes, int64_t count, int rank, unsigned *mask);

// NumPy's broadcasting of `dims` into `into`, which has room for MAX_RANK. Start with a rank of 0.
Status infer_broadcast(InferContext *ctx, Dim *into, int *into_rank, const Dim *dims, int rank);

// Analyses a body with the given facts for its inputs, and yields one for each of its outputs.
void infer_body(InferContext *ctx, int body, const Fact *inputs, Fact *outputs);
// What holds for a value that is either `a` or `b`.
Fact infer_either(InferContext *ctx, const Fact *a, const Fact *b);

// The rule of an operator whose output 0 has the type and shape of input 0.
Status infer_same(InferContext *ctx, const void *state);
