// Weights in files beside the model. A model from a stranger must not reach any other file.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "graph/replace.h"
#include "onnx/reader.h"
#include "platform/folder.h"

static bool climbs_out(const char *location) {
  int depth = 0;
  for (const char *part = location; *part && depth >= 0; part += strspn(part, PATH_SEPARATORS)) {
    const size_t length = strcspn(part, PATH_SEPARATORS);
    if (length == 2 && !strncmp(part, "..", 2))
      depth--;
    else if (length != 1 || *part != '.')
      depth++;
    part += length;
  }
  return path_root_length(location) || depth < 0;
}

static bool lies_under(const char *path, const char *folder) {
  const size_t length = strlen(folder);
  return !strncmp(path, folder, length) && (path[length] == '/' || folder[length - 1] == '/');
}

// In Hugging Face's cache the model and its data are both links into one folder of blobs.
static bool is_allowed(Reader *reader, const char *real_path) {
  Arena *scratch = reader->scratch;
  const char *folder = path_resolve(scratch, reader->folder);
  if (folder && lies_under(real_path, folder)) return true;
  const char *model = reader->model->path ? path_resolve(scratch, reader->model->path) : NULL;
  return model && !strcmp(path_folder(scratch, model), path_folder(scratch, real_path));
}

static Status map_once(Reader *reader, const char *real_path, Bytes **file) {
  *file = map_get(&reader->data_files, real_path);
  if (*file) return OK;
  *file = NEW(reader->scratch, Bytes);
  TRY(file_map(reader->arena, real_path, *file));
  real_path = arena_string(reader->arena, real_path);
  map_set(&reader->data_files, real_path, *file);
  PUSH(reader->arena, reader->model->mappings, **file);
  PUSH(reader->arena, reader->model->data_files, real_path);
  return OK;
}

static Status open_location(Reader *reader, const char *location, Bytes **file) {
  const Map *supplied = reader->supplies ? &reader->supplies->files : NULL;
  *file = supplied ? map_get(supplied, location) : NULL;
  if (supplied && !*file && !strncmp(location, "./", 2)) *file = map_get(supplied, location + 2);
  if (*file) {
    reader->model->has_supplied_data = true;
    return OK;
  }
  const char *shown = printable(reader->scratch, location);
  if (!reader->folder)
    return fail(INVALID_ARGUMENT,
                "the data is in the external file \"%s\", but there is no folder to look in; load "
                "the model from its path",
                shown);
  if (climbs_out(location))
    return fail(INVALID_MODEL, "the external file \"%s\" is outside the model's folder", shown);
  // A location that was resolved before is also a key. It cannot be taken for a real path.
  *file = map_get(&reader->data_files, location);
  if (*file) return OK;

  const char *real = path_resolve(reader->scratch,
                                  arena_format(reader->scratch, "%s/%s", reader->folder, location));
  if (!real)
    return fail(NO_SUCH_FILE, "cannot open the external file \"%s\" beside the model: %s", shown,
                strerror(errno));
  if (!is_allowed(reader, real))
    return fail(INVALID_MODEL, "the external file \"%s\" links outside the model's folder", shown);
  TRY(map_once(reader, real, file));
  map_set(&reader->data_files, location, *file);
  return OK;
}

static Status parse_count(Reader *reader, const char *key, const char *text, int64_t *count) {
  char *end;
  *count = strtoll(text, &end, 10);
  if (end != text && !*end && *count >= 0) return OK;
  return fail(INVALID_MODEL, "the %s of external data is \"%s\", but must be a count of bytes", key,
              printable(reader->scratch, text));
}

Status read_external_data(Reader *reader, Bytes message, const StoredTensor *stored, Bytes *data) {
  const int64_t size = tensor_bytes(stored->tensor);
  const Tensor *weight =
      reader->supplies ? map_get(&reader->supplies->weights, stored->name) : NULL;
  if (weight) {
    reader->model->has_supplied_data = true;
    *data = (Bytes){weight->data, size};
    return require_same_form(reader->scratch, stored->tensor, weight);
  }
  const char *location = "";
  int64_t offset = 0, length = size;
  FOR_EACH_FIELD(field, message) {
    if (field.tag != TAG_TENSOR_EXTERNAL) continue;
    const char *key, *value;
    TRY(wire_check(field.bytes));
    TRY(read_name(reader, wire_find(field.bytes, TAG_ENTRY_KEY).bytes, "a key", &key));
    TRY(read_name(reader, wire_find(field.bytes, TAG_ENTRY_VALUE).bytes, "a location", &value));
    if (!strcmp(key, "location")) location = value;
    if (!strcmp(key, "offset")) TRY(parse_count(reader, key, value, &offset));
    if (!strcmp(key, "length")) TRY(parse_count(reader, key, value, &length));
  }
  if (!*location) return fail(INVALID_MODEL, "the data is external, but no file is named");
  if (!length) length = size;

  Bytes *file = NULL;
  TRY(open_location(reader, location, &file));
  if (saturating_add(offset, length) > (int64_t)file->size) {
    const char *identity = identify_file(*file);
    return fail(INVALID_FILE,
                "the external file \"%s\" is %s: it has %zu bytes, but %" PRId64
                " are needed from offset %" PRId64,
                printable(reader->scratch, location), identity ? identity : "truncated", file->size,
                length, offset);
  }
  *data = (Bytes){length ? file->data + offset : NULL, length};
  return OK;
}
