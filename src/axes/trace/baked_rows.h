// Chooses the row count that a model was made for, and so the trace that explains it best.
#pragma once

#include "axes/trace/trace.h"

// A model that is right for any batch is right for this one, which no exporter is likely to use.
enum { ARBITRARY_ROWS = 13 };

// From the best to the worst.
typedef enum {
  TROUBLE_NONE,
  TROUBLE_MIXES,   // Some node makes rows depend on each other
  TROUBLE_LOST,    // The batch could not be followed
  TROUBLE_REFUSED, // The shapes do not work out at the trace's own count
} Trouble;

Trouble trace_trouble(const Trace *trace);
bool trace_mixes_rows(const Trace *trace);

// With `as_written`, a model with open inputs is taken to be made for no count in particular. The
// trace lives in the subject's arena.
Status choose_trace(Subject *subject, bool as_written, Trace **chosen);
