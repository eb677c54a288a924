#include "onnx/data_files.h"

#include <string.h>

#include "onnx/onnx.h"
#include "onnx/schema.h"
#include "onnx/wire.h"

bool model_uses_file(const Model *model, const char *path) {
  for (int i = 0; i < model->data_files.count; i++)
    if (path_same(model->data_files.items[i], path)) return true;
  return false;
}

// Writers put the graph among the first few fields, so other files are told apart by their start.
static bool starts_like_a_model(Bytes contents) {
  enum { MOST_FIELDS = 64 };
  Field field;
  for (int i = 0; i < MOST_FIELDS && wire_next(&contents, &field) && field.tag >> 3; i++)
    if (field.tag == TAG_MODEL_GRAPH) return true;
  return false;
}

bool loads_as_a_model(Arena *arena, const char *path) {
  Model *model;
  Status status = onnx_load(arena, path, &model);
  status_free(status);
  return !status;
}

typedef struct {
  const char *path, *data;
  bool may_use;
} Question;

static Status ask_file(Arena *scratch, void *context) {
  Question *question = context;
  Bytes contents;
  TRY(file_map(scratch, question->path, &contents));
  if (!starts_like_a_model(contents)) return OK;
  Model *model;
  Status status = onnx_load(scratch, question->path, &model);
  // A model that does not load here may load elsewhere, or once its other files are back.
  const char *name = path_name(question->data);
  question->may_use = status ? memmem(contents.data, contents.size, name, strlen(name)) != NULL
                             : model_uses_file(model, question->data);
  status_free(status);
  return OK;
}

static bool may_use(const char *path, const char *data) {
  Question question = {path, data};
  Status status = with_scratch(ask_file, &question);
  const bool is_unreadable =
      status && status_code(status) != INVALID_FILE && status_code(status) != NO_SUCH_FILE;
  status_free(status);
  return question.may_use || is_unreadable;
}

const char *find_user_of(Arena *arena, const char *data, const char *folder, const char *except) {
  PathList paths = {0};
  if (!folder_list(arena, folder, &paths)) return folder;
  for (int i = 0; i < paths.count; i++) {
    const char *path = paths.items[i];
    const bool is_excepted = except && !strcmp(path_name(path), path_name(except));
    if (!is_excepted && path_kind(path) != PATH_OTHER && may_use(path, data)) return path;
  }
  return NULL;
}
