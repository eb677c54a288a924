// Where a model's bytes go: into memory, or into a file and perhaps a data file beside it.
#include <limits.h>
#include <string.h>

#include "base/ascii.h"
#include "onnx/data_files.h"
#include "onnx/onnx.h"
#include "onnx/writer.h"

// Other readers refuse a longer message.
#define LONGEST_FILE ((size_t)INT_MAX)
enum { SLICE = 8 << 20 };

static Status compose(const Model *model, Arena *arena, WeightPlace place, const char *data_name,
                      Writer *writer) {
  *writer = (Writer){{arena}, {arena}, place, data_name};
  if (model->source.data && !model->edited && place == WEIGHTS_UNMOVED) {
    rope_add(&writer->file, model->source);
    return OK;
  }
  Model *settled;
  TRY(model_settle(arena, model, &settled));
  write_model(writer, settled);
  return OK;
}

Status onnx_serialize(const Model *model, Arena *scratch, uint8_t *buffer, size_t *size) {
  Writer writer;
  const bool has_data = model->data_files.count || model->has_supplied_data;
  const WeightPlace place = has_data ? WEIGHTS_INSIDE : WEIGHTS_UNMOVED;
  TRY(compose(model, scratch, place, NULL, &writer));
  *size = writer.file.size;
  for (int i = 0; buffer && i < writer.file.spans.count; i++)
    buffer = mempcpy(buffer, writer.file.spans.items[i].data, writer.file.spans.items[i].size);
  return model_check_files(model, OK);
}

// Mapped weights pass through memory a slice at a time.
static Status stream(const Model *model, const Rope *rope, const char *path, OutputFile **file) {
  TRY(output_open(rope->arena, path, file));
  for (int i = 0; i < rope->spans.count; i++) {
    const Bytes span = rope->spans.items[i];
    for (size_t done = 0; done < span.size; done += SLICE) {
      Tensor slice = tensor_shaped(TYPE_U8, 1, &(int64_t){min_i64(SLICE, span.size - done)});
      slice.data = (void *)(span.data + done);
      output_write(*file, slice.data, slice.count);
      if (span.size > SLICE / 64) model_release_pages(model, &slice);
    }
  }
  return model_check_files(model, output_finish(*file));
}

// Two files cannot be replaced in one step. So the data goes under a name that nothing has, then
// the model replaces the old one, and only then is old data removed. Savers take turns at that, or
// one would remove as old a file that another's model is about to name.
typedef struct {
  const Model *model;
  Arena *arena;
  Arena *turn; // Holds the folder's lock
  const char *path, *folder;
  const char *wanted_name; // Of the data file, from the model's folder
  bool name_is_required;
  WeightPlace place;
  PathList former;     // See former_data
  const char *written; // The path of the data file, if there is one
} Saving;

static const char *beside(const Saving *saving, const char *name) {
  return arena_format(saving->arena, "%s/%s", saving->folder, name);
}

static const char *free_data_name(const Saving *saving) {
  const char *name = saving->wanted_name;
  for (int number = 1; path_kind(beside(saving, name)) != PATH_ABSENT; number++)
    name = arena_format(saving->arena, "%s.%d.data", path_name(saving->path), number);
  return name;
}

// Whether free_data_name could have chosen it.
static bool is_named_after_model(const Saving *saving, const char *name) {
  const char *stem = path_name(saving->path);
  if (strncmp(name, stem, strlen(stem)) != 0) return false;
  const char *rest = name + strlen(stem);
  if (*rest != '.') return false;
  const size_t digits = strspn(rest + 1, "0123456789");
  return !strcmp(digits ? rest + 1 + digits : rest, ".data");
}

// Leaves `*is_done` false if another process has taken the data file's name meanwhile.
static Status write_files(Saving *saving, bool *is_done) {
  const char *name = free_data_name(saving), *data_path = beside(saving, name);
  Writer writer;
  TRY(compose(saving->model, saving->arena, saving->place, name, &writer));
  if (writer.file.size > LONGEST_FILE) {
    saving->place = WEIGHTS_ALL_LARGE;
    TRY(compose(saving->model, saving->arena, saving->place, name, &writer));
  }
  OutputFile *file, *data = NULL;
  TRY(stream(saving->model, &writer.file, saving->path, &file));
  if (writer.data.size) TRY(stream(saving->model, &writer.data, data_path, &data));
  if (data || saving->former.count) folder_lock(saving->turn, saving->folder);
  *is_done = !data || path_claim(data_path);
  if (!*is_done) return OK;
  Status status = data ? output_commit(data) : OK;
  if (!status) status = output_commit(file);
  if (status && data) path_remove(data_path);
  saving->written = data ? data_path : NULL;
  return status;
}

// The data files of the model that is about to be replaced, as far as saving could have made them.
static PathList former_data(const Saving *saving) {
  PathList paths = {0};
  Model *former;
  if (path_kind(saving->path) != PATH_FILE) return paths;
  Arena *loaded = arena_child(saving->arena); // Windows replaces a closed file in one step
  Status status = onnx_load(loaded, saving->path, &former);
  for (int i = 0; !status && i < former->data_files.count; i++) {
    const char *name = path_name(former->data_files.items[i]), *path = beside(saving, name);
    if (is_named_after_model(saving, name) && path_same(path, former->data_files.items[i]))
      PUSH(saving->arena, paths, path);
  }
  status_free(status);
  arena_free(loaded);
  return paths;
}

// Who needs `data`, apart from the file `except` beside it; NULL if nobody does.
static const char *user_of(const Saving *saving, const char *data, const char *except) {
  const Model *input = saving->model;
  const char *user = find_user_of(saving->arena, data, saving->folder, except);
  if (user || !model_uses_file(input, data)) return user;
  const bool is_replaced = input->path &&
                           !strcmp(path_name(input->path), path_name(saving->path)) &&
                           path_same(path_folder(saving->arena, input->path), saving->folder);
  return is_replaced ? NULL : input->path ? input->path : "the model in memory";
}

static void remove_if_unused(const Saving *saving, const char *data) {
  if (path_kind(data) == PATH_FILE && !user_of(saving, data, NULL)) path_remove(data);
}

// The data has both names while the model is rewritten, so the model is whole at every moment.
static Status rename_data(const Saving *saving) {
  const char *wanted = beside(saving, saving->wanted_name);
  Writer writer;
  OutputFile *file;
  TRY(compose(saving->model, saving->arena, saving->place, saving->wanted_name, &writer));
  TRY(stream(saving->model, &writer.file, saving->path, &file));
  if (!path_link(saving->written, wanted))
    return fail(FAILED, "the weights are in \"%s\", which cannot be given the name \"%s\"",
                saving->written, wanted);
  Status status = output_commit(file);
  path_remove(status ? wanted : saving->written);
  return status;
}

static bool goes_up(const char *path) {
  for (size_t length; *path; path += length + (path[length] != 0))
    if ((length = strcspn(path, PATH_SEPARATORS)) == 2 && !strncmp(path, "..", 2)) return true;
  return false;
}

static Status check_data_name(const Saving *saving) {
  const char *name = saving->wanted_name, *path = beside(saving, name);
  if (path_root_length(name) || goes_up(name))
    return fail(INVALID_ARGUMENT, "the data file \"%s\" is outside the model's folder", name);
  if (path_same(path_folder(saving->arena, path), saving->folder) &&
      !strcmp(path_name(path), path_name(saving->path)))
    return fail(INVALID_ARGUMENT, "the data file \"%s\" has the model's own name", name);
  if (path_kind(path) == PATH_ABSENT) return OK;
  if (path_kind(path) != PATH_FILE || loads_as_a_model(saving->arena, path))
    return fail(INVALID_ARGUMENT, "cannot write \"%s\": it exists and is no data file", path);
  const char *user = user_of(saving, path, saving->path);
  if (!user) return OK;
  return fail(INVALID_ARGUMENT, "cannot write \"%s\": it may hold the weights of \"%s\"", path,
              user);
}

static Status check_path(const Model *model, const char *path) {
  if (model_uses_file(model, path))
    return fail(INVALID_ARGUMENT, "cannot write \"%s\": it holds the model's weights", path);
  const char *suffix = strrchr(path_name(path), '.');
  if (!suffix || !ascii_same(suffix, ".ort")) return OK;
  return fail(INVALID_ARGUMENT,
              "cannot write \"%s\": that name promises the ORT format, and Gimbal writes only ONNX",
              path);
}

static Status tidy(void *context) {
  const Saving *saving = context;
  for (int i = 0; i < saving->former.count; i++)
    remove_if_unused(saving, saving->former.items[i]);
  const char *wanted = beside(saving, saving->wanted_name);
  if (!saving->written || !strcmp(saving->written, wanted)) return OK;
  if (saving->name_is_required) remove_if_unused(saving, wanted);
  return saving->name_is_required || path_kind(wanted) == PATH_ABSENT ? rename_data(saving) : OK;
}

static Status write_and_tidy(Saving *saving, bool *is_done) {
  TRY(write_files(saving, is_done));
  Status status = *is_done ? guarded(tidy, saving) : OK;
  if (saving->name_is_required) return status;
  status_free(status); // The model is whole, whatever its data file is called.
  return OK;
}

static Status save(Saving *saving) {
  TRY(check_path(saving->model, saving->path));
  if (saving->name_is_required) TRY(check_data_name(saving));
  saving->former = former_data(saving);
  Status status = OK;
  for (bool is_done = false; !is_done && !status;) {
    saving->turn = arena_child(saving->arena);
    status = write_and_tidy(saving, &is_done);
    arena_free(saving->turn);
  }
  return status;
}

// Whether the model's references to its data would still hold in `folder`. Once its own file has
// been replaced, the data may have been too.
static bool can_keep_data(const Model *model, Arena *scratch, const char *folder) {
  if (model->edited || !model->path || !path_same(path_folder(scratch, model->path), folder))
    return false;
  Bytes now = {0};
  status_free(file_map(scratch, model->path, &now));
  return now.size && now.size == model->source.size &&
         !memcmp(now.data, model->source.data, now.size);
}

Status onnx_save_split(const Model *model, Arena *scratch, const char *path,
                       const char *data_name) {
  return save(&(Saving){.model = model,
                        .arena = scratch,
                        .path = path,
                        .folder = path_folder(scratch, path),
                        .wanted_name = data_name,
                        .name_is_required = true,
                        .place = WEIGHTS_ALL_LARGE});
}

Status onnx_save(const Model *model, Arena *scratch, const char *path) {
  const char *folder = path_folder(scratch, path);
  const bool moves_data = model->has_supplied_data ||
                          (model->data_files.count && !can_keep_data(model, scratch, folder));
  return save(&(Saving){.model = model,
                        .arena = scratch,
                        .path = path,
                        .folder = folder,
                        .wanted_name = arena_format(scratch, "%s.data", path_name(path)),
                        .place = moves_data ? WEIGHTS_BESIDE : WEIGHTS_UNMOVED});
}
