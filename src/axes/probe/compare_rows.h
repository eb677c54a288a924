// Checks one output of a batch, row by row, against the same rows run in small chunks.
#pragma once

#include "axes/probe/probe.h"

typedef struct {
  const Trace *trace;
  const GraphOutput *output; // Of the working copy
  int64_t chunk_rows;
  bool allows_rounding; // See may_round_otherwise
  LIST(const Tensor *) chunks;
} Reference;

// Whether results may be a step of a quantizer apart. Sums are ordered differently at other batch
// sizes, and a quantizer may then round the other way. So much slack could hide a fault, and is
// given only where the analysis vouches for the rows.
bool may_round_otherwise(const Trace *trace, bool is_repaired);

// `result` holds `rows` rows: those of the reference from `first` on, going round.
Trial compare_rows(Arena *arena, const Reference *reference, const Tensor *result, int64_t first,
                   int64_t rows);
