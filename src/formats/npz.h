// NumPy's .npz format: a zip archive of .npy files, stored or compressed.
#pragma once

#include "base/text.h"
#include "platform/file.h"

// The arrays' names, in the file's order. Any other zip archive is an error.
Status npz_list(Arena *arena, Bytes bytes, NameList *names);
// The .npy file of one of those.
Status npz_read(Arena *arena, Bytes bytes, const char *name, Bytes *contents);
