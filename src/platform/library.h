// Finding and loading shared libraries.
#pragma once

#include "platform/path.h"

// The folder of the library or program that this code is linked into.
const char *library_own_folder(Arena *arena);
// The first path that a shell pattern matches, or "". Windows has no such patterns.
const char *library_first_match(Arena *arena, const char *pattern);
// An environment variable that says where to load code from. It is "" if it is not set, or if the
// process has privileges that its user lacks.
const char *library_path_setting(Arena *arena, const char *variable);
// The path of `file` in the first that has it of `folders`, between which is PATH_LIST_SEPARATOR;
// or NULL.
const char *library_find(Arena *arena, const char *folders, const char *file);
// Loads a library for good. `*address` is NULL if it lacks the symbol.
Status library_load(const char *path, const char *symbol, void **address);
