// A saved model is standard ONNX, so it lacks the fusions and layouts of the level that it was
// optimized at. Its metadata names that level, and a session redoes them whatever its own.
#pragma once

#include "optimize/optimize.h"

// LEVEL_DISABLE for a model without a mark.
Level saved_level(const Model *model);
void saved_level_mark(Model *model, Level level);
// LEVEL_DISABLE for a key of the model's own metadata.
Level saved_level_of_key(const char *key);
