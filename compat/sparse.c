// Sparse tensors, by coordinates (COO) or by compressed rows (CSR).
#include "allocator.h"
#include "value.h"

// The items of the engine's value.
enum { ENTRIES, INDICES, ROW_STARTS, PART_COUNT };
enum { FORMAT_UNDEFINED, FORMAT_COO, FORMAT_CSR };
enum { COO_INDICES, CSR_INNER_INDICES, CSR_OUTER_INDICES };

typedef struct {
  gimbal_type type;
  const void *data;
  int64_t shape[2];
  size_t rank; // 0 for a part that is left out
} Part;

static OrtStatus *require_sparse(const OrtValue *value) {
  if (value && gimbal_value_kind(engine_value(value)) == GIMBAL_SPARSE) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "the value is not a sparse tensor");
}

static OrtStatus *require_host(const OrtMemoryInfo *memory) {
  if (!is_providers(memory)) return NULL;
  return failure(CODE_NOT_IMPLEMENTED, "a sparse tensor cannot be in memory of the kind \"%s\"",
                 memory->name);
}

static OrtStatus *make_part(const Part *part, bool copies, gimbal_value **made) {
  gimbal_value *borrowed;
  TRY(translate(gimbal_value_wrap(part->type, part->shape, part->rank, (void *)part->data, SIZE_MAX,
                                  &borrowed)));
  *made = borrowed;
  if (!copies) return NULL;
  gimbal_error *error = gimbal_value_new(part->type, part->shape, part->rank, made);
  if (!error) error = gimbal_value_copy(borrowed, *made);
  gimbal_value_free(borrowed);
  return translate(error);
}

// Entries that are left out stay as they were.
static OrtStatus *set_parts(OrtValue *value, const Part parts[PART_COUNT], bool copies) {
  gimbal_value *sparse = engine_value(value), *made[PART_COUNT] = {0};
  OrtStatus *status = NULL;
  for (int i = 0; i < PART_COUNT && !status; i++)
    if (parts[i].rank) status = make_part(&parts[i], copies, &made[i]);
  const gimbal_value *entries = made[ENTRIES] ? made[ENTRIES] : gimbal_value_item(sparse, ENTRIES);
  if (!status)
    status = translate(gimbal_value_set_entries(sparse, entries, made[INDICES], made[ROW_STARTS]));
  for (int i = 0; i < PART_COUNT; i++)
    gimbal_value_free(made[i]);
  return status;
}

static OrtStatus *describe_entries(const OrtValue *value, const OrtMemoryInfo *memory,
                                   const int64_t *shape, size_t rank, const void *data,
                                   Part *entries) {
  TRY(require_sparse(value));
  TRY(require_host(memory));
  *entries = (Part){gimbal_value_type(engine_value(value)), data, {1}, 1};
  for (size_t axis = 0; axis < rank; axis++)
    if (shape[axis] < 0 || __builtin_mul_overflow(*entries->shape, shape[axis], entries->shape))
      return failure(CODE_INVALID_ARGUMENT, "axis %zu of the values cannot have size %lld", axis,
                     (long long)shape[axis]);
  return NULL;
}

static Part index_list(const int64_t *indices, size_t count) {
  return (Part){GIMBAL_INT64, indices, {(int64_t)count}, 1};
}

// The count tells a position for each entry from its coordinates.
static Part coo_indices(const int64_t *indices, size_t count, size_t entries) {
  if (count == entries || !entries || count % entries) return index_list(indices, count);
  return (Part){GIMBAL_INT64, indices, {(int64_t)entries, (int64_t)(count / entries)}, 2};
}

OrtStatus *CreateSparseTensorAsOrtValue(OrtAllocator *allocator, const int64_t *shape, size_t rank,
                                        Choice type, OrtValue **value) {
  *value = NULL;
  if (type == GIMBAL_STRING)
    return failure(CODE_NOT_IMPLEMENTED, "sparse tensors of strings are not supported");
  return translate(gimbal_value_new_sparse(engine_type(type), shape, rank, (gimbal_value **)value));
}

OrtStatus *CreateSparseTensorWithValuesAsOrtValue(const OrtMemoryInfo *memory, void *data,
                                                  const int64_t *shape, size_t rank,
                                                  const int64_t *entry_shape, size_t entry_rank,
                                                  Choice type, OrtValue **value) {
  TRY(CreateSparseTensorAsOrtValue(NULL, shape, rank, type, value));
  Part parts[PART_COUNT] = {0};
  OrtStatus *status = describe_entries(*value, memory, entry_shape, entry_rank, data, parts);
  if (!status) status = set_parts(*value, parts, false);
  if (status) {
    ReleaseValue(*value);
    *value = NULL;
  }
  return status;
}

OrtStatus *FillSparseTensorCoo(OrtValue *value, const OrtMemoryInfo *memory, const int64_t *shape,
                               size_t rank, const void *data, const int64_t *indices,
                               size_t count) {
  Part parts[PART_COUNT] = {0};
  TRY(describe_entries(value, memory, shape, rank, data, parts));
  parts[INDICES] = coo_indices(indices, count, (size_t)*parts[ENTRIES].shape);
  return set_parts(value, parts, true);
}

OrtStatus *FillSparseTensorCsr(OrtValue *value, const OrtMemoryInfo *memory, const int64_t *shape,
                               size_t rank, const void *data, const int64_t *columns, size_t count,
                               const int64_t *starts, size_t start_count) {
  Part parts[PART_COUNT] = {{0}, index_list(columns, count), index_list(starts, start_count)};
  TRY(describe_entries(value, memory, shape, rank, data, parts));
  return set_parts(value, parts, true);
}

static OrtStatus *find_part(const OrtValue *value, int index, const gimbal_value **part) {
  TRY(require_sparse(value));
  *part = gimbal_value_item(engine_value(value), index);
  return *part ? NULL : failure(CODE_INVALID_ARGUMENT, "the sparse tensor has not been filled");
}

OrtStatus *UseCooIndices(OrtValue *value, int64_t *indices, size_t count) {
  const gimbal_value *entries = NULL;
  TRY(find_part(value, ENTRIES, &entries));
  const Part parts[PART_COUNT] = {{0}, coo_indices(indices, count, gimbal_value_count(entries))};
  return set_parts(value, parts, false);
}

OrtStatus *UseCsrIndices(OrtValue *value, int64_t *columns, size_t count, int64_t *starts,
                         size_t start_count) {
  const gimbal_value *entries = NULL;
  TRY(find_part(value, ENTRIES, &entries));
  const Part parts[PART_COUNT] = {{0}, index_list(columns, count), index_list(starts, start_count)};
  return set_parts(value, parts, false);
}

OrtStatus *GetSparseTensorFormat(const OrtValue *value, Choice *format) {
  static const Choice by_count[] = {FORMAT_UNDEFINED, FORMAT_UNDEFINED, FORMAT_COO, FORMAT_CSR};
  TRY(require_sparse(value));
  *format = by_count[gimbal_value_count(engine_value(value))];
  return NULL;
}

OrtStatus *GetSparseTensorValuesTypeAndShape(const OrtValue *value,
                                             OrtTensorTypeAndShapeInfo **info) {
  const gimbal_value *entries = NULL;
  TRY(find_part(value, ENTRIES, &entries));
  return GetTensorTypeAndShape((const OrtValue *)entries, info);
}

OrtStatus *GetSparseTensorValues(const OrtValue *value, const void **data) {
  const gimbal_value *entries = NULL;
  TRY(find_part(value, ENTRIES, &entries));
  return GetTensorData((const OrtValue *)entries, data);
}

static OrtStatus *find_indices(const OrtValue *value, Choice which, const gimbal_value **indices) {
  Choice format = FORMAT_UNDEFINED;
  TRY(GetSparseTensorFormat(value, &format));
  if (which > CSR_OUTER_INDICES || format != (which == COO_INDICES ? FORMAT_COO : FORMAT_CSR))
    return failure(CODE_INVALID_ARGUMENT, "a sparse tensor of format %u has no indices of kind %u",
                   format, which);
  return find_part(value, which == CSR_OUTER_INDICES ? ROW_STARTS : INDICES, indices);
}

OrtStatus *GetSparseTensorIndicesTypeShape(const OrtValue *value, Choice which,
                                           OrtTensorTypeAndShapeInfo **info) {
  const gimbal_value *indices = NULL;
  TRY(find_indices(value, which, &indices));
  return GetTensorTypeAndShape((const OrtValue *)indices, info);
}

OrtStatus *GetSparseTensorIndices(const OrtValue *value, Choice which, size_t *count,
                                  const void **data) {
  const gimbal_value *indices = NULL;
  TRY(find_indices(value, which, &indices));
  *count = gimbal_value_count(indices);
  return GetTensorData((const OrtValue *)indices, data);
}
