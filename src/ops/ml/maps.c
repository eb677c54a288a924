// Operators that make or read maps: ZipMap, DictVectorizer and CastMap.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ops/ml/common.h"
#include "ops/ml/lookup.h"
#include "ops/movement/copy.h"
#include "ops/movement/gather.h"
#include "tensor/convert.h"

static int compare_keys(const Tensor *keys, int64_t first, int64_t second) {
  if (keys->type == TYPE_I64) {
    const int64_t *numbers = keys->data;
    return (numbers[first] > numbers[second]) - (numbers[first] < numbers[second]);
  }
  const String a = ((const String *)keys->data)[first], b = ((const String *)keys->data)[second];
  const int order = a.size && b.size ? memcmp(a.bytes, b.bytes, min_i64(a.size, b.size)) : 0;
  return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_positions(const void *a, const void *b, void *keys) {
  const int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
  const int order = compare_keys(keys, first, second);
  return order ? order : (first > second) - (first < second);
}

// The positions of the distinct keys, in the order of the keys. Of equal keys, the last counts.
static int64_t *sort_keys(Arena *arena, const Tensor *keys, int64_t *count) {
  int64_t *order = NEW_BUFFER(arena, int64_t, keys->count);
  for (int64_t i = 0; i < keys->count; i++)
    order[i] = i;
  qsort_r(order, keys->count, sizeof *order, compare_positions, (void *)keys);
  *count = 0;
  for (int64_t i = 0; i < keys->count; i++)
    if (i + 1 == keys->count || compare_keys(keys, order[i], order[i + 1]))
      order[(*count)++] = order[i];
  return order;
}

// ---- ZipMap

// Its maps are sorted by key, which clients that read the values as an array rely on.
typedef struct {
  int64_t label_count;
  Tensor *keys;
  const int64_t *columns; // Of each key
} ZipMap;

static Status parse_zip_map(ParseContext *ctx, void *state) {
  ZipMap *op = state;
  const Tensor *labels;
  TRY(parse_labels(ctx, "classlabels_int64s", "classlabels_strings", &labels));
  int64_t count;
  op->label_count = labels->count;
  op->columns = sort_keys(ctx->arena, labels, &count);
  op->keys = tensor_new(ctx->arena, labels->type, 1, &count);
  gather_blocks(NULL, labels, 1, labels->count, 1, op->columns, count, op->keys);
  return OK;
}

static Status infer_zip_map(InferContext *ctx, const void *state) {
  const ZipMap *op = state;
  Dim rows, columns;
  TRY(infer_feature_rows(ctx, &rows, &columns));
  TRY(require_equal(ctx, columns, dim_of(op->label_count), "the numbers of columns and of labels"));
  ctx->outputs[0] = (Fact){KIND_SEQUENCE, op->keys->type, .rank = -1};
  return OK;
}

typedef struct {
  Tensor map, values;
  const Tensor *items[2];
} ZippedRow;

static Status run_zip_map(RunContext *ctx, const void *state) {
  const ZipMap *op = state;
  const int64_t rows = feature_rows(ctx->inputs[0]), count = op->keys->count;
  Tensor *scores = tensor_new(ctx->lasting, TYPE_F32, 2, (int64_t[]){rows, count});
  if (rows)
    gather_blocks(ctx->pool, ctx->inputs[0], rows, op->label_count, 1, op->columns, count, scores);
  const Tensor *keys = tensor_clone(ctx->lasting, op->keys);
  Tensor *sequence = container_new(ctx->lasting, KIND_SEQUENCE, keys->type, rows);
  ZippedRow *zipped = NEW_BUFFER(ctx->lasting, ZippedRow, rows);
  const Tensor map = {.kind = KIND_MAP, .type = keys->type, .count = 2};
  const Tensor values = tensor_shaped(TYPE_F32, 1, &count);
  for (int64_t row = 0; row < rows; row++) {
    ZippedRow *one = &zipped[row];
    one->map = map;
    one->values = values;
    one->map.data = one->items;
    one->values.data = (float *)scores->data + row * count;
    one->items[0] = keys;
    one->items[1] = &one->values;
    container_items(sequence)[row] = &one->map;
  }
  run_set_output(ctx, 0, sequence);
  return OK;
}

// ---- Reading a map

// Declares a single row, and leaves it to the kernel to allocate.
static Status infer_row_of_map(InferContext *ctx, ElementType keys, ElementType type, Dim columns) {
  const Fact *map = infer_input(ctx, 0);
  const bool is_unknown = map->kind == KIND_TENSOR && map->type == TYPE_UNKNOWN;
  if (!is_unknown && (map->kind != KIND_MAP || (map->type && map->type != keys)))
    return fail(INVALID_MODEL, "the input must be a map with keys of type %s", type_name(keys));
  Fact *output = infer_output(ctx, 0, type, 2);
  output->dims[0] = ctx->analysis ? dim_of(1) : infer_unknown(ctx);
  output->dims[1] = columns;
  return OK;
}

// The same check, since the error of a deferred rule is dropped.
static Status open_map(const RunContext *ctx, ElementType key_type, const Tensor **keys,
                       const Tensor **values) {
  const Tensor *map = ctx->inputs[0];
  if (map->kind != KIND_MAP || container_items(map)[0]->type != key_type)
    return fail(RUN_FAILED, "the input must be a map with keys of type %s", type_name(key_type));
  *keys = container_items(map)[0];
  *values = container_items(map)[1];
  if (type_in((*values)->type, TYPES_NUMBER | TYPE_BIT(TYPE_STRING))) return OK;
  return fail(RUN_FAILED, "the map's values are of type %s, but must be numbers or strings",
              type_name((*values)->type));
}

typedef struct {
  Lookup vocabulary;
  int64_t count;
  const int64_t *sources; // The last column that has the same word as each
} DictVectorizer;

static Status parse_dict_vectorizer(ParseContext *ctx, void *state) {
  DictVectorizer *op = state;
  const Tensor *words;
  TRY(parse_labels(ctx, "int64_vocabulary", "string_vocabulary", &words));
  op->vocabulary = lookup_new(ctx->arena, words);
  op->count = words->count;
  op->sources = lookup_all(ctx->arena, &op->vocabulary, words);
  return OK;
}

static Status infer_dict_vectorizer(InferContext *ctx, const void *state) {
  const DictVectorizer *op = state;
  const Fact *map = infer_input(ctx, 0);
  const ElementType type = map->items ? map->items[map->item_count - 1].type : TYPE_UNKNOWN;
  return infer_row_of_map(ctx, op->vocabulary.type, type, dim_of(op->count));
}

static Status run_dict_vectorizer(RunContext *ctx, const void *state) {
  const DictVectorizer *op = state;
  const Tensor *keys = NULL, *values = NULL;
  TRY(open_map(ctx, op->vocabulary.type, &keys, &values));
  TRY(run_allocate(ctx, 0, values->type, 2, (int64_t[]){1, op->count}));
  Tensor *output = ctx->outputs[0];
  fill_tensor(ctx->pool, NULL, 0, output);
  const int64_t *columns = lookup_all(ctx->scratch, &op->vocabulary, keys);
  for (int64_t i = 0; i < keys->count; i++)
    if (columns[i] != NOT_FOUND) copy_elements(NULL, values, i, output, columns[i], 1);
  for (int64_t i = 0; i < op->count; i++)
    if (op->sources[i] != i) copy_elements(NULL, output, op->sources[i], output, i, 1);
  return OK;
}

typedef struct {
  ElementType type;
  bool is_sparse; // The keys are columns, not just an order
  int64_t columns;
} CastMap;

static Status parse_cast_map(ParseContext *ctx, void *state) {
  static const ElementType types[] = {TYPE_F32, TYPE_STRING, TYPE_I64};
  CastMap *op = state;
  op->type = types[parse_choice(ctx, "cast_to", "TO_FLOAT TO_STRING TO_INT64", 0)];
  op->is_sparse = parse_choice(ctx, "map_form", "DENSE SPARSE", 0);
  if (op->is_sparse)
    op->columns = parse_bounded(ctx, "max_map", 1, 1, INT32_MAX);
  else
    parse_ignore(ctx, "max_map");
  return OK;
}

static Status infer_cast_map(InferContext *ctx, const void *state) {
  const CastMap *op = state;
  return infer_row_of_map(ctx, TYPE_I64, op->type,
                          op->is_sparse ? dim_of(op->columns) : infer_unknown(ctx));
}

static Status cast_entry(Arena *lasting, const Tensor *values, int64_t index, Tensor *output,
                         int64_t column) {
  if (values->type == output->type) {
    copy_elements(NULL, values, index, output, column, 1);
  } else if (output->type == TYPE_STRING) {
    const char *text = arena_format(lasting, "%f", tensor_real_at(values, index));
    ((String *)output->data)[column] = (String){text, strlen(text)};
  } else if (values->type != TYPE_STRING) {
    convert_elements(values->type, values->data, index, output->type, output->data, column, 1);
  } else {
    const String string = ((const String *)values->data)[index];
    const char *text = string.size ? string.bytes : "";
    char *end;
    if (output->type == TYPE_I64)
      ((int64_t *)output->data)[column] = strtoll(text, &end, 10);
    else
      ((float *)output->data)[column] = strtof(text, &end);
    if (end == text) return fail(RUN_FAILED, "the value \"%.80s\" is not a number", text);
  }
  return OK;
}

static Status run_cast_map(RunContext *ctx, const void *state) {
  const CastMap *op = state;
  const Tensor *keys = NULL, *values = NULL;
  TRY(open_map(ctx, TYPE_I64, &keys, &values));
  int64_t count;
  const int64_t *order = sort_keys(ctx->scratch, keys, &count);
  TRY(run_allocate(ctx, 0, op->type, 2, (int64_t[]){1, op->is_sparse ? op->columns : count}));
  Tensor *output = ctx->outputs[0];
  const Tensor *zero = tensor_of(ctx->scratch, TYPE_STRING, 0, NULL, &(String){"0.f", 3});
  fill_tensor(ctx->pool, op->type == TYPE_STRING ? zero : NULL, 0, output);
  for (int64_t i = 0; i < count; i++) {
    const int64_t column = op->is_sparse ? ((const int64_t *)keys->data)[order[i]] : i;
    if (column < 0)
      return fail(RUN_FAILED, "the key %" PRId64 " is negative, so it is no column", column);
    if (column < output->count) TRY(cast_entry(ctx->lasting, values, order[i], output, column));
  }
  return OK;
}

const Operator ml_map_operators[] = {
    {"ZipMap", ML_DOMAIN, .min_inputs = 1, .types = TYPE_BIT(TYPE_F32),
     .state_size = sizeof(ZipMap), .parse = parse_zip_map, .infer = infer_zip_map,
     .run = run_zip_map, .lanes = lanes_feature_rows},
    {"DictVectorizer", ML_DOMAIN, .min_inputs = 1, .flags = OP_CONTAINERS | OP_PARTIAL_FACTS,
     .state_size = sizeof(DictVectorizer), .parse = parse_dict_vectorizer,
     .infer = infer_dict_vectorizer, .run = run_dict_vectorizer},
    {"CastMap", ML_DOMAIN, .min_inputs = 1, .flags = OP_CONTAINERS | OP_PARTIAL_FACTS,
     .state_size = sizeof(CastMap), .parse = parse_cast_map, .infer = infer_cast_map,
     .run = run_cast_map},
    {0},
};
