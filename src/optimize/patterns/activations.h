// Nodes that are one Activation.
#pragma once

#include "kernels/elementwise/activation.h"
#include "optimize/pass.h"

// Whether the node applies an Activation to its input 0, a float tensor. Accepts NULL.
bool rewrite_activation(Rewriter *rewriter, const Node *node, Activation *activation);
