#include "session/storage.h"

#include "kernels/vector/isa.h"
#include "platform/system.h"

static BytesList sources_of(Arena *arena, const Model *model) {
  BytesList sources = {0};
  PUSH(arena, sources, model->source);
  for (int i = 0; i < model->mappings.count; i++)
    if (model->mappings.items[i].data != model->source.data)
      PUSH(arena, sources, model->mappings.items[i]);
  return sources;
}

Status open_store(Arena *arena, const Model *model, const SessionOptions *options,
                  const OptimizeOptions *optimize, WeightStore **store) {
  StoreOptions storing = {.pool = optimize->pool,
                          .scratch = optimize->scratch,
                          .sources = sources_of(optimize->scratch, model),
                          .cache_folder = options->cache_folder,
                          .cache_limit = (int64_t)16 << 30,
                          .log = &options->log};
  TRY(isa_check_setting());
  TRY(system_bytes_setting("GIMBAL_CACHE_LIMIT", &storing.cache_limit));
  *store = store_new(arena, &storing);
  return OK;
}
