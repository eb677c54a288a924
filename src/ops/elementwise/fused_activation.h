// An Activation as attributes of an internal node.
#pragma once

#include "kernels/elementwise/activation.h"
#include "ops/core/parse_context.h"

// ACTIVATION_NONE if the node has none.
Activation parse_activation(ParseContext *ctx);
void node_set_activation(Node *node, Activation activation);
Activation node_activation(const Node *node);

// The share of the value's elements that a Relu or the like is likely to have made zero.
double likely_zeros(const Value *value);
