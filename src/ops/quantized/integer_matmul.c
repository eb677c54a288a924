// MatMulInteger and QLinearMatMul, ONNX Runtime's forms of them, and the internal QuantizedLinear.
#include "kernels/image/byte_images.h"
#include "ops/elementwise/binary.h"
#include "ops/matmul/product.h"
#include "ops/movement/expand.h"
#include "ops/quantized/byte_operands.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

typedef struct {
  QuantizedProduct quantized;
  Product product; // Its transposes and alpha
} IntegerMatMul;

static const QuantizedInputs to_float_inputs = {1, {4, 5}, {2, 3}, NO_PLACE, 6},
                             dynamic_inputs = {1, {NO_PLACE, 3}, {NO_PLACE, 2}, NO_PLACE, 4},
                             gemm_inputs = {3, {2, 5}, {1, 4}, 7, 6, .bias_is_integer = true};

static Status parse_integer_matmul(ParseContext *ctx, void *state) {
  IntegerMatMul *op = state;
  parse_quantized_product(ctx, &op->quantized);
  op->product.alpha = 1;
  return OK;
}

static Status parse_integer_gemm(ParseContext *ctx, void *state) {
  IntegerMatMul *op = state;
  parse_quantized_product(ctx, &op->quantized);
  op->product.alpha = parse_real(ctx, "alpha", 1);
  op->product.transposed[0] = parse_integer(ctx, "transA", 0) != 0;
  op->product.transposed[1] = parse_integer(ctx, "transB", 0) != 0;
  return OK;
}

// One for the whole operand, or one for each row of A or column of B.
static Status check_parameter(InferContext *ctx, int index, const Fact *operand, bool by_rows) {
  const Fact *parameter = infer_input(ctx, index);
  if (!parameter || dim_is(fact_count(parameter), 1)) return OK;
  if (operand->rank < 2) return require_scalar(ctx, index);
  if (parameter->rank == 1)
    return require_broadcast_to(ctx, index, 1, &operand->dims[operand->rank - 1 - by_rows]);
  Dim dims[MAX_RANK];
  for (int axis = 0; axis < operand->rank; axis++)
    dims[axis] = axis == operand->rank - 2 + by_rows ? dim_of(1) : operand->dims[axis];
  return require_broadcast_to(ctx, index, operand->rank, dims);
}

static Status infer_result(InferContext *ctx, const IntegerMatMul *op, TypeSet types) {
  const QuantizedInputs *places = &op->quantized.places;
  ElementType type;
  TRY(check_quantized_inputs(ctx, places, types, &type));
  Fact a = *ctx->inputs[0], b = *ctx->inputs[places->second];
  TRY(require_rank(ctx, places->second, 1, MAX_RANK));
  b.type = a.type;
  InferContext pair = *ctx;
  pair.inputs = (const Fact *[]){&a, &b};
  Fact *output = infer_output(ctx, 0, type, MAX_RANK);
  return product_shape(&pair, &op->product, output->dims, &output->rank);
}

static Status infer_integer_matmul(InferContext *ctx, const void *state) {
  const QuantizedInputs *places = &((const IntegerMatMul *)state)->quantized.places;
  TRY(infer_result(ctx, state, places->bias_is_integer ? TYPES_BYTE | TYPES_FLOAT8 : TYPES_BYTE));
  const Fact *b = ctx->inputs[places->second];
  for (int operand = 0; operand < 2; operand++) {
    TRY(check_parameter(ctx, places->zeros[operand], operand ? b : ctx->inputs[0], !operand));
    TRY(check_parameter(ctx, places->scales[operand], operand ? b : ctx->inputs[0], !operand));
  }
  return require_shape(ctx, places->bias, 1,
                       &(Dim[]){dim_of(1), b->dims[b->rank - 1]}[b->rank > 1]);
}

// B is one matrix. QGemm's C broadcasts to the result, and QuantizedLinear's A may be a stack.
static Status infer_integer_gemm(InferContext *ctx, const void *state) {
  const QuantizedInputs *places = &((const IntegerMatMul *)state)->quantized.places;
  if (!places->is_fused) TRY(require_rank(ctx, 0, 2, 2));
  TRY(require_rank(ctx, places->second, 2, 2));
  TRY(infer_result(ctx, state, TYPES_BYTE));
  const Fact *output = &ctx->outputs[0];
  TRY(check_column_parameters(ctx, places, output->dims[output->rank - 1]));
  TRY(require_broadcast_to(ctx, places->bias, output->rank, output->dims));
  return check_fused_residual(ctx, places);
}

// A parameter's axes are in the lanes of the operand's axes that they line up with.
static void lanes_of_parameter(Lanes *lanes, int index, int operand) {
  if (index >= lanes->input_count || !lanes->inputs[index]) return;
  int rank = lanes->inputs[index]->rank,
      shift = lanes->inputs[operand]->rank - rank - (operand == 0 && rank == 1);
  for (int axis = 0; axis < rank && shift >= 0; axis++)
    lanes->input_lanes[index][axis] = lanes->input_lanes[operand][axis + shift];
}

static void lanes_integer_matmul(Lanes *lanes, const void *state) {
  const IntegerMatMul *op = state;
  const QuantizedInputs *places = &op->quantized.places;
  AxisLanes found[2];
  memset(found, NO_LANE, sizeof found);
  Lanes pair = {2,
                1,
                (const Fact *[]){lanes->inputs[0], lanes->inputs[places->second]},
                lanes->outputs,
                found,
                lanes->output_lanes};
  product_lanes(&pair, &op->product);
  for (int operand = 0; operand < 2; operand++) {
    int index = operand ? places->second : 0;
    memcpy(lanes->input_lanes[index], found[operand], sizeof *found);
    lanes_of_parameter(lanes, places->zeros[operand], index);
    lanes_of_parameter(lanes, places->scales[operand], index);
  }
  const Fact *bias = places->bias < lanes->input_count ? lanes->inputs[places->bias] : NULL;
  for (int axis = 0, rank = lanes->outputs[0]->rank; bias && axis < rank; axis++)
    lane_input(lanes, axis, places->bias, axis - rank + bias->rank);
  for (int axis = 0; places->is_fused && axis < lanes->outputs[0]->rank; axis++)
    lane_input(lanes, axis, FUSED_RESIDUAL, axis);
  if (!op->product.transposed[1]) return;
  for (int i = 0; i < 2; i++)
    lane_input(lanes, 1, i ? places->scales[1] : places->zeros[1], 0);
}

static Status prepare_integer_matmul(PrepareContext *ctx, void *state) {
  IntegerMatMul *op = state;
  const Tensor *b = prepare_constant(ctx, op->quantized.places.second);
  if (!b || b->rank != 2 || !b->count || !type_in(b->type, TYPES_BYTE) || !ctx->facts ||
      !type_in(ctx->facts[0]->type, TYPES_BYTE | TYPES_DEQUANTIZED))
    return OK;
  const WeightSource source = matrix_weights(b, 0, op->product.transposed[1]);
  prepare_integer_weights(ctx, &op->quantized, &source);
  return OK;
}

// A scale or a zero point of A or of B, as floats that broadcast to that operand.
static Tensor parameter_as_floats(const RunContext *ctx, int index, bool by_rows) {
  Tensor parameter = *tensor_as(ctx->scratch, ctx->inputs[index], TYPE_F32);
  if (parameter.count == 1) parameter.rank = 0;
  if (parameter.rank == 1 && by_rows) parameter.dims[parameter.rank++] = 1;
  return parameter;
}

// QLinearMatMul where an operand or the result is a float8.
static Status multiply_as_floats(RunContext *ctx, const IntegerMatMul *op) {
  const QuantizedInputs *places = &op->quantized.places;
  const Tensor *operands[2], *output = ctx->outputs[0];
  for (int i = 0; i < 2; i++) {
    Tensor *real = (Tensor *)tensor_as(ctx->scratch, ctx->inputs[i ? places->second : 0], TYPE_F32);
    const Tensor zero = parameter_as_floats(ctx, places->zeros[i], !i),
                 scale = parameter_as_floats(ctx, places->scales[i], !i);
    if (real->count) TRY(combine_tensors(ctx->pool, BINARY_SUBTRACT, real, &zero, real));
    if (real->count) TRY(combine_tensors(ctx->pool, BINARY_MULTIPLY, real, &scale, real));
    operands[i] = real;
  }
  RunContext pair = *ctx;
  pair.inputs = operands;
  Tensor *sums = tensor_new(ctx->scratch, TYPE_F32, output->rank, output->dims);
  multiply_floats(&pair, &op->product, (Epilogue){0}, sums);
  const float scale = (float)tensor_real_at(ctx->inputs[places->output_scale], 0),
              zero = (float)tensor_real_at(ctx->inputs[places->output_scale + 1], 0),
              low = output->type == TYPE_I8 ? -128 : 0;
  float *levels = sums->data;
  for (int64_t i = 0; i < sums->count; i++)
    levels[i] = type_in(output->type, TYPES_BYTE)
                    ? fminf(fmaxf(rintf(levels[i] / scale) + zero, low), low + 255)
                    : levels[i] / scale + zero;
  convert_elements(TYPE_F32, levels, 0, output->type, output->data, 0, output->count);
  return OK;
}

// The result as a stack of matrices.
typedef struct {
  const int64_t *dims;
  int rank; // Of the stack, without the axes of a matrix
  int64_t count, rows, depth, columns;
} ResultStack;

// Which matrix of a tensor is broadcast to this one of the result.
static int64_t matrix_of(const Tensor *tensor, const ResultStack *stack, int64_t matrix) {
  int64_t index = 0, stride = 1;
  for (int axis = tensor->rank - 3, outer = stack->rank - 1; axis >= 0 && outer >= 0; outer--) {
    index += matrix % stack->dims[outer] % tensor->dims[axis] * stride;
    matrix /= stack->dims[outer];
    stride *= tensor->dims[axis--];
  }
  return index;
}

// How many entries a parameter has for one matrix.
static int64_t entries_per_matrix(const Tensor *parameter) {
  return parameter
             ? dims_product(parameter->dims, (int)max_i64(parameter->rank - 2, 0), parameter->rank)
             : 0;
}

static int64_t entry_of(const Tensor *parameter, const ResultStack *stack, int64_t matrix,
                        int64_t row) {
  const int64_t entries = entries_per_matrix(parameter);
  return parameter ? matrix_of(parameter, stack, matrix) * entries + row % entries : 0;
}

// The rare case of one matrix at a time, and of one row at a time if rows have parameters.
static void multiply_stack(RunContext *ctx, const IntegerMatMul *op, const ResultStack *stack,
                           const IntegerProduct *whole, bool has_row_bias) {
  const QuantizedInputs *places = &op->quantized.places;
  const Tensor *a = ctx->inputs[0], *b = ctx->inputs[places->second],
               *a_zero = run_input(ctx, places->zeros[0]),
               *a_scale = run_input(ctx, places->scales[0]),
               *b_zero = run_input(ctx, places->zeros[1]),
               *b_scale = run_input(ctx, places->scales[1]);
  Arena *packing = arena_child(ctx->scratch), *scratch = arena_child(ctx->scratch);
  IntegerProduct product = *whole;
  const bool by_rows =
      has_row_bias || entries_per_matrix(a_zero) > 1 || entries_per_matrix(a_scale) > 1;
  product.rows = by_rows ? 1 : stack->rows;
  product.zero_per_column = entries_per_matrix(b_zero) > 1;
  product.scale_per_column = entries_per_matrix(b_scale) > 1;
  for (int64_t matrix = 0; matrix < stack->count; matrix++, arena_reset(packing)) {
    const WeightSource source =
        matrix_weights(b, matrix_of(b, stack, matrix), op->product.transposed[1]);
    if (!whole->weights) product.weights = pack_for_one_run(ctx->pool, packing, &source);
    if (b_zero) product.zeros = whole->zeros + entry_of(b_zero, stack, matrix, 0);
    if (b_scale) product.scales = whole->scales + entry_of(b_scale, stack, matrix, 0);
    for (int64_t row = 0; row < stack->rows; row += product.rows, arena_reset(scratch)) {
      const int64_t first = (matrix * stack->rows + row) * stack->columns;
      if (a_zero)
        product.format.zero = (int)tensor_integer_at(a_zero, entry_of(a_zero, stack, matrix, row));
      if (a_scale)
        product.format.scale =
            op->product.alpha * ((float *)a_scale->data)[entry_of(a_scale, stack, matrix, row)];
      if (has_row_bias) product.integer_bias = whole->integer_bias + first;
      product.input =
          whole->input + (matrix_of(a, stack, matrix) * stack->rows + row) * stack->depth;
      product.result.data = (char *)whole->result.data + first * type_size(ctx->outputs[0]->type);
      integer_multiply(ctx->pool, scratch, &product);
    }
  }
}

static ResultStack result_stack(const IntegerMatMul *op, const Tensor *a, const Tensor *b,
                                const Tensor *output) {
  const WeightSource source = matrix_weights(b, 0, op->product.transposed[1]);
  const int rank = output->rank - (a->rank > 1) - (b->rank > 1);
  return (ResultStack){output->dims,
                       rank,
                       dims_product(output->dims, 0, rank),
                       a->rank > 1 ? output->dims[rank] : 1,
                       source.channels,
                       source.columns};
}

static bool is_uniform(const Tensor *parameter) { return !parameter || parameter->count == 1; }

static Status run_integer_matmul(RunContext *ctx, const void *state) {
  const IntegerMatMul *op = state;
  const QuantizedInputs *places = &op->quantized.places;
  const Tensor *a = ctx->inputs[0], *b = ctx->inputs[places->second], *output = ctx->outputs[0];
  if ((TYPE_BIT(a->type) | TYPE_BIT(b->type) | TYPE_BIT(output->type)) & TYPES_FLOAT8)
    return multiply_as_floats(ctx, op);
  const ResultStack stack = result_stack(op, a, b, output);
  IntegerProduct product = describe_product(ctx, &op->quantized, output, stack.columns);
  product.format.scale *= op->product.alpha;
  if (a->type == TYPE_F32 || op->product.transposed[0]) {
    Tensor *levels = tensor_new(ctx->scratch, TYPE_U8, a->rank, a->dims);
    if (a->type == TYPE_F32)
      product.format = quantize_dynamically(ctx, levels);
    else
      transpose_bytes(ctx->pool, a->data, levels->data, 1, stack.depth, stack.rows);
    product.input = levels->data;
  }
  const Tensor *addend = places->bias_is_integer ? run_input(ctx, places->bias) : NULL;
  const bool has_row_bias = addend && addend->rank == 2 && addend->dims[0] > 1;
  if (addend)
    product.integer_bias = expanded_elements(
        ctx->scratch, addend, 2, (int64_t[]){has_row_bias ? stack.rows : 1, stack.columns});
  if (!product.weights && b->rank <= 2) {
    const WeightSource source = matrix_weights(b, 0, op->product.transposed[1]);
    product.weights = pack_for_one_run(ctx->pool, ctx->scratch, &source);
  }
  product.rows = stack.count * stack.rows;
  if (product.weights && !has_row_bias && is_uniform(run_input(ctx, places->zeros[0])) &&
      is_uniform(run_input(ctx, places->scales[0])))
    integer_multiply(ctx->pool, ctx->scratch, &product);
  else
    multiply_stack(ctx, op, &stack, &product, has_row_bias);
  return OK;
}

static Status prepare_linear_matmul(PrepareContext *ctx, void *state) {
  const Fact *zero = ctx->facts ? ctx->facts[linear_inputs.output_scale + 1] : NULL;
  return zero && type_in(zero->type, TYPES_BYTE) ? prepare_integer_matmul(ctx, state) : OK;
}

#define PRODUCT                                                                                    \
  .compute = COMPUTE_WIDENED, .state_size = sizeof(IntegerMatMul), .run = run_integer_matmul
#define MATMUL PRODUCT, .parse = parse_integer_matmul, .infer = infer_integer_matmul
#define BYTES .types = TYPES_BYTE, .prepare = prepare_integer_matmul
#define GEMM PRODUCT, BYTES, .parse = parse_integer_gemm, .infer = infer_integer_gemm

const Operator integer_matmul_operators[] = {
    {"MatMulInteger", MATMUL, BYTES, .min_inputs = 2, .max_inputs = 4, .variant = &integer_inputs,
     .lanes = lanes_integer_matmul, .broadcast_inputs = ALL_INPUTS},
    {"QLinearMatMul", MATMUL, .types = TYPES_BYTE | TYPES_FLOAT8, .min_inputs = 8,
     .variant = &linear_inputs, .prepare = prepare_linear_matmul, .lanes = lanes_integer_matmul,
     .broadcast_inputs = ALL_INPUTS},
    {"MatMulIntegerToFloat", DOMAIN_MICROSOFT, MATMUL, BYTES, .min_inputs = 4, .max_inputs = 7,
     .variant = &to_float_inputs, .lanes = lanes_integer_matmul, .broadcast_inputs = ALL_INPUTS},
    // Without lanes, like DynamicQuantizeLinear: every row has a say in the scale.
    {"DynamicQuantizeMatMul", DOMAIN_MICROSOFT, MATMUL, .types = TYPE_BIT(TYPE_F32),
     .min_inputs = 3, .max_inputs = 5, .variant = &dynamic_inputs,
     .prepare = prepare_integer_matmul, .broadcast_inputs = ALL_INPUTS},
    {"QGemm", DOMAIN_MICROSOFT, GEMM, .min_inputs = 6, .max_inputs = 9, .variant = &gemm_inputs,
     .lanes = lanes_integer_matmul},
    {"QuantizedLinear", DOMAIN_INTERNAL, GEMM, .min_inputs = 2, .max_inputs = FUSED_INPUT_COUNT,
     .variant = &fused_inputs, .lanes = lanes_integer_matmul},
    {0},
};
