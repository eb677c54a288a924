// Really runs a model on several row counts. The right answers come from the model as it is, run on
// the same rows at the count that it was made for.
#pragma once

#include "axes/trace/diagnosis.h"
#include "session/session.h"

typedef enum {
  OUTCOME_RIGHT,
  OUTCOME_REFUSED,
  OUTCOME_WRONG,
  OUTCOME_ACCEPTED, // It ran, but there is nothing to compare with
} Outcome;

typedef struct {
  Outcome outcome;
  const char *detail; // Printable; NULL if right
  // The largest error of an element, as a share of its output's mean magnitude.
  double deviation;
} Trial;

// The row counts to feed. An input may have counts of its own in the options.
typedef LIST(int64_t) RowList;

typedef struct Prober Prober;

// Fails if the model cannot be opened, or no inputs can be made up. Lives in the subject's arena.
Status prober_new(Subject *subject, const Diagnosis *diagnosis, Prober **created);
// Why the model runs on none of the counts that it might have been made for; else NULL.
const char *prober_fault(const Prober *prober);
// Those of the options; else the usual counts, without the largest if the model is slow.
RowList requested_rows(Arena *arena, const Prober *prober);
// A NonZero that chose nothing from the made-up rows, or that cannot be watched; else NULL. Runs
// say nothing of the nodes that work on its choice.
Status prober_find_idle(Prober *prober, const Node **idle);
// One trial for each count, of the subject or, unless it is NULL, of `variant`. Only with
// `per_input` do the inputs get their own counts.
Status prober_run(Prober *prober, const Model *variant, RowList rows, bool per_input,
                  Trial **trials);

// A session that runs the model as it is written.
Status open_session(Arena *arena, const Subject *subject, const Model *model, Session **session);
// Whether an error is no fault of the model: memory ran out, or the caller wants to stop.
bool ends_probing(Status status);
const char *outcome_name(Outcome outcome);
