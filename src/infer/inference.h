// Shapes, small integer values, and where each came from, for a working copy of a model. What the
// file claims in value_info and on outputs is never used.
#pragma once

#include "ops/core/operator.h"

typedef struct Inference Inference;

typedef struct {
  // Gives each open axis of each input its own unknown, for conclusions that must hold even when a
  // caller gives one symbol two sizes.
  bool distinct_axes;
  // A node that is refused, or whose operator is missing, is recorded as a failure and yields
  // unknowns. Nodes in bodies, which may never run, are always treated so.
  bool tolerant;
} InferenceOptions;

// Two sizes that a node needs equal, and that are neither proved nor refuted.
typedef struct {
  const Node *node;
  Dim a, b;
} Constraint;

typedef struct {
  const Node *node;
  StatusCode code;
  const char *message;
} InferenceFailure;

typedef LIST(Constraint) ConstraintList;
typedef LIST(InferenceFailure) InferenceFailureList;

// Lives in the arena. The main graph's inputs start with the facts that they declare.
Inference *inference_new(Arena *arena, const Model *model, InferenceOptions options);
DimPool *inference_dims(Inference *inference);
// Replaces what is known of a value, such as an input before inference_run.
void inference_set_fact(Inference *inference, const Value *value, Fact fact);
// Visits every node of the main graph, in order.
Status inference_run(Inference *inference);
// Parses one node and works out its outputs, and its bodies, from its inputs' facts: for a node
// that is new or changed. Small results of constant inputs are computed.
Status inference_visit(Inference *inference, const Node *node);

// Never NULL for a value. The pointer stays valid, but a later visit does not update it.
const Fact *inference_fact(Inference *inference, const Value *value);
// NULL if the node was not visited or its operator is missing or refused its attributes.
const Operation *inference_operation(const Inference *inference, const Node *node);
// False if the node failed or a tensor operand has an unknown rank.
bool inference_lanes(Inference *inference, const Node *node, Arena *arena, Lanes *lanes);
// The value that a Dim's origin, a Symbol's source or a Fact's lost_at names; NULL for 0.
const Value *inference_value(const Inference *inference, int32_t id);

ConstraintList inference_constraints(const Inference *inference);
InferenceFailureList inference_failures(const Inference *inference);
