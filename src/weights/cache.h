// The cache file of one model on one kind of processor. Nothing here fails: a file that cannot be
// used is as good as absent, and one that cannot be written is worth a warning.
#pragma once

#include "weights/digest.h"
#include "weights/store.h"

typedef struct Cache Cache;

// The file stays mapped as long as `arena`, but the rest lives in the options' scratch. `seed`
// tells the processor.
Cache *cache_open(Arena *arena, const StoreOptions *options, Digest seed);

// Of one of the options' sources. With it, a place in that file names a tensor without reading it.
Digest cache_source_digest(const Cache *cache, int index);
// NULL if absent.
const Packed *cache_find(const Cache *cache, Digest key);
// Notes a weight that the file should have.
void cache_keep(Cache *cache, Digest key, const Packed *packed);
// Replaces the file if it lacks any.
void cache_save(Cache *cache);
