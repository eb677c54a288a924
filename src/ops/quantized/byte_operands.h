// What the operators on 8-bit levels share. Their kernels see every scale as a float.
#pragma once

#include "kernels/matmul/int8/integer_product.h"
#include "ops/core/packing.h"

#define TYPES_BYTE (TYPE_BIT(TYPE_U8) | TYPE_BIT(TYPE_I8))
#define TYPES_DEQUANTIZED (TYPE_BIT(TYPE_F32) | TYPES_HALF)

// The inputs of QuantizedConv and QuantizedLinear, the internal products. Without an output scale
// they give floats. A residual has the output's shape; one of levels needs the last four inputs.
enum {
  FUSED_WEIGHTS = 1,
  FUSED_BIAS,
  FUSED_RESIDUAL,
  FUSED_INPUT_SCALE, // Each scale is followed by its zero point
  FUSED_WEIGHT_SCALE = FUSED_INPUT_SCALE + 2,
  FUSED_OUTPUT_SCALE = FUSED_WEIGHT_SCALE + 2,
  FUSED_RESIDUAL_SCALE = FUSED_OUTPUT_SCALE + 2,
  FUSED_TOTAL_SCALE = FUSED_RESIDUAL_SCALE + 2,
  FUSED_INPUT_COUNT = FUSED_TOTAL_SCALE + 2,
  NO_PLACE = 30, // Of an input that an operator lacks
};

// Where a product has its inputs. The first operand is input 0.
typedef struct {
  int second, zeros[2], scales[2];
  int output_scale; // Followed by its zero point
  int bias;
  bool bias_is_integer, is_fused;
} QuantizedInputs;
extern const QuantizedInputs integer_inputs, linear_inputs, fused_inputs;

// What a clamp that was fused leaves of the levels.
typedef struct {
  int low, high;
} LevelBounds;
// From the attributes `<prefix>low` and `<prefix>high`, which only internal operators have.
LevelBounds parse_level_bounds(ParseContext *ctx, const char *prefix);

typedef struct {
  QuantizedInputs places;
  Activation activation;
  LevelBounds bounds, total_bounds;
  bool inputs_are_low;   // Though their zero point is not a constant
  const Packed *weights; // NULL unless they are constant
} QuantizedProduct;

// The operator's variant is its QuantizedInputs.
void parse_quantized_product(ParseContext *ctx, QuantizedProduct *op);
// Checks all types, and the parameters of the result. Gives the output's type.
Status check_quantized_inputs(InferContext *ctx, const QuantizedInputs *places, TypeSet types,
                              ElementType *output_type);
// A scale and a zero point for input 0, and for the weights one of each or one for each column.
Status check_column_parameters(InferContext *ctx, const QuantizedInputs *places, Dim columns);
// Output 0 is declared by now.
Status check_fused_residual(InferContext *ctx, const QuantizedInputs *places);
// A scalar scale, and after it an optional scalar zero point of one of these types.
Status check_byte_format(InferContext *ctx, int scale, TypeSet types);

// Packs and consumes the weights.
void prepare_integer_weights(PrepareContext *ctx, QuantizedProduct *op, const WeightSource *source);
// One matrix of a tensor whose last axes are [depth, columns], or the reverse.
WeightSource matrix_weights(const Tensor *tensor, int64_t index, bool transposed);

// The format of levels of this type, from element `index` of those parameters that are present.
ByteFormat format_at(const Tensor *scale, const Tensor *zero, int64_t index, ElementType type);
// The same for the scalar at input `scale` and the one after it.
ByteFormat run_format(const RunContext *ctx, int scale, ElementType type);
ByteFormat bounded_format(ByteFormat format, LevelBounds bounds);

// All of the product but `rows` and `window`, for parameters that check_column_parameters accepts.
IntegerProduct describe_product(const RunContext *ctx, const QuantizedProduct *op,
                                const Tensor *output, int64_t columns);

// DynamicQuantizeLinear of input 0. `levels` may be NULL.
ByteFormat quantize_dynamically(RunContext *ctx, Tensor *levels);
