// Weights that the caller gives in place of a model's own.
#pragma once

#include "graph/graph.h"

// An error unless the two have the same type and shape.
Status require_same_form(Arena *scratch, const Tensor *own, const Tensor *given);
// `weights` maps names to tensors, which the model borrows. They replace the initializers and
// Constant nodes of those names, in nested graphs too. The names that were met enter `found`.
Status graph_replace_weights(Graph *graph, const Map *weights, Map *found);
