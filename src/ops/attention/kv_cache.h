// The keys, or the values, of a KV cache that each batch entry has filled to its own length.
//
// Its elements are floats of any size, or quantized: int8, or two 4-bit values to a byte.
#pragma once

#include "ops/attention/heads.h"

// What one run does to one batch entry. Positions count tokens from the start of the sequence.
typedef struct {
  int64_t position; // Of the first new token
  int64_t added;    // How many of the new rows enter the cache
  // The position in row 0, before the run and after it. They are 0 until a window evicts rows.
  int64_t old_first, new_first;
} CacheSpan;

typedef struct {
  Heads past, present;    // Either may be absent, and they may be the same memory
  const float *scales;    // [head, column] if it is quantized
  const CacheSpan *spans; // By batch entry
  // The run reads rows that it also evicts, so they are gathered outside the cache.
  bool is_staged;
} KvCache;

// The position in row 0 once so many tokens have been seen, of a cache that need hold only the last
// `window`. When it is full, it evicts all that it can at once.
int64_t kv_cache_first(int64_t tokens, int64_t capacity, int64_t window);

// Appends the float `entries`, and returns `rows` rows for attention to read, with a byte
// for each quantized value. They begin at `old_first` if the cache is staged, else at `new_first`.
// Rows past an entry's end become zeros, unless the cache is updated in place.
Heads kv_cache_append(RunContext *ctx, const KvCache *cache, Heads entries, int64_t rows);
