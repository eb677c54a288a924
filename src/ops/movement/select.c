// Operators whose output sizes depend on the elements of an input.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/movement/copy.h"
#include "ops/movement/gather.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

#define TYPES_SELECTABLE                                                                           \
  (TYPES_NUMBER | TYPES_COMPLEX | TYPE_BIT(TYPE_BOOL) | TYPE_BIT(TYPE_STRING))

typedef struct {
  bool flattens; // Without an axis
  int64_t axis;
  bool sorted;
} Selection;

static Status parse_selection(ParseContext *ctx, void *state) {
  *(Selection *)state = (Selection){!parse_has(ctx, "axis"), parse_integer(ctx, "axis", 0)};
  return OK;
}

static Status parse_unique(ParseContext *ctx, void *state) {
  TRY(parse_selection(ctx, state));
  ((Selection *)state)->sorted = parse_flag(ctx, "sorted", true);
  return OK;
}

// Gives output 0 the input's shape with `count` on the axis. `*size` is what the input has there.
static Status infer_selected(InferContext *ctx, const Selection *op, Dim count, Dim *size) {
  const Fact *input = ctx->inputs[0];
  int axis = 0;
  if (!op->flattens) TRY(resolve_axis(op->axis, input->rank, &axis));
  *size = op->flattens ? fact_count(input) : input->dims[axis];
  Fact *output = op->flattens ? infer_output(ctx, 0, input->type, 1)
                              : infer_output_like(ctx, 0, input->type, input);
  output->dims[axis] = count;
  return OK;
}

// The input as [outer, size, inner].
typedef struct {
  int64_t outer, size, inner;
} AroundAxis;

static AroundAxis around_axis(const Selection *op, const Tensor *input) {
  if (op->flattens) return (AroundAxis){1, input->count, 1};
  int axis = axis_from_start(op->axis, input->rank);
  return (AroundAxis){dims_product(input->dims, 0, axis), input->dims[axis],
                      dims_product(input->dims, axis + 1, input->rank)};
}

static int64_t count_flags(const uint8_t *flags, int64_t length) {
  const uint64_t low_bits = 0x0101010101010101, others = 0x7f * low_bits;
  int64_t count = 0, i = 0;
  for (uint64_t word; i + 8 <= length; i += 8) {
    memcpy(&word, flags + i, 8);
    uint64_t ones = (((word & others) + others) | word) >> 7 & low_bits;
    count += ones * low_bits >> 56;
  }
  for (; i < length; i++)
    count += flags[i] != 0;
  return count;
}

// `positions` needs room for one more than there are.
static void find_flags(const uint8_t *flags, int64_t length, int64_t *positions) {
  for (int64_t first = 0; first < length; first += 8) {
    uint64_t word = 1;
    if (first + 8 <= length) memcpy(&word, flags + first, 8);
    for (int64_t i = first; word && i < min_i64(first + 8, length); i++) {
      *positions = i;
      positions += flags[i] != 0;
    }
  }
}

static Status infer_compress(InferContext *ctx, const void *state) {
  TRY(require_type(ctx, 1, TYPE_BIT(TYPE_BOOL)));
  TRY(require_rank(ctx, 1, 1, 1));
  const Tensor *flags = infer_constant(ctx, 1);
  Dim size, count = flags ? dim_of(count_flags(flags->data, flags->count)) : infer_unknown(ctx);
  TRY(infer_selected(ctx, state, count, &size));
  if (!flags || size.is_symbolic) return OK;
  for (int64_t i = size.value; i < flags->count; i++)
    if (((const uint8_t *)flags->data)[i])
      return fail(INVALID_ARGUMENT,
                  "the condition selects index %" PRId64 " of an axis of size %" PRId64, i,
                  size.value);
  return OK;
}

static Status run_compress(RunContext *ctx, const void *state) {
  const Tensor *flags = ctx->inputs[1];
  AroundAxis shape = around_axis(state, ctx->inputs[0]);
  int64_t count = ctx->outputs[0]->count / (shape.outer * shape.inner);
  int64_t *positions = NEW_BUFFER(ctx->scratch, int64_t, count + 1);
  find_flags(flags->data, flags->count, positions);
  gather_blocks(ctx->pool, ctx->inputs[0], shape.outer, shape.size, shape.inner, positions, count,
                ctx->outputs[0]);
  return OK;
}

static void lanes_compress(Lanes *lanes, const void *state) {
  const Selection *op = state;
  if (!op->flattens) lanes_except(lanes, 1U << axis_from_start(op->axis, lanes->inputs[0]->rank));
}

// A complex tensor as its real and imaginary parts; any other as it is.
static Tensor real_parts(const Tensor *tensor) {
  if (!type_in(tensor->type, TYPES_COMPLEX)) return *tensor;
  int64_t count = 2 * tensor->count;
  return (Tensor){
      KIND_TENSOR, tensor->type == TYPE_COMPLEX64 ? TYPE_F32 : TYPE_F64, 1, count, tensor->data,
      {count}};
}

static const uint8_t *nonzero_flags(Arena *arena, const Tensor *input) {
  if (type_size(input->type) == 1) return input->data;
  Tensor parts = real_parts(input);
  uint8_t *flags = NEW_BUFFER(arena, uint8_t, parts.count);
  if (input->type == TYPE_STRING)
    for (int64_t i = 0; i < input->count; i++)
      flags[i] = ((const String *)input->data)[i].size > 0;
  else
    convert_elements(parts.type, parts.data, 0, TYPE_BOOL, flags, 0, parts.count);
  for (int64_t i = 0; parts.count > input->count && i < input->count; i++)
    flags[i] = flags[2 * i] | flags[2 * i + 1];
  return flags;
}

static Status infer_nonzero(InferContext *ctx, const void *state) {
  Dim *dims = infer_output(ctx, 0, TYPE_I64, 2)->dims;
  dims[0] = dim_of(ctx->inputs[0]->rank);
  dims[1] = infer_unknown(ctx);
  return OK;
}

static Status run_nonzero(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  const uint8_t *flags = nonzero_flags(ctx->scratch, input);
  int64_t count = count_flags(flags, input->count), last = input->rank - 1;
  TRY(run_allocate(ctx, 0, TYPE_I64, 2, (int64_t[]){input->rank, count}));
  if (ctx->outputs[0]->count == 0) return OK;

  int64_t *positions = NEW_BUFFER(ctx->scratch, int64_t, count + 1),
          *output = ctx->outputs[0]->data;
  find_flags(flags, input->count, positions);
  // Positions ascend, so each axis divides only when its coordinate changes.
  for (int64_t axis = 0; axis < last; axis++, output += count) {
    int64_t stride = dims_product(input->dims, axis + 1, input->rank), base = 0, coordinate = 0;
    for (int64_t i = 0; i < count; i++) {
      if ((uint64_t)(positions[i] - base) >= (uint64_t)stride) {
        coordinate = positions[i] / stride;
        base = coordinate * stride;
      }
      output[i] = coordinate;
      positions[i] -= base;
    }
  }
  memcpy(output, positions, count * sizeof *output);
  return OK;
}

enum { UNIQUE_ITEMS, UNIQUE_FIRSTS, UNIQUE_INVERSE, UNIQUE_COUNTS };

static Status infer_unique(InferContext *ctx, const void *state) {
  const Selection *op = state;
  int axis;
  // An error after the unknown would be dropped.
  if (!op->flattens) TRY(resolve_axis(op->axis, ctx->inputs[0]->rank, &axis));
  Dim size, count = infer_unknown(ctx);
  TRY(infer_selected(ctx, op, count, &size));
  for (int index = UNIQUE_FIRSTS; index <= UNIQUE_COUNTS; index++)
    infer_output(ctx, index, TYPE_I64, 1)->dims[0] = index == UNIQUE_INVERSE ? size : count;
  return OK;
}

// The slices to be compared: of strings, or of keys that order as the numbers do.
typedef struct {
  AroundAxis shape;
  const String *strings;
  const uint64_t *keys;
} Comparison;

// The two zeros are equal, and so are all NaNs, which come last.
static const uint64_t *ordering_keys(Arena *arena, const Tensor *numbers) {
  const uint64_t sign = (uint64_t)1 << 63;
  bool is_real = type_in(numbers->type, TYPES_FLOAT);
  uint64_t *keys = NEW_BUFFER(arena, uint64_t, numbers->count);
  convert_elements(numbers->type, numbers->data, 0, is_real ? TYPE_F64 : TYPE_I64, keys, 0,
                   numbers->count);
  for (int64_t i = 0; i < numbers->count && numbers->type != TYPE_U64; i++) {
    double real;
    memcpy(&real, &keys[i], sizeof real);
    if (is_real && isnan(real))
      keys[i] = UINT64_MAX;
    else if (is_real && real <= 0)
      keys[i] = sign - (keys[i] & ~sign);
    else
      keys[i] ^= sign;
  }
  return keys;
}

static int compare_strings(String a, String b) {
  size_t shared = min_i64(a.size, b.size);
  int order = shared ? memcmp(a.bytes, b.bytes, shared) : 0;
  return order ? order : (a.size > b.size) - (a.size < b.size);
}

static inline int compare_slices(const Comparison *job, int64_t a, int64_t b) {
  AroundAxis shape = job->shape;
  for (int64_t outer = 0; outer < shape.outer && shape.inner; outer++)
    for (int64_t i = 0; i < shape.inner; i++) {
      int64_t x = (outer * shape.size + a) * shape.inner + i, y = x + (b - a) * shape.inner;
      int order = job->strings ? compare_strings(job->strings[x], job->strings[y])
                               : (job->keys[x] > job->keys[y]) - (job->keys[x] < job->keys[y]);
      if (order) return order;
    }
  return 0;
}

static uint64_t hash_slice(const Comparison *job, int64_t slice) {
  AroundAxis shape = job->shape;
  uint64_t hash = 0;
  for (int64_t outer = 0; outer < shape.outer && shape.inner; outer++)
    for (int64_t i = 0; i < shape.inner; i++) {
      int64_t at = (outer * shape.size + slice) * shape.inner + i;
      hash ^=
          job->strings ? hash_bytes(job->strings[at].bytes, job->strings[at].size) : job->keys[at];
      hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
      hash ^= hash >> 32;
    }
  return hash;
}

// Numbers the classes of equal slices as they first appear, and returns how many there are.
static int64_t classify_slices(Arena *arena, const Comparison *job, int64_t *classes,
                               int64_t *firsts) {
  int64_t slots = 2, count = 0;
  while (slots < 2 * job->shape.size)
    slots *= 2;
  int64_t *table = NEW_ARRAY(arena, int64_t, slots); // A class, counted from 1
  for (int64_t slice = 0; slice < job->shape.size; slice++) {
    uint64_t slot = hash_slice(job, slice) & (slots - 1);
    while (table[slot] && compare_slices(job, firsts[table[slot] - 1], slice) != 0)
      slot = (slot + 1) & (slots - 1);
    if (!table[slot]) {
      firsts[count] = slice;
      table[slot] = ++count;
    }
    classes[slice] = table[slot] - 1;
  }
  return count;
}

static int order_slices(const void *a, const void *b, void *job) {
  return compare_slices(job, *(const int64_t *)a, *(const int64_t *)b);
}

static void sort_classes(Arena *arena, Comparison *job, int64_t *classes, int64_t *firsts,
                         int64_t count) {
  qsort_r(firsts, count, sizeof *firsts, order_slices, job);
  int64_t *places = NEW_BUFFER(arena, int64_t, count);
  for (int64_t place = 0; place < count; place++)
    places[classes[firsts[place]]] = place;
  for (int64_t slice = 0; slice < job->shape.size; slice++)
    classes[slice] = places[classes[slice]];
}

static void set_list_output(RunContext *ctx, int index, int64_t *items, int64_t count) {
  run_set_output(ctx, index, &(Tensor){KIND_TENSOR, TYPE_I64, 1, count, items, {count}});
}

static Status run_unique(RunContext *ctx, const void *state) {
  const Selection *op = state;
  const Tensor *input = ctx->inputs[0];
  AroundAxis shape = around_axis(op, input);
  Comparison job = {shape};
  Tensor parts = real_parts(input);
  if (parts.count > input->count) job.shape.inner *= 2;
  if (input->type == TYPE_STRING)
    job.strings = input->data;
  else
    job.keys = ordering_keys(ctx->scratch, &parts);

  int64_t *classes = NEW_BUFFER(ctx->scratch, int64_t, shape.size);
  int64_t *firsts = NEW_BUFFER(ctx->scratch, int64_t, shape.size);
  int64_t count = classify_slices(ctx->scratch, &job, classes, firsts);
  if (op->sorted) sort_classes(ctx->scratch, &job, classes, firsts, count);
  int64_t *counts = NEW_ARRAY(ctx->scratch, int64_t, count);
  for (int64_t i = 0; i < shape.size; i++)
    counts[classes[i]]++;
  set_list_output(ctx, UNIQUE_FIRSTS, firsts, count);
  set_list_output(ctx, UNIQUE_INVERSE, classes, shape.size);
  set_list_output(ctx, UNIQUE_COUNTS, counts, count);
  if (!ctx->outputs[UNIQUE_ITEMS]) return OK;

  Tensor result = *input;
  result.dims[op->flattens ? 0 : axis_from_start(op->axis, input->rank)] = count;
  TRY(run_allocate(ctx, UNIQUE_ITEMS, input->type, op->flattens ? 1 : input->rank, result.dims));
  gather_blocks(ctx->pool, input, shape.outer, shape.size, shape.inner, firsts, count,
                ctx->outputs[UNIQUE_ITEMS]);
  return OK;
}

const Operator select_operators[] = {
    {"Compress", .min_inputs = 2, .types = TYPES_UNPACKED, .moves = INPUT_BIT(0),
     .state_size = sizeof(Selection), .parse = parse_selection, .infer = infer_compress,
     .run = run_compress, .lanes = lanes_compress},
    {"NonZero", .min_inputs = 1, .types = TYPES_SELECTABLE, .infer = infer_nonzero,
     .run = run_nonzero},
    {"Unique", .min_inputs = 1, .max_outputs = 4, .types = TYPES_SELECTABLE,
     .state_size = sizeof(Selection), .parse = parse_unique, .infer = infer_unique,
     .run = run_unique},
    {0},
};
