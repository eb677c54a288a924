// What the commands say, for people and for programs.
#pragma once

#include "axes/check.h"
#include "base/json.h"
#include "base/table.h"

typedef struct {
  Verdict verdict;
  const char *colored; // With the escape sequences of base/table.h, and no others
  const char *json;
  const char *html; // May be NULL
} Report;

// Reports live in `arena`.
Report report_check(Arena *arena, const Check *check, bool is_fix);
Status report_probes(Arena *arena, const Model *const *models, int count,
                     const AxesOptions *options, Report *report);
Status report_inspection(Arena *arena, const Model *model, const AxesOptions *options,
                         Report *report);

// Shared by the reports on probes and checks.
void add_trials(Table *table, const Trial *trials, int count);
void json_trials(Json *json, const char *key, const Trial *trials, RowList rows);
// The node of the model's graph that this one is, or was inlined from.
const NodeOrigin *outermost_origin(const Node *node);
// Its name, or what it makes if it has none, and the way down through functions. Printable.
const char *node_label(Arena *arena, const Node *node);
// "1 row", "3 rows"
const char *count_of(Arena *arena, int64_t count, const char *noun);
// "a/b.onnx", printable, or "model" if it has no path.
const char *model_label(Arena *arena, const Model *model);
