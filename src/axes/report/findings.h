// A check put into words, for the terminal, for JSON and for the page alike. All are printable.
#pragma once

#include "axes/report/report.h"

typedef struct {
  const Node *node;
  const char *why, *remedy;
} Culprit;
typedef LIST(Culprit) CulpritList;

// Each node once: those that mix rows if there are any, else those to edit.
CulpritList find_culprits(Arena *arena, const Check *check);
const char *verdict_name(Verdict verdict);
// "frozen at 1 row; repairable"
const char *check_headline(Arena *arena, const Check *check);
// "rows proved independent", or "" without evidence.
const char *evidence_phrase(Evidence evidence);
// "batch is axis 0, fixed at 1"
const char *describe_batch_input(Arena *arena, const BatchInput *input);
// The command that repairs the model, ready for a shell.
const char *fix_command(Arena *arena, const Subject *subject);

// Remarks on why there is no repair, and what to pass to get one.
const char *consent_advice(const Subject *subject);
const char *state_advice(const Subject *subject, const Value *input);
const char *harm_remark(const Check *check);
// How far the probes found rows to affect each other through a shared scale.
const char *sharing_remark(const Check *check);

// A self-contained HTML page that draws the batch's way through the graph.
const char *check_page(Arena *arena, const Check *check);
