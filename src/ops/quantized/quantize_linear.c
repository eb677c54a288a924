// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include "kernels/elementwise/dynamic_format.h"
#include "kernels/elementwise/quantize.h"
#include "ops/quantized/byte_operands.h"
#include "ops/reduce/fold.h"
#include "tensor/convert.h"

#include <math.h>

#define TYPES_QUANTIZED                                                                            \
  (TYPES_BYTE | TYPE_BIT(TYPE_U16) | TYPE_BIT(TYPE_I16) | TYPE_BIT(TYPE_I32) | TYPES_FLOAT8 |      \
   TYPES_PACKED)
#define TYPES_SCALE (TYPES_DEQUANTIZED | TYPE_BIT(TYPE_F8E8M0))

// A multiple of the elements in a byte, so that no two threads write to one.
enum { CHUNK = 1024 };

typedef struct {
  int64_t axis, block_size;
  ElementType output_type, precision; // Unknown where the inputs decide
  Rounding rounding;
} Quantization;

static Status parse_quantization(ParseContext *ctx, void *state) {
  Quantization *op = state;
  op->axis = parse_integer(ctx, "axis", 1);
  op->block_size = parse_bounded(ctx, "block_size", 0, 0, INT64_MAX);
  if (parse_integer(ctx, "output_dtype", 0))
    op->output_type = parse_type(ctx, "output_dtype", TYPE_U8);
  return OK;
}

static Status parse_quantize(ParseContext *ctx, void *state) {
  Quantization *op = state;
  TRY(parse_quantization(ctx, op));
  op->rounding.overflows = !parse_flag(ctx, "saturate", true);
  if (parse_integer(ctx, "precision", 0)) op->precision = parse_type(ctx, "precision", TYPE_F32);
  if (op->precision && !type_in(op->precision, TYPES_FLOAT))
    return fail(INVALID_MODEL, "precision is %s, but must be a floating-point type",
                type_name(op->precision));
  return OK;
}

// Checks the shapes of the scale and the zero point.
static Status check_granularity(InferContext *ctx, const Quantization *op) {
  const Fact *input = ctx->inputs[0], *scale = ctx->inputs[1];
  if (!op->block_size || scale->rank != input->rank) {
    Dim count = fact_count(scale);
    if (dim_is(count, 1)) return require_scalar(ctx, 2);
    if (!dim_is_integer(count)) return OK; // It may turn out to be 1
  }
  TRY(require_shape(ctx, 2, scale->rank, scale->dims));
  int axis;
  TRY(resolve_axis(op->axis, input->rank, &axis));
  if (!op->block_size) return require_shape(ctx, 1, 1, &input->dims[axis]);
  Dim dims[MAX_RANK];
  for (int i = 0; i < input->rank; i++)
    dims[i] = i == axis ? dim_ceil_div(input->dims[i], dim_of(op->block_size)) : input->dims[i];
  return require_shape(ctx, 1, input->rank, dims);
}

static Status infer_quantize(InferContext *ctx, const void *state) {
  const Quantization *op = state;
  const Fact *zero = infer_input(ctx, 2);
  ElementType type = op->output_type ? op->output_type : zero ? zero->type : TYPE_U8;
  if (!type_in(type, TYPES_QUANTIZED))
    return fail(INVALID_MODEL, "cannot quantize to %s", type_name(type));
  TRY(require_type(ctx, 1, TYPES_SCALE | TYPE_BIT(TYPE_I32)));
  TRY(require_type(ctx, 2, TYPE_BIT(type)));
  infer_output_like(ctx, 0, type, ctx->inputs[0]);
  return check_granularity(ctx, op);
}

static Status infer_dequantize(InferContext *ctx, const void *state) {
  const Quantization *op = state;
  TRY(require_type(ctx, 1, TYPES_SCALE));
  TRY(require_same_type(ctx, 2, 0));
  ElementType type = op->output_type ? op->output_type : ctx->inputs[1]->type;
  if (!type_in(type, TYPES_DEQUANTIZED))
    return fail(INVALID_MODEL, "cannot dequantize to %s", type_name(type));
  infer_output_like(ctx, 0, type, ctx->inputs[0]);
  return check_granularity(ctx, op);
}

static void lanes_quantization(Lanes *lanes, const void *state) {
  const Quantization *op = state;
  const Fact *scale = lanes->inputs[1];
  int rank = lanes->inputs[0]->rank;
  for (int axis = 0; axis < rank; axis++) {
    bool is_scaled =
        !dim_is(fact_count(scale), 1) && axis == (op->axis < 0 ? op->axis + rank : op->axis);
    if (is_scaled && op->block_size) continue;
    lane_through(lanes, axis);
    for (int input = 1; input <= 2; input++)
      if (is_scaled || op->block_size) lane_input(lanes, axis, input, is_scaled ? 0 : axis);
  }
}

typedef struct Rescaling {
  const Tensor *input;
  Tensor *output;
  const float *scales, *zeros;
  AxisSplit shape; // With a count of 1 if there is one scale
  int64_t block_size;
  ElementType precision;
  Rounding rounding;
  void (*stretch)(const struct Rescaling *job, const ByteScale *by, int64_t start, int64_t count);
} Rescaling;

static void quantize_bytes(const Rescaling *job, const ByteScale *by, int64_t start,
                           int64_t count) {
  quantize_kernels()->quantize(by, (const float *)job->input->data + start,
                               (char *)job->output->data + start, count);
}

static void dequantize_bytes(const Rescaling *job, const ByteScale *by, int64_t start,
                             int64_t count) {
  quantize_kernels()->dequantize(by, (const char *)job->input->data + start,
                                 (float *)job->output->data + start, count);
}

static void round_to_precision(ElementType precision, float *values, int64_t count) {
  if (!type_in(precision, TYPES_HALF)) return;
  uint16_t halves[CHUNK];
  convert_elements(TYPE_F32, values, 0, precision, halves, 0, count);
  convert_elements(precision, halves, 0, TYPE_F32, values, 0, count);
}

static void quantize_any(const Rescaling *job, const ByteScale *by, int64_t start, int64_t count) {
  ElementType type = job->output->type;
  float values[CHUNK];
  convert_elements(job->input->type, job->input->data, start, TYPE_F32, values, 0, count);
  round_to_precision(job->precision, values, count);
  for (int64_t i = 0; i < count; i++)
    values[i] /= by->scale[i * by->moving];
  round_to_precision(job->precision, values, count);
  if (type_in(type, TYPES_SMALL_FLOAT)) {
    for (int64_t i = 0; i < count; i++)
      if (by->zero[i * by->moving] != 0) values[i] += by->zero[i * by->moving];
  } else {
    bool is_signed = type_in(type, TYPES_SIGNED | TYPE_BIT(TYPE_I4) | TYPE_BIT(TYPE_I2));
    float steps = ldexpf(1, type_bits(type)), low = is_signed ? -steps / 2 : 0,
          high = low + steps - 1;
    for (int64_t i = 0; i < count; i++) {
      float level = rintf(values[i]) + by->zero[i * by->moving];
      values[i] = level > high ? high : level > low ? level : low;
    }
  }
  convert_rounding(TYPE_F32, values, 0, type, job->output->data, start, count, job->rounding);
}

static void dequantize_any(const Rescaling *job, const ByteScale *by, int64_t start,
                           int64_t count) {
  float values[CHUNK];
  convert_elements(job->input->type, job->input->data, start, TYPE_F32, values, 0, count);
  for (int64_t i = 0; i < count; i++)
    values[i] = (values[i] - by->zero[i * by->moving]) * by->scale[i * by->moving];
  convert_elements(TYPE_F32, values, 0, job->output->type, job->output->data, start, count);
}

// Cuts the chunks into stretches that have one scale, or a contiguous run of them.
static void rescale_chunks(void *context, int64_t begin, int64_t end, int worker) {
  const Rescaling *job = context;
  const AxisSplit shape = job->shape;
  const int64_t block = job->block_size, last = min_i64(end * CHUNK, job->input->count);
  bool is_signed = job->input->type == TYPE_I8 || job->output->type == TYPE_I8;
  for (int64_t at = begin * CHUNK, count; at < last; at += count) {
    int64_t column = at % shape.inner, row = at / shape.inner, position = row % shape.count,
            index = position;
    if (block)
      index = (row / shape.count * ceil_div(shape.count, block) + position / block) * shape.inner +
              column;
    count = shape.inner > 1 ? shape.inner - column : shape.count - position;
    if (block && shape.inner == 1) count = min_i64(count, block - position % block);
    count = min_i64(min_i64(count, CHUNK), last - at);
    ByteScale by = {job->scales + index, job->zeros + index, (shape.inner > 1) == (block > 0),
                    is_signed};
    job->stretch(job, &by, at, count);
  }
}

static void rescale(const RunContext *ctx, Rescaling *job) {
  pool_run_ranges(ctx->pool, ceil_div(job->input->count, CHUNK), 16, rescale_chunks, job);
}

static Rescaling rescaling_of(RunContext *ctx, const Quantization *op) {
  const Tensor *input = ctx->inputs[0], *scale = ctx->inputs[1], *zero = run_input(ctx, 2);
  Rescaling job = {input, ctx->outputs[0], .shape = {1, 1, input->count}, .rounding = op->rounding};
  job.precision = op->precision ? op->precision : scale->type;
  job.scales =
      tensor_as(ctx->scratch,
                type_in(op->precision, TYPES_HALF) ? tensor_as(ctx->scratch, scale, op->precision)
                                                   : scale,
                TYPE_F32)
          ->data;
  job.zeros = zero ? tensor_as(ctx->scratch, zero, TYPE_F32)->data
                   : NEW_ARRAY(ctx->scratch, float, scale->count);
  if (scale->count > 1) {
    int axis = (int)(op->axis < 0 ? op->axis + input->rank : op->axis);
    job.shape = split_at_axes(input, axis, axis + 1);
    job.block_size = op->block_size;
  }
  return job;
}

static Status run_quantize(RunContext *ctx, const void *state) {
  Rescaling job = rescaling_of(ctx, state);
  bool is_plain = job.input->type == TYPE_F32 && type_in(job.output->type, TYPES_BYTE) &&
                  !type_in(job.precision, TYPES_HALF);
  job.stretch = is_plain ? quantize_bytes : quantize_any;
  rescale(ctx, &job);
  return OK;
}

static Status run_dequantize(RunContext *ctx, const void *state) {
  Rescaling job = rescaling_of(ctx, state);
  job.stretch = type_in(job.input->type, TYPES_BYTE) && job.output->type == TYPE_F32
                    ? dequantize_bytes
                    : dequantize_any;
  rescale(ctx, &job);
  return OK;
}

static Status infer_dynamic(InferContext *ctx, const void *state) {
  infer_output_like(ctx, 0, TYPE_U8, ctx->inputs[0]);
  infer_output(ctx, 1, TYPE_F32, 0);
  infer_output(ctx, 2, TYPE_U8, 0);
  return OK;
}

ByteFormat quantize_dynamically(RunContext *ctx, Tensor *levels) {
  const Tensor *input = ctx->inputs[0];
  float low = 0, high = 0;
  if (input->count) {
    fold_axes(ctx, FOLD_MINIMUM, input, ~0U, &low);
    fold_axes(ctx, FOLD_MAXIMUM, input, ~0U, &high);
  }
  const ByteFormat format = dynamic_format(low, high);
  float scale = format.scale, zero = (float)format.zero;
  if (levels)
    rescale(ctx,
            &(Rescaling){
                input, levels, &scale, &zero, {1, 1, input->count}, .stretch = quantize_bytes});
  return format;
}

static Status run_dynamic(RunContext *ctx, const void *state) {
  const ByteFormat format = quantize_dynamically(ctx, run_output(ctx, 0));
  if (run_output(ctx, 1)) *(float *)ctx->outputs[1]->data = format.scale;
  if (run_output(ctx, 2)) *(uint8_t *)ctx->outputs[2]->data = (uint8_t)format.zero;
  return OK;
}

#define LINEAR                                                                                     \
  .min_inputs = 2, .max_inputs = 3, .state_size = sizeof(Quantization), .lanes = lanes_quantization
#define QUANTIZE                                                                                   \
  LINEAR, .types = TYPES_DEQUANTIZED | TYPE_BIT(TYPE_I32), .parse = parse_quantize,                \
          .infer = infer_quantize, .run = run_quantize
#define DEQUANTIZE                                                                                 \
  LINEAR, .types = TYPES_QUANTIZED, .parse = parse_quantization, .infer = infer_dequantize,        \
          .run = run_dequantize

const Operator quantize_linear_operators[] = {
    {"QuantizeLinear", QUANTIZE, .axes = AXES_QUANTIZED},
    {"DequantizeLinear", DEQUANTIZE, .axes = AXES_QUANTIZED},
    {"QuantizeLinear", DOMAIN_MICROSOFT, QUANTIZE, .axes = AXES_QUANTIZED},
    {"DequantizeLinear", DOMAIN_MICROSOFT, DEQUANTIZE, .axes = AXES_QUANTIZED},
    {"DynamicQuantizeLinear", .min_inputs = 1, .max_outputs = 3, .types = TYPE_BIT(TYPE_F32),
     .infer = infer_dynamic, .run = run_dynamic},
    {0},
};
