// Checks one output of a batch, row by row, against the same rows run in small chunks.
#pragma once

#include "axes/probe/probe.h"

typedef struct {
  const Trace *trace;
  const GraphOutput *output; // Of the working copy
  int64_t chunk_rows;
  LIST(const Tensor *) chunks;
} Reference;

// `result` holds `rows` rows: those of the reference from `first` on, going round.
Trial compare_rows(Arena *arena, const Reference *reference, const Tensor *result, int64_t first,
                   int64_t rows);
