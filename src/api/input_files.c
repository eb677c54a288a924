#include "api/input_files.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "api/handles.h"
#include "api/tensor_file.h"
#include "formats/npz.h"
#include "tensor/convert.h"

#define TYPES_WHOLE (TYPES_INTEGER | TYPE_BIT(TYPE_BOOL) | (TYPES_PACKED & ~TYPES_SMALL_FLOAT))
#define TYPES_FLOATING (TYPES_FLOAT | TYPES_SMALL_FLOAT)

Status input_batch_axis(InputReader *reader, int input, int *axis) {
  const Signature *signature = reader->model->signature;
  *axis = 0;
  // The analysis follows neither defaults nor the items of containers.
  if (input >= signature->input_count || signature->inputs[input].element) return OK;
  if (!reader->batch_axes) {
    int *axes = NEW_ARRAY(reader->arena, int, signature->input_count);
    TRY(gimbal_model_batch_axes(reader->model, reader->axes, axes, signature->input_count));
    reader->batch_axes = axes;
  }
  *axis = reader->batch_axes[input];
  return OK;
}

Status file_arrays(Arena *arena, const char *path, NameList *arrays) {
  *arrays = (NameList){0};
  Arena *scratch = arena_child(arena);
  Bytes bytes;
  TRY(file_read(scratch, path, &bytes));
  if (format_recognize(bytes).format == FORMAT_ZIP)
    TRY(status_prefix(npz_list(arena, bytes, arrays), "\"%s\": ", path));
  arena_free(scratch);
  return OK;
}

static const char *array_named(NameList arrays, const char *name) {
  for (int i = 0; i < arrays.count; i++)
    if (!strcmp(arrays.items[i], name)) return arrays.items[i];
  return NULL;
}

const char *array_for_input(const gimbal_model *model, NameList arrays, int input) {
  const char *named = array_named(arrays, model->signature->inputs[input].name);
  if (named || arrays.count != model->signature->input_count) return named;
  char made_up[16];
  snprintf(made_up, sizeof made_up, "arr_%d", input);
  return array_named(arrays, made_up);
}

typedef struct {
  InputReader *reader;
  int input;
  const char *path;
  gimbal_value **value;
  const Port *port;  // Of the tensor: the input itself, or what it holds
  const char *label; // The file, and the array if it has several
} Reading;

// Doubles alone do not tell large integers apart, and the way back alone misses a lost sign.
static bool is_same_integer(const Tensor *before, const Tensor *after, const Tensor *back,
                            int64_t index) {
  const double number = tensor_real_at(after, index);
  const bool went_past_the_end = type_in(after->type, TYPES_FLOATING) &&
                                 number >= (before->type == TYPE_U64 ? 0x1p64 : 0x1p63);
  return number == tensor_real_at(before, index) && !went_past_the_end &&
         tensor_integer_at(back, index) == tensor_integer_at(before, index);
}

// A whole number must stay what it is. Any other may be rounded, but must stay in range.
static int64_t first_misfit(Arena *arena, const Tensor *before, const Tensor *after) {
  const bool is_whole = type_in(before->type, TYPES_WHOLE);
  const Tensor *back = is_whole ? tensor_as(arena, after, before->type) : NULL;
  for (int64_t i = 0; i < before->count; i++) {
    const double number = tensor_real_at(before, i);
    const double error = fabs(tensor_real_at(after, i) - number);
    if (is_whole ? !is_same_integer(before, after, back, i)
                 : isfinite(number) && !(error <= fmax(fabs(number) / 2, 0.25)))
      return i;
  }
  return -1;
}

static const char *number_text(Arena *arena, const Tensor *tensor, int64_t index) {
  if (tensor->type == TYPE_U64)
    return arena_format(arena, "%" PRIu64, ((const uint64_t *)tensor->data)[index]);
  if (type_in(tensor->type, TYPES_WHOLE))
    return arena_format(arena, "%" PRId64, tensor_integer_at(tensor, index));
  return arena_format(arena, "%g", tensor_real_at(tensor, index));
}

static Status fit_type(Arena *arena, const Reading *reading, const Tensor **tensor) {
  const ElementType found = (*tensor)->type, wanted = reading->port->declared->type;
  const TypeSet sources = type_in(wanted, TYPES_FLOATING) ? TYPES_WHOLE | TYPES_FLOATING
                          : type_in(wanted, TYPES_WHOLE)  ? TYPES_WHOLE
                                                          : 0;
  if (found == wanted || !type_in(found, sources)) return OK;
  const Tensor *converted = tensor_as(arena, *tensor, wanted);
  const int64_t misfit = first_misfit(arena, *tensor, converted);
  if (misfit >= 0)
    return fail(INVALID_ARGUMENT,
                "%s holds %s numbers that do not fit in input \"%s\", which is %s: %s would "
                "become %s",
                reading->label, type_name(found), reading->port->name, type_name(wanted),
                number_text(arena, *tensor, misfit), number_text(arena, converted, misfit));
  if (reading->reader->note)
    reading->reader->note("%s holds %s; converted to %s for input \"%s\"", reading->label,
                          type_name(found), type_name(wanted), reading->port->name);
  *tensor = converted;
  return OK;
}

// Gives a single row its batch axis, if the port's other fixed axes then agree with it.
static Status fit_rank(Arena *arena, const Reading *reading, const Tensor **tensor) {
  const Tensor *row = *tensor;
  const int rank = reading->port->declared->rank;
  if (row->rank + 1 != rank || rank > MAX_RANK) return OK;
  int batch;
  TRY(input_batch_axis(reading->reader, reading->input, &batch));
  if (batch == GIMBAL_NO_BATCH) return OK;
  Tensor *rows = arena_copy(arena, row, sizeof *row);
  rows->rank = rank;
  for (int axis = 0; axis < rank; axis++) {
    rows->dims[axis] = axis == batch ? 1 : row->dims[axis - (axis > batch)];
    const int64_t declared = gimbal_port_size(reading->port, axis);
    if (axis != batch && declared >= 0 && declared != rows->dims[axis]) return OK;
  }
  if (reading->reader->note)
    reading->reader->note("%s is %s %s; taken as one row of input \"%s\"", reading->label,
                          type_name(row->type), dims_format(arena, row->dims, row->rank),
                          reading->port->name);
  *tensor = rows;
  return OK;
}

static Status read_picture(Arena *arena, const Reading *reading, Bytes bytes) {
  Picture picture;
  TRY(status_prefix(picture_decode(arena, bytes, &picture), "%s: ", reading->label));
  const InputReader *reader = reading->reader;
  *reading->value = reader->from_picture(reader->user, reading->path, &picture, reading->port);
  return OK;
}

static Status read_tensor(Arena *arena, Reading *reading, Bytes bytes) {
  NameList arrays;
  TRY(file_arrays(arena, reading->path, &arrays));
  const char *array = array_for_input(reading->reader->model, arrays, reading->input);
  if (arrays.count > 1 && !array)
    return fail(INVALID_ARGUMENT, "%s has no array for input \"%s\"; it has %s", reading->label,
                reading->port->name, quoted_names(arena, arrays));
  if (arrays.count > 1)
    reading->label = arena_format(arena, "array \"%s\" of %s", array, reading->label);
  const Tensor *tensor;
  TRY(status_prefix(tensor_file_parse(arena, bytes, array, &tensor), "%s: ", reading->label));
  if (reading->port->declared->kind == KIND_TENSOR) {
    TRY(fit_type(arena, reading, &tensor));
    TRY(fit_rank(arena, reading, &tensor));
  }
  return value_handle_copy(tensor, reading->value);
}

static Status read_input(Arena *scratch, void *context) {
  Reading *reading = context;
  const Port *port = &reading->reader->model->signature->inputs[reading->input];
  while (port->element && port->declared->kind != KIND_MAP)
    port = port->element;
  reading->port = port;
  reading->label = arena_format(scratch, "\"%s\"", reading->path);
  Bytes bytes;
  TRY(file_read(scratch, reading->path, &bytes));
  if (reading->reader->from_picture && format_is_picture(format_recognize(bytes).format))
    return read_picture(scratch, reading, bytes);
  return read_tensor(scratch, reading, bytes);
}

Status input_read(InputReader *reader, int input, const char *path, gimbal_value **value) {
  *value = NULL;
  return with_scratch(read_input,
                      &(Reading){.reader = reader, .input = input, .path = path, .value = value});
}
