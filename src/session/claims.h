// Checks what a file claims of its intermediate values and outputs.
#pragma once

#include "infer/inference.h"

// Refuses a declared type, rank or size that `inference` contradicts, in nested graphs too.
Status require_true_claims(Arena *scratch, Inference *inference, const Graph *graph);
