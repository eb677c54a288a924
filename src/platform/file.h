// Reading files through mappings, and writing them whole or not at all.
#pragma once

#include "base/arena.h"

typedef struct {
  const uint8_t *data;
  size_t size;
} Bytes;

// The contents stay mapped until the arena goes. An empty file gives no bytes and no error.
Status file_map(Arena *arena, const char *path, Bytes *contents);
// Drops the pages of part of such a mapping from resident memory. They stay readable.
void file_release_pages(const void *data, size_t size);

// Writes go to a temporary file beside `path`, which replaces it in output_commit. Without a commit
// it is removed when the arena goes. A failed write is reported by the commit.
typedef struct OutputFile OutputFile;
Status output_open(Arena *arena, const char *path, OutputFile **file);
void output_write(OutputFile *file, const void *data, size_t size);
// Completes the temporary file, so that several files can be known good before any is committed.
Status output_finish(OutputFile *file);
Status output_commit(OutputFile *file);

Status file_write(Arena *arena, const char *path, const void *data, size_t size);

// "a/b.onnx" gives "a" and "b.onnx"; a bare name is in ".".
const char *path_folder(Arena *arena, const char *path);
const char *path_name(const char *path);
