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
// A space, and the word quoted as a shell needs it.
void add_shell_word(Text *text, const char *word);
// "gimbal fix NAME.onnx -o NAME.SUFFIX.onnx", to which flags can be added.
Text start_fix_command(Arena *arena, const Model *model, const char *suffix);
// The command that repairs the model, ready for a shell.
const char *fix_command(Arena *arena, const Subject *subject);

// Remarks on why there is no repair, and what to pass to get one.
const char *consent_advice(const Subject *subject);
const char *state_advice(const Subject *subject, const Value *input);
const char *harm_remark(const Check *check);
// How far the probes found rows to affect each other through a shared scale.
const char *sharing_remark(const Check *check);

// Parts of a check's JSON.
void json_node(Json *json, const Node *node);
void json_port(Json *json, const char *name, int batch_axis);
void json_ports(Json *json, const Subject *subject, const Trace *trace);
void json_declarations(Json *json, const Misdeclaration *list, int count);

// A page's head and style sheet; and markup with one %s, which takes the content, escaped.
void page_begin(Text *text, const char *title);
void page_add(Text *text, const char *markup, const char *content);
// A self-contained HTML page that draws the batch's way through the graph.
const char *check_page(Arena *arena, const Check *check);
