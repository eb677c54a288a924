// Gimbal's own operators, for a custom one that calls them.
#pragma once

#include "custom/state.h"

// Finds the operator of a node that is in no model, and reads its attributes.
Status builtin_parse(Arena *arena, const gimbal_custom_node *node, Operation *operation);
// Copies the results into the node's outputs. The bytes of their strings are in `arena`.
Status builtin_run(Arena *arena, Pool *pool, const gimbal_custom_node *node);
