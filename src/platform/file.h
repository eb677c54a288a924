// Reading files, and writing them whole or not at all.
#pragma once

#include <stdio.h>

#include "platform/path.h"

typedef struct {
  const uint8_t *data;
  size_t size;
} Bytes;

// "cannot ACTION "PATH": " and what the error number means.
Status file_error(const char *action, const char *path, int error);

// A copy of the contents, in the arena.
Status file_read(Arena *arena, const char *path, Bytes *contents);

// For what may be a pipe as well as a file. NULL, with `errno` set, if it cannot be opened.
FILE *file_open_stream(const char *path);

// Writes go to a temporary file beside `path`, which replaces it in output_commit. Without a commit
// it is removed when the arena goes. A failed write is reported by the commit.
typedef struct OutputFile OutputFile;
Status output_open(Arena *arena, const char *path, OutputFile **file);
// Takes away the permission to write it, and unless it `is_public` also others' to read it. On
// Windows a file keeps the permissions of its folder.
void output_protect(OutputFile *file, bool is_public);
void output_write(OutputFile *file, const void *data, size_t size);
// Completes the temporary file, so that several files can be known good before any is committed.
Status output_finish(OutputFile *file);
Status output_commit(OutputFile *file);

Status file_write(Arena *arena, const char *path, const void *data, size_t size);
