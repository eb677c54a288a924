// What a working copy goes through before it is optimized.
#pragma once

#include "infer/inference.h"
#include "session/session.h"

// Makes the overridden axes of the inputs and outputs fixed.
void apply_axis_overrides(Model *model, const SessionOptions *options);
// Refuses an unknown opset. Else one error lists every missing operator, with its opset, its input
// types and a node that uses it.
Status require_operators(Arena *scratch, const Model *model);
// Gives a type and shape to the outputs that do not declare them, as far as `inference` knows.
void complete_output_declarations(Model *model, Inference *inference);
