// What the shape rules of elementwise operators share.
#pragma once

#include "ops/core/operator.h"

// Before opset 7, a node could say at which axis of its first input the second one starts. This is
// the first member of the state of operators with two inputs.
typedef struct {
  bool is_set;
  int axis;
} Alignment;

Status parse_alignment(ParseContext *ctx, void *state);
// Input 1, with axes of size 1 added at the end as the alignment asks. `storage` may hold it.
const Tensor *aligned_operand(const RunContext *ctx, const Alignment *alignment, Tensor *storage);
void lanes_aligned(Lanes *lanes, const void *state);

// Declares output 0 with the broadcast shape of all inputs. `alignment` may be NULL.
Status infer_broadcast_output(InferContext *ctx, const Alignment *alignment, ElementType type);

// Works out one element of the output from those of the inputs, or returns false.
typedef bool (*TrackRule)(const InferContext *ctx, const void *state, const Dim *operands,
                          Dim *result);

// In analysis, gives a small output 0 its values if the inputs have them. A float tensor has values
// where its elements are integers; sizes are taken to fit in int32 and in float.
void track_elements(InferContext *ctx, int input_count, TrackRule rule, const void *state);
// Makes a result of the rule fit the type of output 0, or else replaces it with an unknown.
Dim tracked_result(InferContext *ctx, bool found, Dim result);
// Whether an analysis could know the elements of this fact.
bool is_trackable(const InferContext *ctx, const Fact *fact);
// Element `at` of an input, if it is known to be an integer, which may be symbolic.
bool known_element(const InferContext *ctx, int input, int64_t at, Dim *element);
