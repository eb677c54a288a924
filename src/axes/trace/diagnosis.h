// What can be said of a model's batch without running it.
#pragma once

#include "axes/trace/baked_rows.h"
#include "axes/trace/other_counts.h"

// The values of gimbal_verdict.
typedef enum {
  VERDICT_HEALTHY = 0,
  VERDICT_FROZEN = 3,
  VERDICT_SILENT,
  VERDICT_UNBATCHABLE,
  VERDICT_UNKNOWN,
} Verdict;

typedef struct {
  const char *role; // "input", "output" or "value_info"
  const char *name;
  const Declared *stated, *right;
} Misdeclaration;

typedef struct {
  Trace *trace;
  Verdict verdict;
  int64_t baked_rows; // 0 where no single count is baked
  LIST(Misdeclaration) declarations;
  OtherCounts others;
  // A repair would change answers, and the axis is only guessed to be a batch. There is none.
  bool needs_consent;
  bool shares_scales; // The batch is open, and dynamic quantization finds one scale for all rows
  bool needs_probes;  // Later nodes may undo the fault that the verdict rests on
} Diagnosis;

// Everything lives in the subject's arena.
Status diagnose(Subject *subject, Diagnosis *diagnosis);

// What a declaration of this value of the working copy should be, or NULL if it will do.
const Declared *corrected_declaration(Arena *arena, const Trace *trace, const Value *value,
                                      const Declared *declared);
// At the baked count, shape inference may have given one symbol to an axis that grows with the rows
// and to one that does not. Runtimes share buffers by such symbols. So the former gets the batch's
// symbol, and the latter loses it. Returns `declared` if it will do.
const Declared *without_stale_symbols(Arena *arena, const Trace *trace, const Value *value,
                                      const Declared *declared);
