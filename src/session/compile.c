#include "session/compile.h"

#include "kernels/vector/isa.h"
#include "platform/system.h"
#include "weights/store.h"

static BytesList sources_of(Arena *arena, const Model *model) {
  BytesList sources = {0};
  PUSH(arena, sources, model->source);
  for (int i = 0; i < model->mappings.count; i++)
    if (model->mappings.items[i].data != model->source.data)
      PUSH(arena, sources, model->mappings.items[i]);
  return sources;
}

Status compile_with_weights(Arena *arena, const Model *model, Inference *inference,
                            const SessionOptions *options, const OptimizeOptions *optimize,
                            const Program **program) {
  StoreOptions storing = {.pool = optimize->pool,
                          .scratch = optimize->scratch,
                          .sources = sources_of(optimize->scratch, model),
                          .cache_folder = options->cache_folder,
                          .cache_limit = (int64_t)16 << 30,
                          .log = &options->log};
  TRY(isa_check_setting());
  TRY(system_bytes_setting("GIMBAL_CACHE_LIMIT", &storing.cache_limit));
  const ProgramOptions compiling = {.tuning = options->tuning,
                                    .store = store_new(arena, &storing),
                                    .scratch = optimize->scratch,
                                    .interrupt = options->interrupt};
  TRY(model_check_files(model, program_compile(arena, model, inference, &compiling, program)));
  store_finish(compiling.store);
  return OK;
}
