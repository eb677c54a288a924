// How the system spells paths and the names of files. On Windows they are UTF-8.
#pragma once

#include "base/arena.h"

#if defined(_WIN32)
#define PATH_SEPARATORS "/\\"
#define PATH_LIST_SEPARATOR ";"
#define NOT_IN_FILE_NAMES PATH_SEPARATORS "<>:\"|?*"
#define LIBRARY_SUFFIX ".dll"
#else
#define PATH_SEPARATORS "/"
#define PATH_LIST_SEPARATOR ":"
#define NOT_IN_FILE_NAMES PATH_SEPARATORS
#define LIBRARY_SUFFIX ".so"
#endif

// "a/b.onnx" gives "a" and "b.onnx"; a bare name is in ".".
const char *path_folder(Arena *arena, const char *path);
const char *path_name(const char *path);

// The length of the start that ties a path to a root or a drive, as "/" and "C:" do.
size_t path_root_length(const char *path);
// Whether a file of this name would be a device, as "aux.npy" is on Windows.
bool path_name_is_reserved(const char *name);

// An environment variable that holds paths, or "".
const char *path_setting(Arena *arena, const char *variable);
