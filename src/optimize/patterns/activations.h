// Nodes that are one Activation.
#pragma once

#include "kernels/elementwise/activation.h"
#include "optimize/pass.h"

// Whether the node applies an Activation to its input 0, a float tensor. Accepts NULL.
bool rewrite_activation(Rewriter *rewriter, const Node *node, Activation *activation);
// For a value that a product or a convolution computes, and that has several uses: logs that an
// activation among its readers therefore stays a step of its own.
void explain_shared_result(Rewriter *rewriter, const Value *result);
