// Which models use a data file. A file has no record of that, so the models beside it are asked.
#pragma once

#include "graph/graph.h"
#include "platform/folder.h"

bool model_uses_file(const Model *model, const char *path);
bool loads_as_a_model(Arena *arena, const char *path);
// A file in `folder`, other than `except` (may be NULL), that may need `data`; NULL if there is
// certainly none.
const char *find_user_of(Arena *arena, const char *data, const char *folder, const char *except);
