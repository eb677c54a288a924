// The ways to a gimbal_model: from a file or from bytes, and with weights that the caller supplies.
#include "api/handles.h"
#include "base/text.h"
#include "graph/replace.h"
#include "onnx/onnx.h"

typedef struct {
  const char *path; // NULL to read the bytes
  Bytes bytes;
  const char *folder;
  const gimbal_supply *supplies;
  size_t count;
  gimbal_model **handle;
} Loading;

static void release_value(void *value) { gimbal_value_free(value); }

static Status take_supply(Arena *arena, const gimbal_supply *supply, Supplies *supplies) {
  if (!supply->name || !supply->value || (unsigned)supply->kind > GIMBAL_DATA_FILE)
    return fail(INVALID_ARGUMENT, "what is supplied needs a kind, a name and a value");
  const Tensor *tensor = &supply->value->tensor;
  const bool is_file = supply->kind == GIMBAL_DATA_FILE;
  if (tensor->kind != KIND_TENSOR || tensor->device || (is_file && tensor->type == TYPE_STRING))
    return fail(INVALID_ARGUMENT, "the value given for \"%s\" must be a dense tensor on the host",
                printable(arena, supply->name));
  arena_defer(arena, release_value, gimbal_value_retain(supply->value));
  if (is_file) {
    const Bytes contents = {tensor->data, tensor_bytes(tensor)};
    map_set(&supplies->files, supply->name, arena_copy(arena, &contents, sizeof contents));
    return OK;
  }
  TRY(value_handle_direct(arena, supply->value, &tensor));
  map_set(&supplies->weights, supply->name, (void *)tensor);
  return OK;
}

static Status replace_weights(Model *model, const Loading *loading, const Supplies *supplies) {
  Map found = {model->arena};
  TRY(graph_replace_weights(model->graph, &supplies->weights, &found));
  for (size_t i = 0; i < loading->count; i++) {
    const gimbal_supply *supply = &loading->supplies[i];
    const bool is_used = supply->kind == GIMBAL_DATA_FILE || map_get(&found, supply->name);
    if (!is_used && supply->kind == GIMBAL_WEIGHT)
      return fail(INVALID_ARGUMENT, "a value is given for \"%s\", but the model has no such weight",
                  printable(model->arena, supply->name));
    const Tensor *tensor = &supply->value->tensor;
    if (is_used && tensor->count && tensor->type != TYPE_STRING)
      PUSH(model->arena, model->mappings, (Bytes){tensor->data, tensor_bytes(tensor)});
  }
  return OK;
}

static Status read_source(Arena *arena, void *context, Model **result) {
  const Loading *loading = context;
  Supplies supplies = {{arena}, {arena}};
  for (size_t i = 0; i < loading->count; i++)
    TRY(take_supply(arena, &loading->supplies[i], &supplies));
  Model *model;
  if (loading->path) {
    TRY(onnx_load_supplied(arena, loading->path, &supplies, &model));
  } else {
    const Bytes copy = {arena_copy(arena, loading->bytes.data, loading->bytes.size),
                        loading->bytes.size};
    TRY(onnx_parse_supplied(arena, copy, loading->folder, &supplies, &model));
  }
  if (loading->count) TRY(replace_weights(model, loading, &supplies));
  *result = model;
  return OK;
}

gimbal_error *gimbal_model_parse_supplied(const void *bytes, size_t size, const char *folder,
                                          const gimbal_supply *supplies, size_t count,
                                          gimbal_model **model) {
  Loading loading = {
      .bytes = {bytes, size}, .folder = folder, .supplies = supplies, .count = count};
  return model_handle_new(NULL, read_source, &loading, model);
}

// A model that is away from its data is read as if it were in memory.
static Status load_with_folder(Arena *scratch, void *context) {
  const Loading *loading = context;
  Bytes contents;
  TRY(file_map(scratch, loading->path, &contents));
  Status status = gimbal_model_parse_supplied(contents.data, contents.size, loading->folder,
                                              loading->supplies, loading->count, loading->handle);
  Status change = mapping_check(contents.data);
  if (!change) return status_prefix(status, "in \"%s\": ", loading->path);
  status_free(status);
  gimbal_model_free(*loading->handle);
  *loading->handle = NULL;
  return change;
}

gimbal_error *gimbal_model_load_supplied(const char *path, const char *folder,
                                         const gimbal_supply *supplies, size_t count,
                                         gimbal_model **model) {
  *model = NULL;
  Loading loading = {
      .path = path, .folder = folder, .supplies = supplies, .count = count, .handle = model};
  return folder ? with_scratch(load_with_folder, &loading)
                : model_handle_new(NULL, read_source, &loading, model);
}

gimbal_error *gimbal_model_load(const char *path, gimbal_model **model) {
  return gimbal_model_load_supplied(path, NULL, NULL, 0, model);
}

gimbal_error *gimbal_model_load_with_data(const char *path, const char *folder,
                                          gimbal_model **model) {
  return gimbal_model_load_supplied(path, folder, NULL, 0, model);
}

gimbal_error *gimbal_model_parse(const void *bytes, size_t size, const char *folder,
                                 gimbal_model **model) {
  return gimbal_model_parse_supplied(bytes, size, folder, NULL, 0, model);
}
