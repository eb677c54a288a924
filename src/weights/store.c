#include "weights/store.h"

#include <string.h>

#include "base/map.h"
#include "kernels/vector/isa.h"
#include "platform/memory.h"
#include "platform/random.h"
#include "platform/thread.h"
#include "weights/cache.h"
#include "weights/shelf.h"

struct WeightStore {
  StoreOptions options;
  Shelf *shelf;
  Cache *cache; // Or NULL
  Digest seed;
  Arena *packing;
  Map digests; // From the Bytes of a tensor
  Map served;  // From a key to its Packed
  int packed, borrowed, mapped;
};

// Without a cache, keys never leave the process. So they can have a seed that nobody knows, and no
// model can be made to pass its weights off as those of another.
static Digest secret;
static void draw_secret(void) { system_random(&secret, sizeof secret); }

WeightStore *store_new(Arena *arena, const StoreOptions *options) {
  static Once once = ONCE_READY;
  once_run(&once, draw_secret);
  Arena *scratch = options->scratch;
  WeightStore *store = NEW(scratch, WeightStore);
  *store = (WeightStore){.options = *options,
                         .shelf = shelf_new(arena),
                         .packing = arena_child(scratch),
                         .digests = {scratch},
                         .served = {scratch}};
  const int64_t machine[] = {isa_current(), isa_features()};
  store->seed = digest_bytes(options->cache_folder ? (Digest){0} : secret, machine, sizeof machine);
  if (options->cache_folder)
    store->cache = cache_open(shelf_arena(store->shelf), &store->options, store->seed);
  return store;
}

// Other memory than the model's own may be freed and used again, so its digests are not kept.
static Digest contents_digest(WeightStore *store, const Tensor *tensor) {
  const StoreOptions *options = &store->options;
  const Bytes bytes = {tensor->data, tensor_bytes(tensor)};
  for (int i = 0; i < options->sources.count; i++) {
    const Bytes source = options->sources.items[i];
    const uint64_t place[] = {(uintptr_t)bytes.data - (uintptr_t)source.data, bytes.size};
    if (place[0] >= source.size) continue;
    if (store->cache)
      return digest_bytes(cache_source_digest(store->cache, i), place, sizeof place);
    Digest *known = map_get_bytes(&store->digests, &bytes, sizeof bytes);
    if (known) return *known;
    known = NEW(options->scratch, Digest);
    *known = digest_contents(options->pool, store->packing, store->seed, bytes.data, bytes.size);
    map_set_bytes(&store->digests, arena_copy(options->scratch, &bytes, sizeof bytes), sizeof bytes,
                  known);
    return *known;
  }
  return digest_contents(options->pool, store->packing, store->seed, bytes.data, bytes.size);
}

static Digest key_of(WeightStore *store, const WeightRequest *request) {
  Digest key = digest_bytes(store->seed, request->format, strlen(request->format));
  key = digest_bytes(key, request->parameters, request->parameter_count * sizeof(int64_t));
  for (int i = 0; i < MOST_SOURCE_TENSORS; i++) {
    const Tensor *tensor = request->tensors[i];
    if (!tensor) continue;
    const Digest contents = contents_digest(store, tensor);
    const uint64_t facts[] = {i, tensor->type, contents.words[0], contents.words[1], float_mode()};
    key = digest_bytes(key, facts, sizeof facts);
  }
  return key;
}

// If a file has been rewritten, what was packed may not be what the key names.
static bool sources_are_unchanged(const WeightRequest *request) {
  for (int i = 0; i < MOST_SOURCE_TENSORS; i++) {
    Status status = request->tensors[i] ? mapping_check(request->tensors[i]->data) : OK;
    status_free(status);
    if (status) return false;
  }
  return true;
}

static const Packed *obtain(WeightStore *store, const WeightRequest *request, Digest key) {
  const Packed *packed = shelf_borrow(store->shelf, key);
  if (packed) {
    store->borrowed++;
    return packed;
  }
  packed = store->cache ? cache_find(store->cache, key) : NULL;
  if (packed) {
    store->mapped++;
    return shelf_add(store->shelf, &key, packed);
  }
  const Packer packer = {.pool = store->options.pool,
                         .arena = shelf_arena(store->shelf),
                         .scratch = store->packing,
                         .lasts = true};
  const Packed made = request->pack(&packer, request->context);
  store->packed++;
  return shelf_add(store->shelf, sources_are_unchanged(request) ? &key : NULL, &made);
}

// Reading a tensor also makes pages of its neighbours resident, even if they had been released.
static void release_around(const WeightStore *store, const Tensor *tensor) {
  for (int i = 0; i < store->options.sources.count; i++) {
    const Bytes source = store->options.sources.items[i];
    const size_t offset = (uintptr_t)tensor->data - (uintptr_t)source.data;
    if (offset >= source.size) continue;
    const int64_t begin = max_i64((int64_t)offset - HUGE_PAGE, 0);
    const int64_t end = min_i64(offset + tensor_bytes(tensor) + HUGE_PAGE, source.size);
    mapping_release(source.data + begin, end - begin);
  }
}

const Packed *store_get(WeightStore *store, const WeightRequest *request) {
  const Digest key = key_of(store, request);
  const Packed *packed = map_get_bytes(&store->served, &key, sizeof key);
  if (!packed) {
    packed = obtain(store, request, key);
    map_set_bytes(&store->served, arena_copy(store->options.scratch, &key, sizeof key), sizeof key,
                  (void *)packed);
    if (store->cache) cache_keep(store->cache, key, packed);
  }
  for (int i = 0; i < MOST_SOURCE_TENSORS; i++)
    if (request->tensors[i]) release_around(store, request->tensors[i]);
  arena_reset(store->packing);
  return packed;
}

void store_finish(WeightStore *store) {
  log_message(
      store->options.log, LOG_INFO,
      "%d weights were packed, %d shared with another session, and %d mapped from the cache",
      store->packed, store->borrowed, store->mapped);
  if (store->cache) cache_save(store->cache);
}
