// Cast, CastLike and BitCast.
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/number_text.h"
#include "tensor/convert.h"

#include <string.h>

#define TYPES_CASTABLE (TYPES_ANY & ~TYPES_COMPLEX)

typedef struct {
  ElementType to; // Unknown for CastLike
  Rounding rounding;
} Cast;

static Status parse_cast_like(ParseContext *ctx, void *state) {
  ((Cast *)state)->rounding =
      (Rounding){!parse_flag(ctx, "saturate", true),
                 parse_choice(ctx, "round_mode", "up down nearest", EXPONENT_UP)};
  return OK;
}

static Status parse_target(ParseContext *ctx, void *state) {
  parse_require(ctx, "to");
  ((Cast *)state)->to = parse_type(ctx, "to", TYPE_F32);
  return OK;
}

static Status parse_cast(ParseContext *ctx, void *state) {
  TRY(parse_target(ctx, state));
  return parse_cast_like(ctx, state);
}

static bool track_cast(const InferContext *ctx, const void *state, const Dim *operands,
                       Dim *result) {
  *result = operands[0];
  if (ctx->outputs[0].type != TYPE_BOOL || ctx->inputs[0]->type == TYPE_BOOL) return true;
  *result = dim_of(!dim_is(operands[0], 0));
  return dim_is_integer(operands[0]) || dim_differs(operands[0], dim_of(0));
}

// The type of the result is known even where nothing else is.
static Status infer_cast(InferContext *ctx, const void *state) {
  const Cast *op = state;
  const Fact *input = ctx->inputs[0];
  ElementType to = op->to ? op->to : ctx->inputs[1]->type;
  if (type_in(to, TYPES_COMPLEX)) return fail(INVALID_MODEL, "cannot cast to %s", type_name(to));
  if (input->rank < 0) return infer_unknown_output(ctx, 0, to, -1);
  infer_output_like(ctx, 0, to, input);
  track_elements(ctx, 1, track_cast, op);
  return OK;
}

typedef struct {
  const Tensor *input;
  Tensor *output;
  Rounding rounding;
} Conversion;

// A multiple of the elements in a byte, so that no two threads write to one.
enum { CHUNK = 1024 };

static void convert_chunks(void *context, int64_t begin, int64_t end, int worker) {
  const Conversion *job = context;
  int64_t start = begin * CHUNK, count = min_i64(end * CHUNK, job->input->count) - start;
  convert_rounding(job->input->type, job->input->data, start, job->output->type, job->output->data,
                   start, count, job->rounding);
}

static Status run_bit_cast(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  if (ctx->outputs[0]->data != input->data)
    memcpy(ctx->outputs[0]->data, input->data, tensor_bytes(input));
  return OK;
}

static Status run_cast(RunContext *ctx, const void *state) {
  Conversion job = {ctx->inputs[0], ctx->outputs[0], ((const Cast *)state)->rounding};
  if (job.input->type == job.output->type) return run_bit_cast(ctx, state);
  if (job.input->type == TYPE_STRING)
    return numbers_from_text(ctx->scratch, job.input, job.output, job.rounding);
  if (job.output->type == TYPE_STRING) {
    numbers_to_text(ctx->lasting, job.input, job.output);
    return OK;
  }
  pool_run_ranges(ctx->pool, ceil_div(job.input->count, CHUNK), 16, convert_chunks, &job);
  return OK;
}

static Status infer_bit_cast(InferContext *ctx, const void *state) {
  ElementType from = ctx->inputs[0]->type, to = ((const Cast *)state)->to;
  if (to == TYPE_STRING || type_bits(to) != type_bits(from))
    return fail(INVALID_MODEL,
                "cannot read the bits of %s as %s: expected a number type of %d bits",
                type_name(from), type_name(to), type_bits(from));
  infer_output_like(ctx, 0, to, ctx->inputs[0]);
  return OK;
}

#define CAST .in_place = INPUT_BIT(0), .state_size = sizeof(Cast), .lanes = lanes_all_through

const Operator cast_operators[] = {
    {"Cast", CAST, .min_inputs = 1, .types = TYPES_CASTABLE,
     .flags = OP_ELEMENTWISE | OP_PARTIAL_FACTS, .parse = parse_cast, .infer = infer_cast,
     .run = run_cast, .arithmetic = DOES_SELECT},
    {"CastLike", CAST, .min_inputs = 2, .types = TYPES_CASTABLE, .flags = OP_PARTIAL_FACTS,
     .parse = parse_cast_like, .infer = infer_cast, .run = run_cast, .arithmetic = DOES_SELECT},
    {"BitCast", CAST, .min_inputs = 1, .types = TYPES_ANY & ~TYPE_BIT(TYPE_STRING),
     .flags = OP_ELEMENTWISE, .parse = parse_target, .infer = infer_bit_cast, .run = run_bit_cast},
    {0},
};
