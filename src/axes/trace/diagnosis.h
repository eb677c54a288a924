// What can be said of a model's batch without running it.
#pragma once

#include "axes/trace/trace.h"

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
} Diagnosis;

// Everything lives in the subject's arena.
Status diagnose(Subject *subject, Diagnosis *diagnosis);

// What a declaration of this value of the working copy should be, or NULL if it will do.
const Declared *corrected_declaration(Arena *arena, const Trace *trace, const Value *value,
                                      const Declared *declared);
bool trace_mixes_rows(const Trace *trace);
