// Names for contents, computed at the speed of memory. Different contents do not get the same name
// by accident, nor by design of somebody who does not know the seed.
#pragma once

#include "base/arena.h"
#include "base/pool.h"

typedef struct {
  uint64_t words[2];
} Digest;

static inline bool digest_equal(Digest a, Digest b) {
  return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

// The seed may be the digest of what came before.
Digest digest_bytes(Digest seed, const void *data, size_t size);
// Another function, for much data. It drops the pages of a mapped file if they are many.
Digest digest_contents(Pool *pool, Arena *scratch, Digest seed, const void *data, size_t size);
