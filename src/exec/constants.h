// The constants that a session keeps as plain tensors, since no operator has packed them.
#pragma once

#include "graph/graph.h"
#include "weights/store.h"

// Large ones come from the store, if there is one, and the rest are copied into the arena. The
// subnormals of a layer's weights and biases become zeros.
const Tensor *keep_constant(Arena *arena, WeightStore *store, const Value *value, bool is_weight);
