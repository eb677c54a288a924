// TensorProto and SparseTensorProto, in every encoding.
#include <inttypes.h>
#include <string.h>

#include "onnx/onnx.h"
#include "onnx/reader.h"
#include "tensor/codes.h"
#include "tensor/sparse.h"

enum { LARGEST_COPIED = 4096, MOST_EXPANDED_MEGABYTES = 1024 };

static Status read_shape(Reader *reader, Bytes message, uint32_t tag, ElementType type,
                         Tensor **tensor) {
  int64_t rank, dims[MAX_RANK];
  TRY(wire_count_numbers(message, tag, &rank));
  if (rank <= MAX_RANK) wire_read_numbers(message, tag, sizeof *dims, dims);
  TRY(status_recode(tensor_check_shape(type, rank, dims),
                    rank > MAX_RANK ? UNSUPPORTED : INVALID_MODEL));
  *tensor = NEW(reader->arena, Tensor);
  **tensor = tensor_shaped(type, (int)rank, dims);
  return OK;
}

static Status fail_on_amount(Reader *reader, const Tensor *tensor, int64_t found, int64_t needed,
                             const char *unit) {
  return fail(INVALID_MODEL, "found %" PRId64 " %s, but %s %s needs %" PRId64, found, unit,
              type_name(tensor->type), dims_format(reader->scratch, tensor->dims, tensor->rank),
              needed);
}

static bool has_odd_bools(const Tensor *tensor, Bytes raw) {
  uint8_t bits = 0;
  for (size_t i = 0; tensor->type == TYPE_BOOL && i < raw.size; i++)
    bits |= raw.data[i];
  return bits > 1;
}

static Status take_raw(Reader *reader, Tensor *tensor, Bytes raw) {
  if (tensor->type == TYPE_STRING)
    return fail(INVALID_MODEL, "strings cannot be stored as raw or external data");
  if ((int64_t)raw.size != tensor_bytes(tensor))
    return fail_on_amount(reader, tensor, (int64_t)raw.size, tensor_bytes(tensor), "bytes");
  if (has_odd_bools(tensor, raw)) {
    uint8_t *bools = tensor->data = NEW_BUFFER(reader->arena, uint8_t, raw.size);
    for (size_t i = 0; i < raw.size; i++)
      bools[i] = raw.data[i] != 0;
  } else {
    tensor->data = raw.size > LARGEST_COPIED ? (void *)raw.data
                                             : arena_copy(reader->arena, raw.data, raw.size);
  }
  return OK;
}

static uint32_t tag_of_entries(ElementType type) {
  switch (type) {
  case TYPE_F32:
  case TYPE_COMPLEX64: return TAG_TENSOR_FLOATS;
  case TYPE_F64:
  case TYPE_COMPLEX128: return TAG_TENSOR_DOUBLES;
  case TYPE_I64: return TAG_TENSOR_INT64S;
  case TYPE_U32:
  case TYPE_U64: return TAG_TENSOR_UINT64S;
  default: return TAG_TENSOR_INT32S;
  }
}

// An entry holds an element, half of a complex one, or a byte of those with 4 or 2 bits.
static Status take_entries(Reader *reader, Tensor *tensor, Bytes message) {
  const uint32_t tag = tag_of_entries(tensor->type);
  const int64_t parts = type_in(tensor->type, TYPES_COMPLEX) ? 2 : 1;
  const int64_t width = max_i64((int64_t)type_size(tensor->type) / parts, 1);
  const bool is_float6 = type_in(tensor->type, TYPES_FLOAT6);
  const int64_t needed = is_float6 ? tensor->count : tensor_bytes(tensor) / width;
  int64_t count;
  TRY(wire_count_numbers(message, tag, &count));
  if (count != needed) return fail_on_amount(reader, tensor, count, needed, "values");
  tensor->data = arena_buffer(reader->arena, count, width);
  if (tensor->type != TYPE_BOOL && !is_float6) {
    wire_read_numbers(message, tag, width, tensor->data);
    return OK;
  }
  uint32_t *wide = NEW_BUFFER(reader->scratch, uint32_t, count);
  wire_read_numbers(message, tag, sizeof *wide, wide);
  for (int64_t i = 0; i < count; i++)
    code_append(tensor->data, type_bits(tensor->type), i, is_float6 ? wide[i] : wide[i] != 0);
  return OK;
}

static Status take_strings(Reader *reader, Tensor *tensor, Bytes message) {
  const int64_t count = wire_count(message, TAG_TENSOR_STRINGS);
  if (count != tensor->count)
    return fail_on_amount(reader, tensor, count, tensor->count, "strings");
  tensor->data = NEW_ARRAY(reader->arena, String, count);
  read_strings(reader, message, TAG_TENSOR_STRINGS, tensor->data);
  return OK;
}

static Status read_contents(Reader *reader, Bytes message, StoredTensor *stored) {
  uint64_t type_number = 0;
  Bytes raw = {0};
  FOR_EACH_FIELD(field, message) {
    if (field.tag == TAG_TENSOR_TYPE) type_number = field.number;
    if (field.tag == TAG_TENSOR_RAW) raw = field.bytes;
    if (field.tag == TAG_TENSOR_LOCATION) stored->is_external = field.number == LOCATION_EXTERNAL;
    if (field.tag == TAG_TENSOR_SEGMENT)
      return fail(UNSUPPORTED, "tensors that are stored in segments are not supported");
  }
  ElementType type;
  Tensor *tensor;
  TRY(read_element_type(type_number, &type));
  if (type == TYPE_UNKNOWN) return fail(INVALID_MODEL, "the element type is missing");
  TRY(read_shape(reader, message, TAG_TENSOR_DIMS, type, &tensor));
  stored->tensor = tensor;
  if (stored->is_external) TRY(read_external_data(reader, message, stored, &raw));
  if (raw.size) return take_raw(reader, tensor, raw);
  return type == TYPE_STRING ? take_strings(reader, tensor, message)
                             : take_entries(reader, tensor, message);
}

static Status in_tensor(Reader *reader, Status status, const char *name) {
  if (!status || !*name) return status;
  return status_prefix(status, "tensor \"%s\": ", printable(reader->scratch, name));
}

Status read_tensor(Reader *reader, Bytes message, StoredTensor *stored) {
  *stored = (StoredTensor){0};
  TRY(wire_check(message));
  TRY(read_name(reader, wire_find(message, TAG_TENSOR_NAME).bytes, "a tensor's name",
                &stored->name));
  return in_tensor(reader, read_contents(reader, message, stored), stored->name);
}

static Status make_dense(Reader *reader, Bytes message, StoredTensor *stored) {
  const Tensor *values = stored->tensor;
  TRY(sparse_check_type(values->type));
  Tensor *dense;
  TRY(read_shape(reader, message, TAG_SPARSE_DIMS, values->type, &dense));
  reader->expanded_bytes = saturating_add(reader->expanded_bytes, tensor_bytes(dense));
  if (reader->expanded_bytes > (int64_t)MOST_EXPANDED_MEGABYTES << 20)
    return fail(UNSUPPORTED, "the model's sparse tensors expand to more than the limit of %d MB",
                MOST_EXPANDED_MEGABYTES);
  dense->data = arena_zeroed(reader->arena, tensor_bytes(dense), 1);
  stored->tensor = dense;

  TRY(wire_find_message(reader->arena, message, TAG_SPARSE_INDICES, &message));
  StoredTensor indices = {0};
  if (message.data) TRY(read_tensor(reader, message, &indices));
  stored->is_external |= indices.is_external;
  return status_recode(sparse_scatter(dense, (SparseEntries){values, indices.tensor}),
                       INVALID_MODEL);
}

Status read_sparse_tensor(Reader *reader, Bytes message, StoredTensor *stored) {
  TRY(wire_check(message));
  Bytes values;
  TRY(wire_find_message(reader->arena, message, TAG_SPARSE_VALUES, &values));
  TRY(read_tensor(reader, values, stored));
  return in_tensor(reader, make_dense(reader, message, stored), stored->name);
}

Status onnx_parse_tensor(Arena *arena, Bytes bytes, const Tensor **tensor) {
  Reader reader = {arena, arena_child(arena)};
  StoredTensor stored;
  Status status = read_tensor(&reader, bytes, &stored);
  arena_free(reader.scratch);
  if (status) {
    const char *identity = identify_file(bytes);
    if (!identity)
      return status_prefix(status_recode(status, INVALID_FILE), "not a valid ONNX tensor: ");
    status_free(status);
    return fail(INVALID_FILE, "not an ONNX tensor: the file is %s", identity);
  }
  const bool is_borrowed = (uintptr_t)stored.tensor->data - (uintptr_t)bytes.data < bytes.size;
  *tensor = is_borrowed ? tensor_clone(arena, stored.tensor) : stored.tensor;
  return OK;
}
