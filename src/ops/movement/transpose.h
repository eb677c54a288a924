#pragma once

#include "graph/graph.h"

// For a Transpose of `rank` axes: axis i of the output is axis permutation[i] of the input.
void read_permutation(const Node *transpose, int rank, int64_t *permutation);
