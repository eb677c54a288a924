// Carries out a trace's edits on a copy of the faithful model, in standard ONNX at its own opset.
#pragma once

#include "axes/trace/trace.h"

// The result lives in `arena` and borrows only from the faithful model. Functions are inlined if an
// edit falls inside one, or with `inlines`.
Status repair_model(Arena *arena, const Trace *trace, bool inlines, Model **repaired);
