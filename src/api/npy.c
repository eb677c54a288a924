// Values in files.
#include "tensor/npy.h"

#include <string.h>

#include "api/handles.h"
#include "api/tensor_file.h"
#include "formats/npz.h"
#include "formats/recognize.h"
#include "onnx/onnx.h"

static Status parse_array(Arena *arena, Bytes archive, const char *array, const Tensor **tensor) {
  if (!array) {
    NameList arrays;
    TRY(npz_list(arena, archive, &arrays));
    if (arrays.count > 1)
      return fail(INVALID_ARGUMENT, "one array is expected, but the archive has %s",
                  quoted_names(arena, arrays));
    array = arrays.items[0];
  }
  Arena *scratch = arena_child(arena);
  Bytes bytes;
  TRY(npz_read(scratch, archive, array, &bytes));
  if (!npy_recognize(bytes)) return fail(INVALID_FILE, "\"%s.npy\" is not a NumPy array", array);
  TRY(npy_parse(arena, bytes, tensor));
  arena_free(scratch);
  return OK;
}

Status tensor_file_parse(Arena *arena, Bytes bytes, const char *array, const Tensor **tensor) {
  if (!bytes.size) return fail(INVALID_FILE, "the file is empty");
  if (npy_recognize(bytes)) return npy_parse(arena, bytes, tensor);
  const Recognized what = format_recognize(bytes);
  if (what.format == FORMAT_ZIP) return parse_array(arena, bytes, array, tensor);
  // A TensorProto has no signature, so its elements may look like any.
  Status status = status_recode(onnx_parse_tensor(arena, bytes, tensor), INVALID_FILE);
  // It starts with its shape, packed or not, or else with its type.
  const bool starts_as_one =
      bytes.data[0] == 0x08 || bytes.data[0] == 0x0A || bytes.data[0] == 0x10;
  if (!status || (!what.name && starts_as_one))
    return status_prefix(status, "this is neither a .npy file nor a sound ONNX tensor: ");
  status_free(status);
  if (!what.name)
    return fail(INVALID_FILE, "this is neither a .npy file nor in another known format; save its "
                              "numbers with numpy.save");
  return fail(INVALID_FILE, "this is %s, which is not read as a tensor; %s", what.name,
              strstr(what.name, "image") && !format_is_picture(what.format)
                  ? "convert it to PNG, or save its numbers with numpy.save"
                  : "save its numbers with numpy.save");
}

typedef struct {
  const char *path;
  gimbal_value **value;
} Loading;

static Status load_value(Arena *scratch, void *context) {
  const Loading *loading = context;
  Bytes bytes;
  const Tensor *tensor = NULL;
  TRY(file_read(scratch, loading->path, &bytes));
  TRY(status_prefix(tensor_file_parse(scratch, bytes, NULL, &tensor), "\"%s\": ", loading->path));
  return value_handle_copy(tensor, loading->value);
}

gimbal_error *gimbal_value_load(const char *path, gimbal_value **value) {
  *value = NULL;
  return with_scratch(load_value, &(Loading){path, value});
}

typedef struct {
  const Tensor *tensor;
  const char *path;
} Saving;

static Status save_value(Arena *scratch, void *context) {
  const Saving *saving = context;
  return npy_save(scratch, saving->tensor, saving->path);
}

gimbal_error *gimbal_value_save(const gimbal_value *value, const char *path) {
  if (value->tensor.kind != KIND_TENSOR)
    return fail(INVALID_ARGUMENT, "only a tensor can be saved as .npy; save a container's items");
  if (value->tensor.device)
    return fail(INVALID_ARGUMENT, "the tensor is in a provider's memory; copy it to the CPU first");
  return with_scratch(save_value, &(Saving){&value->tensor, path});
}
