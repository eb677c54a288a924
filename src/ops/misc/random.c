// The random generators and Dropout.
//
// Draw number n of a node is a hash of its key and n, and each run reserves the next stretch of
// numbers. So concurrent runs never share draws, and a seeded session repeats its sequence of runs.
#include "ops/misc/random.h"

#include "graph/edit.h"
#include "ops/core/operator.h"
#include "platform/system.h"
#include "tensor/convert.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

enum { BLOCK = 256 };

typedef enum { DRAW_UNIFORM, DRAW_NORMAL, DRAW_BERNOULLI } Distribution;

typedef struct {
  uint64_t key;
  _Atomic uint64_t *drawn;
  Distribution distribution;
  double offset, spread;
  ElementType type; // Unknown for that of the input
  Integers shape;
  int64_t samples;
  bool mask_is_boolean;
} Generator;

// The finalizer of SplitMix64, by Steele, Lea and Flood.
static uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27) * 0x94d049bb133111ebU;
  return x ^ x >> 31;
}

static uint64_t draw_bits(const Generator *generator, uint64_t number) {
  return scramble(generator->key + (number + 1) * 0x9e3779b97f4a7c15U);
}

// From 0 up to but not including 1.
static double draw_unit(const Generator *generator, uint64_t number) {
  return (double)(int64_t)(draw_bits(generator, number) >> 11) * 0x1p-53;
}

static uint64_t reserve_draws(const Generator *generator, int64_t count) {
  return atomic_fetch_add_explicit(generator->drawn, count, memory_order_relaxed);
}

static void seed_generator(ParseContext *ctx, Generator *generator, uint64_t seed) {
  generator->drawn = NEW(ctx->arena, _Atomic uint64_t);
  if (!parse_has(ctx, "seed")) seed = scramble(system_nanoseconds()) ^ (uintptr_t)generator;
  generator->key = scramble(seed);
}

static Status parse_seed_and_type(ParseContext *ctx, Generator *generator, ElementType type,
                                  TypeSet allowed) {
  float seed = parse_real(ctx, "seed", 0);
  uint32_t bits;
  memcpy(&bits, &seed, sizeof bits);
  seed_generator(ctx, generator, bits);
  generator->type = parse_type(ctx, "dtype", type);
  if (generator->type && !type_in(generator->type, allowed))
    return fail(INVALID_MODEL, "dtype is %s, which this operator cannot make",
                type_name(generator->type));
  return OK;
}

static Status parse_like(ParseContext *ctx, void *state) {
  Generator *generator = state;
  generator->distribution = *(const Distribution *)ctx->variant;
  if (generator->distribution == DRAW_BERNOULLI)
    return parse_seed_and_type(ctx, generator, TYPE_UNKNOWN, TYPES_NUMBER | TYPE_BIT(TYPE_BOOL));
  bool is_normal = generator->distribution == DRAW_NORMAL;
  generator->offset = parse_real(ctx, is_normal ? "mean" : "low", 0);
  generator->spread =
      is_normal ? parse_real(ctx, "scale", 1) : parse_real(ctx, "high", 1) - generator->offset;
  return parse_seed_and_type(ctx, generator, TYPE_UNKNOWN, TYPES_FLOAT);
}

static Status parse_shaped(ParseContext *ctx, void *state) {
  Generator *generator = state;
  parse_require(ctx, "shape");
  generator->shape = parse_integers(ctx, "shape");
  TRY(parse_like(ctx, state));
  if (!generator->type) generator->type = TYPE_F32;
  return status_recode(
      tensor_check_shape(generator->type, generator->shape.count, generator->shape.items),
      INVALID_MODEL);
}

static Status infer_like(InferContext *ctx, const void *state) {
  const Generator *generator = state;
  if (!generator->type) TRY(require_type(ctx, 0, TYPES_FLOAT));
  infer_output_like(ctx, 0, generator->type ? generator->type : ctx->inputs[0]->type,
                    ctx->inputs[0]);
  return OK;
}

static Status infer_shaped(InferContext *ctx, const void *state) {
  const Generator *generator = state;
  Fact *output = infer_output(ctx, 0, generator->type, (int)generator->shape.count);
  for (int axis = 0; axis < output->rank; axis++)
    output->dims[axis] = dim_of(generator->shape.items[axis]);
  return OK;
}

// Box and Muller's method, which fills an even number of places.
static void draw_normal(const Generator *generator, uint64_t first, int64_t count, double *to) {
  for (int64_t i = 0; i < count; i += 2) {
    double radius = generator->spread * sqrt(-2 * log(1 - draw_unit(generator, first + i)));
    float sine, cosine;
    sincosf((float)(2 * M_PI * draw_unit(generator, first + i + 1)), &sine, &cosine);
    to[i] = generator->offset + radius * cosine;
    to[i + 1] = generator->offset + radius * sine;
  }
}

// On a grid as coarse as the type's precision, so that rounding cannot turn a draw into 1.
static void draw_uniform(const Generator *generator, ElementType type, uint64_t first,
                         int64_t count, double *to) {
  int bits = type == TYPE_F64 ? 53 : type == TYPE_F32 ? 24 : type == TYPE_F16 ? 11 : 8;
  double step = ldexp(generator->spread, -bits);
  for (int64_t i = 0; i < count; i++)
    to[i] = generator->offset +
            step * (double)(int64_t)(draw_bits(generator, first + i) >> (64 - bits));
}

typedef struct {
  const Generator *generator;
  const RunContext *ctx;
  uint64_t first;
} Drawing;

static void draw_blocks(void *context, int64_t begin, int64_t end, int worker) {
  const Drawing *job = context;
  const Generator *generator = job->generator;
  const Tensor *input = run_input(job->ctx, 0), *output = job->ctx->outputs[0];
  for (int64_t at = begin * BLOCK; at < end * BLOCK; at += BLOCK) {
    int64_t count = min_i64(BLOCK, output->count - at);
    double block[BLOCK];
    if (generator->distribution == DRAW_NORMAL) {
      draw_normal(generator, job->first + at, count, block);
    } else if (generator->distribution == DRAW_UNIFORM) {
      draw_uniform(generator, output->type, job->first + at, count, block);
    } else {
      convert_elements(input->type, input->data, at, TYPE_F64, block, 0, count);
      for (int64_t i = 0; i < count; i++)
        block[i] = draw_unit(generator, job->first + at + i) < block[i];
    }
    convert_elements(TYPE_F64, block, 0, output->type, output->data, at, count);
  }
}

static Status run_generator(RunContext *ctx, const void *state) {
  int64_t blocks = ceil_div(ctx->outputs[0]->count, BLOCK);
  Drawing job = {state, ctx, reserve_draws(state, blocks * BLOCK)};
  pool_run_ranges(ctx->pool, blocks, 4, draw_blocks, &job);
  return OK;
}

static Status parse_multinomial(ParseContext *ctx, void *state) {
  ((Generator *)state)->samples = parse_bounded(ctx, "sample_size", 1, 0, INT64_MAX);
  return parse_seed_and_type(ctx, state, TYPE_I32, TYPES_INDEX);
}

static Status infer_multinomial(InferContext *ctx, const void *state) {
  const Generator *generator = state;
  TRY(require_rank(ctx, 0, 2, 2));
  infer_output_like(ctx, 0, generator->type, ctx->inputs[0])->dims[1] = dim_of(generator->samples);
  return OK;
}

// The first of `count` rising numbers that exceeds the target, or the last.
static int64_t first_above(const double *numbers, int64_t count, double target) {
  int64_t low = 0, high = count - 1;
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    if (numbers[middle] > target)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

static Status run_multinomial(RunContext *ctx, const void *state) {
  const Generator *generator = state;
  Tensor *output = ctx->outputs[0];
  int64_t classes = ctx->inputs[0]->dims[1];
  double *running = NEW_BUFFER(ctx->scratch, double, classes);
  uint64_t first = reserve_draws(generator, output->count);
  for (int64_t row = 0, at = 0; row < output->dims[0]; row++) {
    const double *logits = (const double *)ctx->inputs[0]->data + row * classes;
    double largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < classes; i++)
      largest = fmax(largest, logits[i]);
    for (int64_t i = 0; i < classes; i++)
      running[i] = total += exp(logits[i] - largest);
    if (!(total > 0))
      return fail(
          INVALID_ARGUMENT,
          "row %lld gives no probabilities: it needs a finite logit, and neither NaN nor +inf",
          (long long)row);
    for (int64_t i = 0; i < generator->samples; i++, at++) {
      int64_t chosen = first_above(running, classes, total * draw_unit(generator, first + at));
      convert_elements(TYPE_I64, &chosen, 0, output->type, output->data, at, 1);
    }
  }
  return OK;
}

static Status parse_dropout(ParseContext *ctx, void *state) {
  ((Generator *)state)->mask_is_boolean = ctx->opset >= 10;
  if (ctx->opset < 7) parse_fixed(ctx, "is_test", true);
  if (ctx->opset < 12 && !node_input(ctx->node, 2)) parse_ignore(ctx, "ratio"); // For training
  seed_generator(ctx, state, parse_integer(ctx, "seed", 0));
  return OK;
}

static Status infer_dropout(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_type(ctx, 1, TYPES_FLOAT | TYPES_FLOAT8));
  TRY(require_type(ctx, 2, TYPE_BIT(TYPE_BOOL)));
  TRY(require_scalar(ctx, 1));
  TRY(require_scalar(ctx, 2));
  infer_output_like(ctx, 1, ((const Generator *)state)->mask_is_boolean ? TYPE_BOOL : input->type,
                    input);
  return infer_same(ctx, state);
}

static Status run_dropout(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0], *given = run_input(ctx, 1), *training = run_input(ctx, 2);
  Tensor *output = run_output(ctx, 0), *mask = run_output(ctx, 1);
  double ratio = !training || !tensor_integer_at(training, 0) ? 0
                 : given                                      ? tensor_real_at(given, 0)
                                                              : 0.5;
  if (!(ratio >= 0 && ratio < 1))
    return fail(INVALID_ARGUMENT, "the ratio is %g, but must be at least 0 and below 1", ratio);
  if (ratio == 0 && output && output->data != input->data)
    memcpy(output->data, input->data, tensor_bytes(input));
  uint64_t first = ratio > 0 ? reserve_draws(state, input->count) : 0;
  for (int64_t at = 0; at < input->count && (mask || ratio > 0); at += BLOCK) {
    int64_t count = min_i64(BLOCK, input->count - at);
    uint8_t kept[BLOCK];
    for (int64_t i = 0; i < count; i++)
      kept[i] = ratio == 0 || draw_unit(state, first + at + i) >= ratio;
    if (mask) convert_elements(TYPE_BOOL, kept, 0, mask->type, mask->data, at, count);
    if (ratio == 0 || !output) continue;
    double block[BLOCK];
    convert_elements(input->type, input->data, at, TYPE_F64, block, 0, count);
    for (int64_t i = 0; i < count; i++)
      block[i] *= kept[i] / (1 - ratio);
    convert_elements(TYPE_F64, block, 0, output->type, output->data, at, count);
  }
  return OK;
}

static const Distribution uniform = DRAW_UNIFORM, normal = DRAW_NORMAL, bernoulli = DRAW_BERNOULLI;

#define RANDOM .flags = OP_IMPURE, .state_size = sizeof(Generator)
#define SHAPED RANDOM, .parse = parse_shaped, .infer = infer_shaped, .run = run_generator
#define LIKE                                                                                       \
  RANDOM, .min_inputs = 1, .parse = parse_like, .infer = infer_like, .run = run_generator,         \
          .lanes = lanes_all_through

const Operator random_operators[] = {
    {"RandomUniform", SHAPED, .variant = &uniform},
    {"RandomNormal", SHAPED, .variant = &normal},
    {"RandomUniformLike", LIKE, .variant = &uniform},
    {"RandomNormalLike", LIKE, .variant = &normal},
    {"Bernoulli", LIKE, .types = TYPES_FLOAT, .variant = &bernoulli},
    {"Multinomial", RANDOM, .min_inputs = 1, .types = TYPES_FLOAT, .compute = COMPUTE_DOUBLE,
     .parse = parse_multinomial, .infer = infer_multinomial, .run = run_multinomial,
     .lanes = lanes_leading},
    {"Dropout", RANDOM, .min_inputs = 1, .max_inputs = 3, .max_outputs = 2,
     .types = TYPES_FLOAT | TYPES_FLOAT8, .in_place = INPUT_BIT(0), .parse = parse_dropout,
     .infer = infer_dropout, .run = run_dropout, .lanes = lanes_all_through},
    {0},
};

static bool lacks_seed(const Node *node) {
  for (const Operator *op = random_operators; op->infer; op++)
    if (node_is(node, op->name)) return !node_attribute(node, "seed");
  return false;
}

static void seed_from(Graph *graph, uint64_t *next) {
  enum { EXACT_IN_FLOAT = 1 << 24 };
  FOR_EACH_NODE(node, graph) {
    for (int body = 0; body < node_body_count(node); body++)
      seed_from(node_body(node, body), next);
    if (!lacks_seed(node)) continue;
    const int64_t seed = (int64_t)((*next)++ % EXACT_IN_FLOAT);
    if (node_is(node, "Dropout"))
      node_set_integer(node, "seed", seed);
    else
      node_set_real(node, "seed", (float)seed);
  }
}

void seed_random_nodes(Graph *graph, const char *text) {
  uint64_t first = 0;
  for (; *text; text++)
    first = scramble(first + (uint8_t)*text);
  seed_from(graph, &first);
}
