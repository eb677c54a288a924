// A range of a mapped file that is read piece by piece after the mapping has gone. It takes no
// memory, and a read cannot fault, whatever becomes of the file.
#pragma once

#include "platform/file.h"

typedef struct FileRange FileRange;

// Keeps the file open until the arena goes. NULL if the bytes are not in a file that file_map has
// given, if that cannot be opened again, or if its stamp might not show a later write.
const FileRange *file_range_open(Arena *arena, Bytes mapped);
// Any thread may read. `offset` counts from the start of the range.
bool file_range_read(const FileRange *range, int64_t offset, void *to, int64_t size);
// Call this after reading, and say if a read has failed. An error unless what was read is what the
// file held when it was mapped. Renaming or removing the file does no harm.
Status file_range_check(const FileRange *range, bool has_failed);
