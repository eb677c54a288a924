// gimbal_model
#include "api/handles.h"
#include "onnx/onnx.h"
#include "platform/system.h"

typedef struct {
  Arena *arena;
  Status (*make)(Arena *arena, void *context, Model **model);
  void *context;
  gimbal_model *handle;
} Making;

static Status make_handle(void *context) {
  Making *making = context;
  const int64_t start = system_nanoseconds();
  Model *model = NULL;
  TRY(making->make(making->arena, making->context, &model));
  if (!model) return OK;
  gimbal_model *handle = NEW(making->arena, gimbal_model);
  *handle = (gimbal_model){making->arena,
                           1,
                           NULL,
                           model,
                           signature_new(making->arena, model),
                           system_nanoseconds() - start};
  making->handle = handle;
  return OK;
}

Status model_handle_new(const gimbal_model *parent,
                        Status (*make)(Arena *arena, void *context, Model **model), void *context,
                        gimbal_model **handle) {
  *handle = NULL;
  Making making = {NULL, make, context};
  TRY(arena_create(&making.arena));
  Status status = guarded(make_handle, &making);
  if (!making.handle) {
    arena_free(making.arena);
    return status;
  }
  making.handle->parent = (gimbal_model *)parent;
  if (parent) making.handle->parent->references++;
  *handle = making.handle;
  return OK;
}

void gimbal_model_free(gimbal_model *model) {
  if (!model || --model->references) return;
  gimbal_model *parent = model->parent;
  arena_free(model->arena);
  gimbal_model_free(parent);
}

const gimbal_signature *gimbal_model_signature(const gimbal_model *model) {
  return model->signature;
}

const char *gimbal_model_data_file(const gimbal_model *model, size_t index) {
  return index < (size_t)model->model->data_files.count ? model->model->data_files.items[index]
                                                        : NULL;
}

typedef struct {
  const Model *model;
  const char *path;
  gimbal_value *bytes;
} Writing;

static Status save(Arena *scratch, void *context) {
  const Writing *writing = context;
  return onnx_save(writing->model, scratch, writing->path);
}

gimbal_error *gimbal_model_save(const gimbal_model *model, const char *path) {
  return with_scratch(save, &(Writing){model->model, path});
}

static Status serialize(Arena *scratch, void *context) {
  Writing *writing = context;
  size_t size;
  TRY(onnx_serialize(writing->model, scratch, NULL, &size));
  const Tensor shape = tensor_shaped(TYPE_U8, 1, &(int64_t){(int64_t)size});
  TRY(value_handle_new(&shape, &writing->bytes));
  return onnx_serialize(writing->model, scratch, writing->bytes->tensor.data, &size);
}

gimbal_error *gimbal_model_serialize(const gimbal_model *model, gimbal_value **bytes) {
  Writing writing = {model->model};
  Status status = with_scratch(serialize, &writing);
  if (status) gimbal_value_free(writing.bytes);
  *bytes = status ? NULL : writing.bytes;
  return status;
}
