// What Loop and Scan share: values carried from step to step, and results stacked step by step.
#pragma once

#include "ops/core/operator.h"

// An error unless the graph attribute has these numbers of inputs and outputs.
Status require_body_operands(const Node *node, int body, int inputs, int outputs);

// Analyses body 0 until the facts of the `count` carried values hold for every step. They start at
// `inputs[first_input]` and `outputs[first_output]`; what holds after the last step is left in
// `final`.
void infer_carried(InferContext *ctx, Fact *inputs, int first_input, Fact *outputs,
                   int first_output, int count, Fact *final);
// `item` with a new axis, which is counted in the result. The item's rank may be unknown.
Status fact_with_axis(Arena *arena, const Fact *item, int64_t axis, Dim size, Fact *stacked);

// Tensors of one type and shape, gathered in the kernel's scratch memory.
typedef struct {
  Tensor item; // Without data
  int64_t length;
  Tensor elements; // Its count is the capacity
} Stack;

// What the model says of the items of each stack: output `first` of body 0, and the later ones. An
// axis that it leaves open is -1, and so is an unstated rank.
const Tensor *declared_items(ParseContext *ctx, int first);
// Gives shapes to stacks that have no items. Where the model leaves one open, the body is tried on
// `inputs`, so that the result has the shape which any number of steps would give it.
Status shape_empty_stacks(RunContext *ctx, const Tensor *declared, const Tensor *const *inputs,
                          const Tensor **results, int first, Stack *stacks, int count);
Status stack_push(RunContext *ctx, Stack *stack, const Tensor *item);
// Makes an output, if present, with the steps along `axis`.
Status stack_to_output(RunContext *ctx, const Stack *stack, int index, int64_t axis, bool reversed);
