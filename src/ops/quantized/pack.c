// Pack and Unpack, between small codes that have a byte each and a stream of bits along one axis.
// A group of codes is the digits of one number, and the numbers follow each other without gaps.
#include <inttypes.h>
#include <string.h>

#include "ops/movement/operands.h"
#include "ops/reduce/fold.h"

#define TYPES_WORD (TYPE_BIT(TYPE_U8) | TYPE_BIT(TYPE_U32))

// The groups of a task fill whole words, so no two threads write to one.
enum { TASK_GROUPS = 32, TASK_CODES = 8192 };

typedef struct {
  int64_t axis, radix, group_size;
  int group_bits;
  ElementType word_type; // Of Pack
} Packing;

static Status parse_unpack(ParseContext *ctx, void *state) {
  Packing *op = state;
  const bool has_bits = parse_has(ctx, "bits");
  op->axis = parse_axis(ctx);
  op->radix = parse_bounded(ctx, "radix", 1 << parse_bounded(ctx, "bits", 1, 1, 8), 2, 256);
  op->group_size = parse_bounded(ctx, "group_size", 1, 1, 62);
  if (has_bits == parse_has(ctx, "radix") || has_bits == parse_has(ctx, "group_size"))
    return fail(INVALID_MODEL, "there must be either bits, or both radix and group_size");
  int64_t numbers = 1;
  for (int64_t digit = 0; digit < op->group_size; digit++)
    if (__builtin_mul_overflow(numbers, op->radix, &numbers))
      return fail(INVALID_MODEL, "%" PRId64 " codes of radix %" PRId64 " do not fit in an int64",
                  op->group_size, op->radix);
  op->group_bits = 64 - __builtin_clzll(numbers - 1);
  return OK;
}

static Status parse_pack(ParseContext *ctx, void *state) {
  Packing *op = state;
  TRY(parse_unpack(ctx, op));
  op->word_type = parse_type(ctx, "output_type", TYPE_U8);
  if (type_in(op->word_type, TYPES_WORD)) return OK;
  return fail(INVALID_MODEL, "output_type is %s; expected uint8 or uint32",
              type_name(op->word_type));
}

static Dim count_words(const Packing *op, Dim codes, ElementType word_type) {
  const Dim groups = dim_ceil_div(codes, dim_of(op->group_size));
  return dim_ceil_div(dim_mul(groups, dim_of(op->group_bits)), dim_of(type_bits(word_type)));
}

static Status infer_pack(InferContext *ctx, const void *state) {
  const Packing *op = state;
  const Fact *codes = ctx->inputs[0];
  int axis;
  TRY(resolve_axis(op->axis, codes->rank, &axis));
  infer_output_like(ctx, 0, op->word_type, codes)->dims[axis] =
      count_words(op, codes->dims[axis], op->word_type);
  return OK;
}

static Status infer_unpack(InferContext *ctx, const void *state) {
  const Fact *words = ctx->inputs[0];
  const Dim *values;
  int axis, value_count;
  TRY(resolve_axis(((const Packing *)state)->axis, words->rank, &axis));
  TRY(require_type(ctx, 1, TYPE_BIT(TYPE_I64)));
  TRY(require_rank(ctx, 1, 0, 0));
  TRY(infer_values(ctx, 1, 1, &values, &value_count));
  Dim *count = &infer_output_like(ctx, 0, TYPE_U8, words)->dims[axis];
  TRY(size_from_operand(ctx, values, 0, count));
  return require_equal(ctx, words->dims[axis], count_words(state, *count, words->type),
                       "the words along the axis and those that `count` codes need");
}

static void lanes_packing(Lanes *lanes, const void *state) {
  lanes_except(lanes,
               1U << axis_from_start(((const Packing *)state)->axis, lanes->inputs[0]->rank));
}

// Where a group's number lies, counted from the first word of its task.
typedef struct {
  int word, shift; // Of its lowest bit
  int words;
} Place;

typedef struct {
  Packing op;
  AxisSplit codes;
  int64_t word_count; // Along the axis
  uint8_t *code_data, *word_data;
  bool packs, has_wide_words;
  Place places[TASK_GROUPS];
} Job;

#define SPECIALIZED static inline __attribute__((always_inline))

// The words start as zeros.
SPECIALIZED void write_number(const Job *job, int bits, int64_t word, Place place,
                              uint64_t number) {
  for (int i = 0; i < place.words; i++, word += job->codes.inner) {
    const uint64_t part = i ? number >> (i * bits - place.shift) : number << place.shift;
    if (bits == 8)
      job->word_data[word] |= (uint8_t)part;
    else
      ((uint32_t *)job->word_data)[word] |= (uint32_t)part;
  }
}

SPECIALIZED uint64_t read_number(const Job *job, int bits, int64_t word, Place place) {
  uint64_t number = 0;
  for (int i = 0; i < place.words; i++, word += job->codes.inner) {
    const uint64_t part =
        bits == 8 ? job->word_data[word] : ((const uint32_t *)job->word_data)[word];
    number |= i ? part << (i * bits - place.shift) : part >> place.shift;
  }
  return number & ((UINT64_C(1) << job->op.group_bits) - 1);
}

// One group in every column. `word` and `codes` are its first of each.
SPECIALIZED void convert_group(const Job *job, int bits, int64_t word, Place place, uint8_t *codes,
                               int64_t digits) {
  const int64_t inner = job->codes.inner;
  const uint64_t radix = job->op.radix;
  for (int64_t column = 0; column < inner; column++) {
    uint64_t number = 0;
    if (job->packs) {
      for (int64_t digit = digits - 1; digit >= 0; digit--)
        number = number * radix + codes[digit * inner + column];
      write_number(job, bits, word + column, place, number);
      continue;
    }
    number = read_number(job, bits, word + column, place);
    for (int64_t digit = 0; digit < digits; digit++) {
      const uint64_t rest = number < radix ? 0 : number / radix; // Most groups need no division
      codes[digit * inner + column] = (uint8_t)(number - rest * radix);
      number = rest;
    }
  }
}

SPECIALIZED void convert_task(const Job *job, int bits, int64_t outer, int64_t task) {
  const int64_t inner = job->codes.inner, size = job->op.group_size, count = job->codes.count;
  const int64_t word = outer * job->word_count + task * (TASK_GROUPS * job->op.group_bits / bits);
  int64_t code = task * TASK_GROUPS * size;
  for (int group = 0; group < TASK_GROUPS && code < count; group++, code += size) {
    const Place place = job->places[group];
    convert_group(job, bits, (word + place.word) * inner, place,
                  job->code_data + (outer * count + code) * inner, min_i64(size, count - code));
  }
}

static void convert_tasks(void *context, int64_t begin, int64_t end, int worker) {
  const Job job = *(const Job *)context;
  const int64_t tasks = ceil_div(job.codes.count, TASK_GROUPS * job.op.group_size);
  for (int64_t task = begin; task < end; task++) {
    if (job.has_wide_words)
      convert_task(&job, 32, task / tasks, task % tasks);
    else
      convert_task(&job, 8, task / tasks, task % tasks);
  }
}

static void convert(RunContext *ctx, const Packing *op, const Tensor *codes, const Tensor *words) {
  const int axis = axis_from_start(op->axis, codes->rank), bits = type_bits(words->type);
  Job job = {.op = *op,
             .codes = split_at_axes(codes, axis, axis + 1),
             .word_count = words->dims[axis],
             .code_data = codes->data,
             .word_data = words->data,
             .packs = words == ctx->outputs[0],
             .has_wide_words = bits == 32};
  for (int group = 0, start = 0; group < TASK_GROUPS; group++, start += op->group_bits)
    job.places[group] =
        (Place){start / bits, start % bits, (int)ceil_div(start % bits + op->group_bits, bits)};
  const int64_t task_codes = TASK_GROUPS * op->group_size;
  pool_run_ranges(ctx->pool, job.codes.outer * ceil_div(job.codes.count, task_codes),
                  ceil_div(TASK_CODES, min_i64(task_codes, job.codes.count) * job.codes.inner),
                  convert_tasks, &job);
}

static Status run_pack(RunContext *ctx, const void *state) {
  const Packing *op = state;
  const Tensor *codes = ctx->inputs[0];
  for (int64_t i = 0; i < codes->count; i++) {
    const int code = ((const uint8_t *)codes->data)[i];
    if (code >= op->radix)
      return fail(INVALID_ARGUMENT, "code %d is out of range: expected 0 to %" PRId64, code,
                  op->radix - 1);
  }
  memset(ctx->outputs[0]->data, 0, tensor_bytes(ctx->outputs[0]));
  convert(ctx, op, codes, ctx->outputs[0]);
  return OK;
}

static Status run_unpack(RunContext *ctx, const void *state) {
  convert(ctx, state, ctx->outputs[0], ctx->inputs[0]);
  return OK;
}

#define PACKING                                                                                    \
  .since = 29, .default_axis = -1, .state_size = sizeof(Packing), .lanes = lanes_packing

const Operator pack_operators[] = {
    {"Pack", PACKING, .min_inputs = 1, .types = TYPE_BIT(TYPE_U8), .parse = parse_pack,
     .infer = infer_pack, .run = run_pack},
    {"Unpack", PACKING, .min_inputs = 2, .types = TYPES_WORD, .size_inputs = INPUT_BIT(1),
     .parse = parse_unpack, .infer = infer_unpack, .run = run_unpack},
    {0},
};
