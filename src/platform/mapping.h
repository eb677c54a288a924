// Files that are read through mappings, although another process may rewrite them meanwhile.
//
// A read past the end of a file that has been cut raises SIGBUS. While any file is mapped here, a
// handler turns such a read into one of zeros, and passes other faults on to the host's handler.
// Whoever has read a mapping then asks mapping_check whether to believe what it saw.
//
// On Windows nobody can write to a file while it is mapped here.
#pragma once

#include "platform/file.h"

// Two files with the same stamp are the same file with the same contents, if it `is_reliable`.
typedef struct {
  struct {
    int64_t device, inode, size, modified, changed;
  } identity;
  int64_t accessed; // In nanoseconds, as far as the file system keeps track
  bool is_reliable; // Its times are fine enough, and old enough, for any later write to show
  bool is_public;   // Anybody may read it
} FileStamp;

typedef LIST(Bytes) BytesList;
// Lists, in order, parts of a file whose bytes may be anything. It must bear them changing.
typedef BytesList FindPayloads(Arena *arena, Bytes contents);

// The contents stay readable until the arena goes. An empty file gives no bytes and no error.
Status file_map(Arena *arena, const char *path, Bytes *contents);
// The same, but all except the payloads is a private copy, so that what was checked stays true.
Status file_map_payloads(Arena *arena, const char *path, FindPayloads *find, Bytes *contents);
// Without the handler, for a file that is only ever replaced whole, as a shared library is.
Status file_map_unguarded(Arena *arena, const char *path, Bytes *contents, FileStamp *stamp);
// False if there is no such file.
bool file_stamp(const char *path, FileStamp *stamp);

// These accept any address, and do nothing for one that file_map has not given.

// An error if the file has been written since it was mapped.
Status mapping_check(const void *address);
bool mapping_stamp(const void *address, FileStamp *stamp);
// The path of the file, or NULL, and the address as an offset in it.
const char *mapping_place(const void *address, int64_t *offset);
// Drops pages from resident memory. They stay readable.
void mapping_release(const void *data, size_t size);

// Gives the whole pages within any memory back to the system. Their contents are lost.
void discard_pages(void *data, size_t size);
