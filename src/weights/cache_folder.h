// The cache's folder: the names of its files, notes that save reading large ones, and its size.
#pragma once

#include "weights/digest.h"
#include "weights/store.h"

const char *cache_weights_path(const StoreOptions *options, Digest name);

// Makes the folder if need be. Nobody may write the file once it has its name.
Status cache_create_file(const StoreOptions *options, Arena *arena, const char *path,
                         bool is_public, OutputFile **file);
// Removes the weights that were used longest ago, until so many more bytes fit the limit.
void cache_make_room(const StoreOptions *options, int64_t bytes);

// A note says what the contents of a file with this stamp were found to be. There are none for
// stamps that are not reliable.
bool cache_recall(const StoreOptions *options, const FileStamp *stamp, Digest *contents);
void cache_remember(const StoreOptions *options, const FileStamp *stamp, Digest contents);
