#include "ops/quantized/byte_operands.h"

#include "ops/elementwise/fused_activation.h"
#include "tensor/convert.h"

#include <stdlib.h>
#include <string.h>

// How far a zero point may be from the lowest or the middle level, to count as near it.
enum { NEAR_LOWEST = 48, NEAR_MIDDLE = 32 };

const QuantizedInputs integer_inputs = {1, {2, 3}, {NO_PLACE, NO_PLACE}, NO_PLACE, NO_PLACE};
const QuantizedInputs linear_inputs = {3, {2, 5}, {1, 4}, 6, 8, .bias_is_integer = true};
const QuantizedInputs fused_inputs = {FUSED_WEIGHTS,
                                      {FUSED_INPUT_SCALE + 1, FUSED_WEIGHT_SCALE + 1},
                                      {FUSED_INPUT_SCALE, FUSED_WEIGHT_SCALE},
                                      FUSED_OUTPUT_SCALE,
                                      FUSED_BIAS,
                                      .is_fused = true};

LevelBounds parse_level_bounds(ParseContext *ctx, const char *prefix) {
  LevelBounds all = {INT8_MIN, UINT8_MAX};
  if (strcmp(ctx->node->domain, DOMAIN_INTERNAL) != 0) return all;
  return (LevelBounds){
      (int)parse_integer(ctx, arena_format(ctx->arena, "%slow", prefix), all.low),
      (int)parse_integer(ctx, arena_format(ctx->arena, "%shigh", prefix), all.high)};
}

void parse_quantized_product(ParseContext *ctx, QuantizedProduct *op) {
  op->places = *(const QuantizedInputs *)ctx->variant;
  op->bounds = parse_level_bounds(ctx, "");
  op->total_bounds = parse_level_bounds(ctx, "total_");
  if (!op->places.is_fused) return;
  op->activation = parse_activation(ctx);
  op->inputs_are_low = parse_flag(ctx, "inputs_are_low", false);
  op->places.bias_is_integer = parse_flag(ctx, "bias_is_integer", false);
}

Status check_byte_format(InferContext *ctx, int scale, TypeSet types) {
  if (!infer_input(ctx, scale)) return fail(INVALID_MODEL, "input %d, a scale, is missing", scale);
  TRY(require_type(ctx, scale, TYPES_DEQUANTIZED));
  TRY(require_type(ctx, scale + 1, types));
  TRY(require_scalar(ctx, scale));
  return require_scalar(ctx, scale + 1);
}

Status check_quantized_inputs(InferContext *ctx, const QuantizedInputs *places, TypeSet types,
                              ElementType *output_type) {
  TRY(require_type(ctx, places->second, types));
  TRY(require_same_type(ctx, places->zeros[0], 0));
  TRY(require_same_type(ctx, places->zeros[1], places->second));
  for (int operand = 0; operand < 2; operand++)
    TRY(require_type(ctx, places->scales[operand], TYPES_DEQUANTIZED));
  TRY(require_type(ctx, places->bias,
                   places->bias_is_integer ? TYPE_BIT(TYPE_I32) : TYPES_DEQUANTIZED));
  const Fact *scale = infer_input(ctx, places->scales[1]);
  *output_type = scale ? scale->type : TYPE_I32;
  if (!infer_input(ctx, places->output_scale)) return OK;
  const bool adds = places->is_fused && infer_input(ctx, FUSED_RESIDUAL);
  const Fact *zero = infer_input(ctx, (adds ? FUSED_TOTAL_SCALE : places->output_scale) + 1);
  *output_type = (zero ? zero : ctx->inputs[0])->type;
  return check_byte_format(ctx, places->output_scale, types);
}

Status check_column_parameters(InferContext *ctx, const QuantizedInputs *places, Dim columns) {
  for (int i = 0; i < 2; i++) {
    const int *indices = i ? places->scales : places->zeros;
    TRY(require_scalar(ctx, indices[0]));
    const Fact *parameter = infer_input(ctx, indices[1]);
    if (parameter && !dim_is(fact_count(parameter), 1))
      TRY(require_broadcast_to(ctx, indices[1], 1, &columns));
  }
  return OK;
}

Status check_fused_residual(InferContext *ctx, const QuantizedInputs *places) {
  if (!places->is_fused) return OK;
  return require_shape(ctx, FUSED_RESIDUAL, ctx->outputs[0].rank, ctx->outputs[0].dims);
}

// A zero point that is computed in each run is that of activations with both signs, as a rule.
static LevelHint level_hint(const PrepareContext *ctx, const QuantizedProduct *op) {
  const Tensor *zero = prepare_constant(ctx, op->places.zeros[0]);
  if (op->inputs_are_low) return LEVELS_LOW;
  if (!zero || zero->count != 1 || !type_in(zero->type, TYPES_BYTE)) return LEVELS_CENTRAL;
  const int level = (int)tensor_integer_at(zero, 0) + byte_flip(zero->type == TYPE_I8);
  if (level < NEAR_LOWEST) return LEVELS_LOW;
  return abs(level - 128) <= NEAR_MIDDLE ? LEVELS_CENTRAL : LEVELS_ANYWHERE;
}

void prepare_integer_weights(PrepareContext *ctx, QuantizedProduct *op,
                             const WeightSource *source) {
  WeightSource hinted = *source;
  hinted.hint = level_hint(ctx, op);
  op->weights = prepare_matrix(ctx, op->places.second, &hinted);
}

WeightSource matrix_weights(const Tensor *tensor, int64_t index, bool transposed) {
  const int rank = tensor->rank;
  const int64_t depth = tensor->dims[rank < 2 ? 0 : rank - 2 + transposed],
                columns = rank < 2 ? 1 : tensor->dims[rank - 1 - transposed];
  const uint8_t *data = tensor->data;
  const MatrixView matrix = {index ? data + index * depth * columns : data,
                             transposed ? 1 : columns, transposed ? depth : 1};
  WeightSource source = matrix_source(OPERAND_INT8, matrix, depth, columns);
  source.is_signed = tensor->type == TYPE_I8;
  return source;
}

ByteFormat format_at(const Tensor *scale, const Tensor *zero, int64_t index, ElementType type) {
  return byte_format(scale ? (float)tensor_real_at(scale, index) : 1,
                     zero ? (int)tensor_integer_at(zero, index) : 0, type == TYPE_I8);
}

ByteFormat run_format(const RunContext *ctx, int scale, ElementType type) {
  const Tensor *zero = run_input(ctx, scale + 1);
  return format_at(ctx->inputs[scale], zero, 0, zero ? zero->type : type);
}

ByteFormat bounded_format(ByteFormat format, LevelBounds bounds) {
  format.low = (int)max_i64(format.low, bounds.low);
  format.high = (int)min_i64(format.high, bounds.high);
  return format;
}

static IntegerResult describe_result(const RunContext *ctx, const QuantizedProduct *op,
                                     const Tensor *output, int64_t columns) {
  const Tensor *residual = op->places.is_fused ? run_input(ctx, FUSED_RESIDUAL) : NULL;
  const Tensor *bias = op->places.bias_is_integer ? NULL : run_input(ctx, op->places.bias);
  IntegerResult result = {.kind = output->type == TYPE_I32   ? RESULT_SUMS
                                  : output->type == TYPE_F32 ? RESULT_FLOATS
                                                             : RESULT_BYTES,
                          .data = output->data,
                          .stride = columns,
                          .epilogue = {.bias = bias ? bias->data : NULL,
                                       .residual_stride = columns,
                                       .activation = op->activation}};
  if (result.kind != RESULT_BYTES) {
    result.epilogue.residual = residual ? residual->data : NULL;
    return result;
  }
  result.format =
      bounded_format(run_format(ctx, op->places.output_scale, output->type), op->bounds);
  if (!residual) return result;
  result.residual = residual->data;
  result.residual_format = run_format(ctx, FUSED_RESIDUAL_SCALE, residual->type);
  result.total_format =
      bounded_format(run_format(ctx, FUSED_TOTAL_SCALE, output->type), op->total_bounds);
  return result;
}

IntegerProduct describe_product(const RunContext *ctx, const QuantizedProduct *op,
                                const Tensor *output, int64_t columns) {
  const QuantizedInputs *places = &op->places;
  const Tensor *input = ctx->inputs[0], *zeros = run_input(ctx, places->zeros[1]),
               *scales = run_input(ctx, places->scales[1]), *bias = run_input(ctx, places->bias);
  return (IntegerProduct){.input = input->data,
                          .format = format_at(run_input(ctx, places->scales[0]),
                                              run_input(ctx, places->zeros[0]), 0, input->type),
                          .weights = op->weights,
                          .zeros = zeros ? zeros->data : NULL,
                          .scales = scales ? scales->data : NULL,
                          .zero_per_column = zeros && zeros->count > 1,
                          .scale_per_column = scales && scales->count > 1,
                          .integer_bias = bias && places->bias_is_integer ? bias->data : NULL,
                          .result = describe_result(ctx, op, output, columns)};
}
