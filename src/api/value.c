// gimbal_value
#include <inttypes.h>
#include <string.h>

#include "api/handles.h"
#include "platform/memory.h"
#include "tensor/convert.h"
#include "tensor/sparse.h"

// Elements up to this size share one allocation with their handle. The C library keeps such memory
// for the next run's results, whereas a block would cost its page faults every time.
enum { MOST_INLINE_BYTES = 31 << 20 };

static Status new_handle(const Tensor *shape, size_t inline_bytes, gimbal_value **handle) {
  gimbal_value *value = *handle = memory_allocate(sizeof *value + inline_bytes);
  if (!value) return fail_out_of_memory(sizeof *value + inline_bytes);
  *value = (gimbal_value){1, *shape};
  value->tensor.data = value + 1;
  value->tensor.device = NULL;
  return OK;
}

Status value_handle_empty(const Tensor *shape, gimbal_value **handle) {
  return new_handle(shape, 0, handle);
}

// Frees the handle if there is an error.
static Status settle(Status status, gimbal_value **handle) {
  if (!status) return OK;
  gimbal_value_free(*handle);
  *handle = NULL;
  return status;
}

// There are 16 sizes between two powers of two. So a result that grows a little with each run, as a
// KV cache does, fits the memory that its forerunner left.
static int64_t size_class(int64_t bytes) {
  int64_t step = 1;
  while (step * 32 <= bytes)
    step *= 2;
  return round_up(bytes, step);
}

Status value_handle_new(const Tensor *shape, gimbal_value **handle) {
  const int64_t bytes = tensor_bytes(shape);
  if (bytes <= MOST_INLINE_BYTES) {
    TRY(new_handle(shape, size_class(bytes) + CACHE_LINE, handle));
    char *end = (*handle)->tensor.data;
    (*handle)->tensor.data = end + -(uintptr_t)end % CACHE_LINE;
    return OK;
  }
  TRY(new_handle(shape, 0, handle));
  gimbal_value *value = *handle;
  value->block_size = bytes;
  value->tensor.data = value->block = block_allocate(NULL, bytes);
  return settle(value->block ? OK : fail_out_of_memory(bytes), handle);
}

Status value_handle_new_from(const Allocator *allocator, const Tensor *shape,
                             gimbal_value **handle) {
  if (!allocator->allocate || !shape->count) return value_handle_new(shape, handle);
  TRY(new_handle(shape, 0, handle));
  void *memory = allocator->allocate(allocator->user, tensor_bytes(shape));
  if (!memory) return settle(fail_out_of_memory(tensor_bytes(shape)), handle);
  (*handle)->tensor.data = memory;
  gimbal_value_adopt(*handle, memory, allocator->release, allocator->user);
  if (tensor_is_aligned(&(*handle)->tensor)) return OK;
  return settle(fail(INVALID_ARGUMENT, "the allocator gave memory that is not aligned for %s",
                     type_name(shape->type)),
                handle);
}

// A container without items yet. They follow the handle, and their tensors follow them.
static Status new_container(ValueKind kind, ElementType type, size_t count, gimbal_value **handle) {
  const size_t bytes = saturating_mul((int64_t)(count & INT64_MAX), 2 * sizeof(void *));
  TRY(new_handle(&(Tensor){kind, type}, bytes, handle));
  (*handle)->items = (gimbal_value **)(*handle + 1);
  (*handle)->tensor.data = (*handle)->items + count;
  return OK;
}

static void append_item(gimbal_value *container, gimbal_value *item) {
  container_items(&container->tensor)[container->tensor.count] = &item->tensor;
  container->items[container->tensor.count++] = item;
}

static Status keep_strings(void *context) {
  gimbal_value *value = context;
  tensor_keep_strings(value->arena, &value->tensor);
  return OK;
}

static Status copy_items(const Tensor *container, gimbal_value *copy) {
  for (int64_t i = 0; i < container->count; i++) {
    gimbal_value *item;
    TRY(value_handle_copy(container_items(container)[i], &item));
    append_item(copy, item);
  }
  return OK;
}

Status value_handle_copy(const Tensor *tensor, gimbal_value **handle) {
  if (maps_share_keys(tensor)) return value_handle_copy_maps(tensor, handle);
  if (tensor->kind != KIND_TENSOR) {
    TRY(new_container(tensor->kind, tensor->type, tensor->count, handle));
    return settle(copy_items(tensor, *handle), handle);
  }
  TRY(value_handle_new(tensor, handle));
  if (tensor->count) memcpy((*handle)->tensor.data, tensor->data, tensor_bytes(tensor));
  if (tensor->type != TYPE_STRING) return OK;
  TRY(settle(arena_create(&(*handle)->arena), handle));
  return settle(guarded(keep_strings, *handle), handle);
}

Status value_describe(gimbal_type type, const int64_t *shape, size_t rank, Tensor *tensor) {
  if (!type_is_valid(type)) return fail(INVALID_ARGUMENT, "%d is not an element type", type);
  TRY(tensor_check_shape((ElementType)type, (int64_t)(rank & INT64_MAX), shape));
  *tensor = tensor_shaped((ElementType)type, (int)rank, shape);
  return OK;
}

gimbal_error *gimbal_value_new(gimbal_type type, const int64_t *shape, size_t rank,
                               gimbal_value **value) {
  *value = NULL;
  Tensor tensor;
  TRY(value_describe(type, shape, rank, &tensor));
  TRY(value_handle_new(&tensor, value));
  memset((*value)->tensor.data, 0, tensor_bytes(&tensor));
  return OK;
}

gimbal_error *gimbal_value_wrap(gimbal_type type, const int64_t *shape, size_t rank, void *data,
                                size_t bytes, gimbal_value **value) {
  *value = NULL;
  Tensor tensor;
  TRY(value_describe(type, shape, rank, &tensor));
  tensor.data = data;
  if (type == GIMBAL_STRING)
    return fail(INVALID_ARGUMENT, "a tensor of strings cannot borrow memory");
  if ((data ? bytes : 0) < (size_t)tensor_bytes(&tensor))
    return fail(INVALID_ARGUMENT, "the tensor needs %" PRId64 " bytes, but the buffer has %zu",
                tensor_bytes(&tensor), data ? bytes : 0);
  TRY(new_handle(&tensor, 0, value));
  if (tensor.count) (*value)->tensor.data = data;
  (*value)->is_indirect = !tensor_is_aligned(&(*value)->tensor);
  return OK;
}

void gimbal_value_adopt(gimbal_value *value, void *memory,
                        void (*release)(void *user, void *memory), void *user) {
  value->adopted.release = release;
  value->adopted.user = user;
  value->adopted.memory = memory;
}

// Retains the items, or copies those that are misaligned. Frees the container if there is an error.
static Status append_given(gimbal_value **container, const gimbal_value *const *items,
                           size_t count) {
  for (size_t i = 0; i < count; i++) {
    gimbal_value *item = items[i]->is_indirect ? NULL : gimbal_value_retain(items[i]);
    if (!item) TRY(settle(value_handle_copy(&items[i]->tensor, &item), container));
    append_item(*container, item);
  }
  return OK;
}

gimbal_error *gimbal_value_new_sequence(const gimbal_value *const *items, size_t count,
                                        gimbal_value **value) {
  *value = NULL;
  for (size_t i = 0; i < count; i++) {
    const Tensor *item = &items[i]->tensor, *first = &items[0]->tensor;
    if ((item->kind != KIND_TENSOR && item->kind != KIND_MAP) || item->device)
      return fail(INVALID_ARGUMENT, "item %zu of a sequence is neither a host tensor nor a map", i);
    if (item->kind != first->kind || item->type != first->type)
      return fail(INVALID_ARGUMENT, "item %zu of a sequence does not have the type of item 0", i);
  }
  TRY(new_container(KIND_SEQUENCE, count ? items[0]->tensor.type : TYPE_UNKNOWN, count, value));
  return append_given(value, items, count);
}

gimbal_error *gimbal_value_new_map(const gimbal_value *keys, const gimbal_value *values,
                                   gimbal_value **value) {
  *value = NULL;
  const ElementType key_type = keys->tensor.type;
  if (keys->tensor.kind != KIND_TENSOR || keys->tensor.device || values->tensor.device ||
      values->tensor.kind != KIND_TENSOR || (key_type != TYPE_I64 && key_type != TYPE_STRING))
    return fail(INVALID_ARGUMENT,
                "a map needs a tensor of int64 or string keys and a tensor of values");
  if (keys->tensor.count != values->tensor.count)
    return fail(INVALID_ARGUMENT, "a map has %" PRId64 " keys but %" PRId64 " values",
                keys->tensor.count, values->tensor.count);
  TRY(new_container(KIND_MAP, key_type, 2, value));
  return append_given(value, (const gimbal_value *[]){keys, values}, 2);
}

gimbal_error *gimbal_value_new_empty_optional(gimbal_value **value) {
  return new_container(KIND_OPTIONAL, TYPE_UNKNOWN, 0, value);
}

gimbal_error *gimbal_value_new_sparse(gimbal_type type, const int64_t *shape, size_t rank,
                                      gimbal_value **value) {
  *value = NULL;
  Tensor dense;
  TRY(value_describe(type, shape, rank, &dense));
  TRY(sparse_check_type(dense.type));
  TRY(new_container(KIND_SPARSE, dense.type, SPARSE_PARTS, value));
  (*value)->tensor.rank = dense.rank;
  memcpy((*value)->tensor.dims, dense.dims, sizeof dense.dims);
  (*value)->is_indirect = true;
  return OK;
}

static Tensor dense_shape(const gimbal_value *sparse) {
  return tensor_shaped(sparse->tensor.type, sparse->tensor.rank, sparse->tensor.dims);
}

static SparseEntries entries_of(const gimbal_value *const *parts, int64_t count) {
  return (SparseEntries){count > 0 ? &parts[0]->tensor : NULL, count > 1 ? &parts[1]->tensor : NULL,
                         count > 2 ? &parts[2]->tensor : NULL, .adds_up = true};
}

gimbal_error *gimbal_value_set_entries(gimbal_value *value, const gimbal_value *entries,
                                       const gimbal_value *indices,
                                       const gimbal_value *row_starts) {
  const gimbal_value *parts[SPARSE_PARTS] = {entries, indices, row_starts};
  const int count = !indices ? 1 : row_starts ? 3 : 2;
  if (value->tensor.kind != KIND_SPARSE) return fail(INVALID_ARGUMENT, "the value is not sparse");
  for (int i = 0; i < count; i++)
    if (!parts[i] || parts[i]->tensor.kind != KIND_TENSOR || parts[i]->tensor.device)
      return fail(INVALID_ARGUMENT, "entries and their indices must be tensors on the host");
  if (entries->tensor.type != value->tensor.type)
    return fail(INVALID_ARGUMENT, "the entries are %s, but the sparse tensor holds %s",
                type_name(entries->tensor.type), type_name(value->tensor.type));
  const Tensor dense = dense_shape(value);
  if (indices) TRY(sparse_check(&dense, entries_of(parts, count)));

  gimbal_value *former[SPARSE_PARTS];
  const int64_t former_count = value->tensor.count;
  memcpy(former, value->items, former_count * sizeof *former);
  value->tensor.count = 0;
  for (int i = 0; i < count; i++)
    append_item(value, gimbal_value_retain(parts[i]));
  for (int64_t i = 0; i < former_count; i++)
    gimbal_value_free(former[i]);
  return OK;
}

Status value_handle_direct(Arena *arena, const gimbal_value *value, const Tensor **tensor) {
  if (value->tensor.kind != KIND_SPARSE) {
    *tensor = value->is_indirect ? tensor_clone(arena, &value->tensor) : &value->tensor;
    return OK;
  }
  Tensor *dense = NEW(arena, Tensor);
  *dense = dense_shape(value);
  *tensor = dense;
  dense->data = arena_zeroed(arena, tensor_bytes(dense), 1);
  const SparseEntries entries =
      entries_of((const gimbal_value *const *)value->items, value->tensor.count);
  return entries.values ? sparse_scatter(dense, entries) : OK;
}

gimbal_error *gimbal_value_convert(const gimbal_value *value, gimbal_type type,
                                   gimbal_value **converted) {
  *converted = NULL;
  const Tensor *source = &value->tensor;
  Tensor target;
  TRY(value_describe(type, source->dims, source->rank, &target));
  if (source->device) return fail(INVALID_ARGUMENT, "cannot convert a tensor that is on a device");
  const TypeSet unreal = TYPES_COMPLEX | TYPE_BIT(TYPE_STRING);
  if (source->kind != KIND_TENSOR || type_in(source->type, unreal) || type_in(target.type, unreal))
    return fail(INVALID_ARGUMENT, "cannot convert %s to %s",
                source->kind == KIND_TENSOR ? type_name(source->type) : "a container",
                type_name(target.type));
  TRY(gimbal_value_new(type, source->dims, source->rank, converted));
  convert_elements(source->type, source->data, 0, target.type, (*converted)->tensor.data, 0,
                   source->count);
  return OK;
}

gimbal_value *gimbal_value_retain(const gimbal_value *value) {
  gimbal_value *shared = (gimbal_value *)value;
  (shared->whole ? shared->whole : shared)->references++;
  return shared;
}

static void release_items(gimbal_value *value) {
  for (int64_t i = 0; value->items && !value->holder && i < value->tensor.count; i++)
    gimbal_value_free(value->items[i]);
  gimbal_value_free(value->holder);
}

void value_handle_replace(gimbal_value *container, gimbal_value *contents) {
  release_items(container);
  container->holder = gimbal_value_retain(contents);
  container->tensor = contents->tensor;
  container->items = contents->items;
}

void gimbal_value_free(gimbal_value *value) {
  if (value && value->whole) value = value->whole;
  if (!value || --value->references) return;
  release_items(value);
  arena_free(value->arena);
  if (value->allocator) {
    provider_deallocate(value->allocator, value->tensor.data, !value->tensor.device);
    provider_release(value->allocator);
  }
  if (value->adopted.release) value->adopted.release(value->adopted.user, value->adopted.memory);
  block_free(NULL, value->block, value->block_size);
  memory_free(value);
}

gimbal_kind gimbal_value_kind(const gimbal_value *value) { return (gimbal_kind)value->tensor.kind; }
gimbal_type gimbal_value_type(const gimbal_value *value) { return (gimbal_type)value->tensor.type; }
size_t gimbal_value_rank(const gimbal_value *value) { return value->tensor.rank; }
const int64_t *gimbal_value_shape(const gimbal_value *value) { return value->tensor.dims; }
size_t gimbal_value_count(const gimbal_value *value) { return value->tensor.count; }

void *gimbal_value_data(const gimbal_value *value) {
  const Tensor *tensor = &value->tensor;
  const bool is_readable =
      tensor->kind == KIND_TENSOR && tensor->type != TYPE_STRING && !tensor->device;
  return is_readable ? tensor->data : NULL;
}

size_t gimbal_value_bytes(const gimbal_value *value) {
  return gimbal_value_data(value) || value->tensor.device ? tensor_bytes(&value->tensor) : 0;
}

const gimbal_value *gimbal_value_item(const gimbal_value *value, size_t index) {
  return value->items && index < (size_t)value->tensor.count ? value->items[index] : NULL;
}

static String *string_at(const gimbal_value *value, size_t index) {
  const Tensor *tensor = &value->tensor;
  const bool exists =
      tensor->kind == KIND_TENSOR && tensor->type == TYPE_STRING && index < (size_t)tensor->count;
  return exists ? (String *)tensor->data + index : NULL;
}

const char *gimbal_value_string(const gimbal_value *value, size_t index, size_t *size) {
  const String *string = string_at(value, index);
  if (size) *size = string ? string->size : 0;
  if (!string) return NULL;
  return string->size ? string->bytes : "";
}

typedef struct {
  Arena *arena;
  String *target, source;
} StringAssignment;

static Status assign_string(void *context) {
  const StringAssignment *job = context;
  *job->target =
      (String){arena_copy(job->arena, job->source.bytes, job->source.size), job->source.size};
  return OK;
}

gimbal_error *gimbal_value_set_string(gimbal_value *value, size_t index, const char *bytes,
                                      size_t size) {
  String *string = string_at(value, index);
  if (!string) return fail(INVALID_ARGUMENT, "the value has no string number %zu", index);
  // A tensor that is filled again and again reuses its bytes where they suffice.
  if (size && size <= string->size) {
    char *reused = memmove((char *)string->bytes, bytes, size);
    reused[size] = 0;
    string->size = size;
    return OK;
  }
  if (!value->arena) TRY(arena_create(&value->arena));
  return guarded(assign_string, &(StringAssignment){value->arena, string, {bytes, size}});
}
