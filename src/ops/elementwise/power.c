// Pow, whose base and exponent may have different types.
#include "base/vectorize.h"
#include "ops/elementwise/binary.h"
#include "ops/elementwise/broadcast.h"
#include "tensor/convert.h"

#include <math.h>

static Status infer_power(InferContext *ctx, const void *state) {
  TRY(require_type(ctx, 1, TYPES_NUMBER));
  return infer_broadcast_output(ctx, state, ctx->inputs[0]->type);
}

static void power_by_constant(Tile *tile) {
  const float *x = tile->inputs[0].data, exponent = *(const float *)tile->parameters;
  float *y = tile->output;
  int64_t count = tile->count;
  if (exponent == 2) {
    FOR_EACH_INDEX(i, count)
      y[i] = x[i] * x[i];
  } else if (exponent == 3) {
    FOR_EACH_INDEX(i, count)
      y[i] = x[i] * x[i] * x[i];
  } else if (exponent == -1) {
    FOR_EACH_INDEX(i, count)
      y[i] = 1 / x[i];
  } else if (fabsf(exponent) == 0.5f) {
    // Unlike sqrt, pow gives positive results for minus zero and minus infinity.
    FOR_EACH_INDEX(i, count)
      y[i] = x[i] == -INFINITY ? INFINITY : x[i];
    FOR_EACH_INDEX(i, count)
      y[i] = sqrtf(y[i] + 0.0f);
    if (exponent < 0) arithmetic_kernels()->unary(UNARY_RECIPROCAL, 0, 0, y, y, count);
  } else {
    for (int64_t i = 0; i < count; i++)
      y[i] = powf(x[i], exponent);
  }
}

static void power_floats(Tile *tile) {
  const float *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((float *)tile->output)[i] = powf(a[i], b[i]);
}

static void power_doubles(Tile *tile) {
  const double *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  for (int64_t i = 0; i < tile->count; i++)
    ((double *)tile->output)[i] = b[i] == 2 ? a[i] * a[i] : pow(a[i], b[i]);
}

static int64_t wrapping_power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return (int64_t)result;
}

// A negative power is a division, which truncates.
static void power_integers(Tile *tile) {
  const int64_t *a = tile->inputs[0].data, *b = tile->inputs[1].data;
  bool is_signed = *(const ElementType *)tile->parameters == TYPE_I64;
  for (int64_t i = 0; i < tile->count; i++) {
    bool divides = is_signed && b[i] < 0;
    tile->refused |= divides && a[i] == 0;
    ((int64_t *)tile->output)[i] =
        divides && a[i] != 1 && a[i] != -1 ? 0 : wrapping_power(a[i], b[i]);
  }
}

// Whole exponents keep all 64 bits of the result.
static void power_integers_by_reals(Tile *tile) {
  const int64_t *a = tile->inputs[0].data;
  const double *b = tile->inputs[1].data;
  int64_t *y = tile->output;
  for (int64_t i = 0; i < tile->count; i++) {
    double real = pow((double)a[i], b[i]);
    if (b[i] >= 0 && b[i] < 64 && b[i] == floor(b[i]) && fabs(real) <= 0x1p63)
      y[i] = wrapping_power(a[i], (uint64_t)b[i]);
    else
      convert_elements(TYPE_F64, &real, 0, TYPE_I64, y, i, 1);
  }
}

static Status run_power(RunContext *ctx, const void *state) {
  Tensor storage;
  const Tensor *a = ctx->inputs[0], *b = aligned_operand(ctx, state, &storage);
  ElementType base = arithmetic_type(a->type), exponent = arithmetic_type(b->type);
  double first = tensor_real_at(b, 0);
  float constant = (float)first;
  Elementwise job = {{a, b}, ctx->outputs[0], {base, exponent}, base, .cost = 40};
  if (base == TYPE_I64 && type_in(exponent, TYPES_INTEGER)) {
    job.loop = power_integers;
    job.parameters = &exponent;
  } else if (base == TYPE_I64) {
    job.loop = power_integers_by_reals;
    job.input_types[1] = TYPE_F64;
  } else if (base == TYPE_F32 && b->count == 1 && constant == first) {
    job.loop = power_by_constant;
    job.parameters = &constant;
    job.inputs[1] = NULL;
    if (constant == 2 || constant == 3) job.cost = 0;
  } else if (base == TYPE_F32 && exponent == TYPE_F32) {
    job.loop = power_floats;
  } else {
    job.loop = power_doubles;
    job.input_types[0] = job.input_types[1] = job.output_type = TYPE_F64;
  }
  return map_elements(ctx->pool, &job) ? OK : fail_division_by_zero();
}

const Operator power_operators[] = {
    {"Pow", .min_inputs = 2, .types = TYPES_FLOAT | TYPES_INDEX, .flags = OP_ELEMENTWISE,
     .in_place = INPUT_BIT(0), .state_size = sizeof(Alignment), .parse = parse_alignment,
     .infer = infer_power, .run = run_power, .lanes = lanes_aligned, .arithmetic = DOES_POWER},
    {0},
};
