#include "weights/digest.h"

#include <string.h>

#include "base/integers.h"
#include "platform/mapping.h"

enum {
  CHAINS = 4, // Independent ones keep the multiplier busy
  STRIPE = CHAINS * 2 * sizeof(uint64_t),
  PREFETCH_BYTES = 4096,
  CHUNK = 256 << 10,
  RESIDENT_BYTES = 16 << 20, // Less is about to be packed, and is better left in place
};

// Both halves of the product, and both factors too, so that a zero erases nothing.
static inline uint64_t mix(uint64_t a, uint64_t b) {
  const unsigned __int128 product = (unsigned __int128)a * b;
  return ((uint64_t)product ^ (uint64_t)(product >> 64)) + (a ^ (b << 32 | b >> 32));
}

static inline void absorb(uint64_t *chains, const uint64_t *keys, const char *stripe) {
  _Pragma("GCC unroll 4") for (int i = 0; i < CHAINS; i++) {
    uint64_t words[2];
    memcpy(words, stripe + i * sizeof words, sizeof words);
    chains[i] = mix(words[0] ^ keys[i], words[1] ^ chains[i]);
  }
}

Digest digest_bytes(Digest seed, const void *data, size_t size) {
  static const uint64_t golden = 0x9e3779b97f4a7c15, root = 0xbb67ae8584caa73b;
  uint64_t chains[CHAINS], keys[CHAINS];
  for (int i = 0; i < CHAINS; i++) {
    keys[i] = mix(seed.words[0] ^ golden * (i + 1), seed.words[1] ^ root);
    chains[i] = mix(seed.words[1] ^ root * (i + 2), seed.words[0] ^ golden);
  }
  size_t done = 0;
  for (; done + STRIPE <= size; done += STRIPE) {
    __builtin_prefetch((const char *)data + min_i64(done + PREFETCH_BYTES, size));
    absorb(chains, keys, (const char *)data + done);
  }
  char rest[STRIPE] = {0};
  if (done < size) memcpy(rest, (const char *)data + done, size - done);
  absorb(chains, keys, rest);
  Digest digest = {{size ^ golden, size ^ root}};
  for (int i = 0; i < CHAINS; i++) {
    digest.words[0] = mix(digest.words[0] ^ keys[i], chains[i]);
    digest.words[1] = mix(chains[i] ^ keys[i], digest.words[1]);
  }
  return digest;
}

typedef struct {
  Digest seed, *chunks;
  const char *data;
  size_t size;
} Job;

static void digest_chunks(void *context, int64_t begin, int64_t end, int worker) {
  enum { RELEASED_TOGETHER = 16 };
  const Job *job = context;
  for (int64_t chunk = begin, kept = begin * CHUNK; chunk < end; chunk++) {
    const int64_t first = chunk * CHUNK, last = min_i64(first + CHUNK, (int64_t)job->size);
    job->chunks[chunk] = digest_bytes(job->seed, job->data + first, last - first);
    if (job->size <= RESIDENT_BYTES || (chunk % RELEASED_TOGETHER && chunk + 1 < end)) continue;
    mapping_release(job->data + kept, last - kept);
    kept = last;
  }
}

Digest digest_contents(Pool *pool, Arena *scratch, Digest seed, const void *data, size_t size) {
  const int64_t count = ceil_div((int64_t)size, CHUNK);
  Job job = {.seed = seed, .chunks = NEW_ARRAY(scratch, Digest, count), .data = data, .size = size};
  pool_run_ranges(pool, count, 1, digest_chunks, &job);
  return digest_bytes(seed, job.chunks, count * sizeof(Digest));
}
