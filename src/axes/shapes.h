// Inferred shapes: explained, or written into the model.
#pragma once

#include "axes/report/report.h"

// Adds to a report each tensor's shape or why it is unknown, and what is confidently wrong. Only
// with `lists_all` does the text have the tensors that are known.
Status report_shapes(const Subject *subject, bool lists_all, Text *text, Json *json);

// Both give a copy in `arena`, whose symbols are numbers where the options give sizes. The first
// also puts every inferred shape into value_info. `scratch` holds the report.
Status infer_model(Arena *arena, Arena *scratch, const Model *model, const AxesOptions *options,
                   Model **inferred, Report *report);
Status pin_model(Arena *arena, Arena *scratch, const Model *model, const AxesOptions *options,
                 Model **pinned);

// The first symbol in a size that stands for something unknown, or NULL.
const Symbol *find_unknown(Dim dim);
// Whether the file claims something that inference refutes, or a number for what varies.
bool is_stale(const Declared *declared, const Fact *fact);
