// Floats times 2-, 4- or 8-bit weights: ONNX Runtime's MatMulNBits and MatMulBnb4, and the internal
// DequantizedMatMul, which is a product with what DequantizeLinear would make of its inputs. The
// internal forms of all three have an activation, and a residual of the output's shape.
#include "ops/elementwise/fused_activation.h"
#include "ops/quantized/byte_operands.h"
#include "ops/quantized/int4_groups.h"
#include "tensor/convert.h"

enum { LEVELS = 1, SCALES, ZEROS, GROUP_INDICES, BIAS, RESIDUAL };

typedef struct {
  int bits;
  int64_t depth, columns, block;
  const float *codebook; // Or NULL
} Int4Shape;

typedef struct {
  MatrixView values;
  bool is_signed;
  BlockScales blocks;
} Int4Source;

typedef struct Int4MatMul {
  Int4Shape shape;
  bool transposed; // Of DequantizedMatMul
  bool may_round;  // A, to 8 bits
  // Checks the sizes of the weights and of their parameters, as far as they are known.
  Status (*check)(const struct Int4MatMul *op, const Fact *const facts[BIAS]);
  Int4Source (*describe)(const struct Int4MatMul *op, Arena *scratch,
                         const Tensor *const inputs[BIAS]);
  const Packed *weights;
  TermOrder order; // Of those
  Activation activation;
  bool residual_last;
} Int4MatMul;

static Status require_count(const Fact *fact, TypeSet types, int64_t expected, const char *name) {
  if (!type_in(fact->type, types))
    return fail(INVALID_MODEL, "%s cannot be of type %s", name, type_name(fact->type));
  if (!fact_is_concrete(fact) || fact_count(fact).value == expected) return OK;
  return fail(INVALID_MODEL, "%s has %lld elements; expected %lld for K, N, bits and block_size",
              name, (long long)fact_count(fact).value, (long long)expected);
}

static const float *as_floats(Arena *scratch, const Tensor *tensor) {
  if (!tensor_is_aligned(tensor)) tensor = tensor_clone(scratch, tensor);
  return tensor_as(scratch, tensor, TYPE_F32)->data;
}

static Status check_blocks(const Int4MatMul *op, const Fact *const facts[BIAS]) {
  const Int4Shape shape = op->shape;
  const int64_t blocks = ceil_div(shape.depth, shape.block);
  TRY(require_count(facts[LEVELS], TYPE_BIT(TYPE_U8),
                    saturating_mul(shape.columns, blocks * shape.block * shape.bits / 8), "B"));
  TRY(require_count(facts[SCALES], TYPES_DEQUANTIZED, shape.columns * blocks, "scales"));
  const Fact *groups = facts[GROUP_INDICES];
  if (groups) {
    const bool is_padded = fact_is_concrete(groups) && fact_count(groups).value > shape.depth;
    TRY(require_count(groups, TYPE_BIT(TYPE_I32), is_padded ? blocks * shape.block : shape.depth,
                      "g_idx"));
  }
  if (!facts[ZEROS]) return OK;
  const bool are_packed = facts[ZEROS]->type == TYPE_U8;
  return require_count(facts[ZEROS], TYPES_DEQUANTIZED | TYPE_BIT(TYPE_U8),
                       shape.columns * (are_packed ? ceil_div(blocks * shape.bits, 8) : blocks),
                       "zero_points");
}

static Int4Source describe_blocks(const Int4MatMul *op, Arena *scratch,
                                  const Tensor *const inputs[BIAS]) {
  const Int4Shape shape = op->shape;
  const int64_t blocks = ceil_div(shape.depth, shape.block);
  Int4Source source = {.values = {inputs[LEVELS]->data, 1, blocks * shape.block},
                       .blocks = {.bits = shape.bits,
                                  .block = shape.block,
                                  .scales = as_floats(scratch, inputs[SCALES]),
                                  .column_stride = blocks,
                                  .block_stride = 1,
                                  .zero = (float)(1 << (shape.bits - 1))}};
  if (!inputs[ZEROS]) return source;
  if (inputs[ZEROS]->type != TYPE_U8) {
    source.blocks.zeros = as_floats(scratch, inputs[ZEROS]);
    return source;
  }
  float *zeros = NEW_BUFFER(scratch, float, (shape.columns * blocks));
  const int64_t stride = round_up(blocks, 8 / shape.bits);
  for (int64_t column = 0; column < shape.columns; column++)
    for (int64_t block = 0; block < blocks; block++)
      zeros[column * blocks + block] =
          (float)packed_value(inputs[ZEROS]->data, shape.bits, column * stride + block);
  source.blocks.zeros = zeros;
  return source;
}

static Status parse_sizes(ParseContext *ctx, Int4Shape *shape) {
  parse_require(ctx, "K");
  parse_require(ctx, "N");
  parse_require(ctx, "block_size");
  shape->depth = parse_bounded(ctx, "K", 1, 1, INT32_MAX);
  shape->columns = parse_bounded(ctx, "N", 1, 1, INT32_MAX);
  shape->block = parse_bounded(ctx, "block_size", 16, 16, INT32_MAX);
  if (shape->block & (shape->block - 1))
    return fail(INVALID_MODEL, "block_size is %lld; expected a power of two",
                (long long)shape->block);
  return OK;
}

static Status parse_blocks(ParseContext *ctx, void *state) {
  Int4MatMul *op = state;
  *op = (Int4MatMul){{(int)parse_bounded(ctx, "bits", 4, 2, 8)},
                     .check = check_blocks,
                     .describe = describe_blocks};
  if (8 % op->shape.bits)
    return fail(UNSUPPORTED, "bits is %d; expected 2, 4 or 8", op->shape.bits);
  // The least precise type that A may be given: 4 is int8, and the others are floats.
  op->may_round = parse_bounded(ctx, "accuracy_level", 0, 0, 4) == 4;
  parse_fixed(ctx, "weight_prepacked", 0);
  return parse_sizes(ctx, &op->shape);
}

static Status check_coded(const Int4MatMul *op, const Fact *const facts[BIAS]) {
  const int64_t count = op->shape.depth * op->shape.columns;
  TRY(require_count(facts[LEVELS], TYPE_BIT(TYPE_U8), ceil_div(count, 2), "B"));
  return require_count(facts[SCALES], TYPES_DEQUANTIZED, ceil_div(count, op->shape.block),
                       "absmax");
}

// These blocks run on from one column into the next, so they are cut into pieces that do not.
static Int4Source describe_coded(const Int4MatMul *op, Arena *scratch,
                                 const Tensor *const inputs[BIAS]) {
  Int4Shape shape = op->shape;
  while (shape.depth % shape.block)
    shape.block /= 2;
  const int64_t blocks = shape.depth / shape.block, pieces = op->shape.block / shape.block;
  const float *given = as_floats(scratch, inputs[SCALES]);
  float *scales = NEW_BUFFER(scratch, float, (shape.columns * blocks));
  for (int64_t i = 0; i < shape.columns * blocks; i++)
    scales[i] = given[i / pieces];
  return (Int4Source){.values = {inputs[LEVELS]->data, 1, shape.depth},
                      .blocks = {.bits = shape.bits,
                                 .block = shape.block,
                                 .starts_high = true,
                                 .codebook = shape.codebook,
                                 .scales = scales,
                                 .column_stride = blocks,
                                 .block_stride = 1}};
}

static Status parse_coded(ParseContext *ctx, void *state) {
  // The FP4 and NF4 formats of bitsandbytes.
  static const float codebooks[2][16] = {
      {0, 1 / 192.0f, 2 / 3.0f, 1, 1 / 3.0f, 0.5f, 1 / 6.0f, 0.25f, -0.0f, -1 / 192.0f, -2 / 3.0f,
       -1, -1 / 3.0f, -0.5f, -1 / 6.0f, -0.25f},
      {-1, -0.696192801f, -0.525073051f, -0.394917488f, -0.284441382f, -0.184773430f,
       -0.0910500363f, 0, 0.0795802996f, 0.160930201f, 0.246112302f, 0.337915242f, 0.440709829f,
       0.562617004f, 0.722956836f, 1}};
  Int4MatMul *op = state;
  *op = (Int4MatMul){{4, .codebook = codebooks[parse_bounded(ctx, "quant_type", 1, 0, 1)]},
                     .check = check_coded,
                     .describe = describe_coded};
  if (!parse_flag(ctx, "transB", true)) return fail(UNSUPPORTED, "transB of 0 is not supported");
  parse_ignore(ctx, "training_mode"); // Concerns only gradients
  return parse_sizes(ctx, &op->shape);
}

static Int4Source describe_dequantized(const Int4MatMul *op, Arena *scratch,
                                       const Tensor *const inputs[BIAS]) {
  const Int4Shape shape = op->shape;
  const ElementType type = inputs[LEVELS]->type;
  const int64_t blocks = ceil_div(shape.depth, shape.block);
  const bool has_many = inputs[SCALES]->count > 1;
  return (Int4Source){.values = {inputs[LEVELS]->data, op->transposed ? 1 : shape.columns,
                                 op->transposed ? shape.depth : 1},
                      .is_signed = type == TYPE_I8 || type == TYPE_I4,
                      .blocks = {.bits = shape.bits,
                                 .block = shape.block,
                                 .scales = as_floats(scratch, inputs[SCALES]),
                                 .zeros = inputs[ZEROS] ? as_floats(scratch, inputs[ZEROS]) : NULL,
                                 .column_stride = has_many * (op->transposed ? blocks : 1),
                                 .block_stride = has_many * (op->transposed ? 1 : shape.columns)}};
}

// The weights are constants that DequantizeLinear's rule has accepted.
static Status parse_dequantized(ParseContext *ctx, void *state) {
  const Tensor *levels = value_constant(ctx->node->inputs[LEVELS]);
  const bool transposed = parse_flag(ctx, "transB", false);
  const int64_t depth = levels->dims[transposed], block = parse_integer(ctx, "block_size", 0);
  *(Int4MatMul *)state = (Int4MatMul){{type_bits(levels->type), depth, levels->dims[!transposed],
                                       block ? min_i64(block, depth) : depth},
                                      transposed,
                                      .describe = describe_dequantized};
  return OK;
}

// The variant is an Operator with the `parse` of the product alone.
static Status parse_with_epilogue(ParseContext *ctx, void *state) {
  TRY(((const Operator *)ctx->variant)->parse(ctx, state));
  Int4MatMul *op = state;
  op->activation = parse_activation(ctx);
  op->residual_last = parse_flag(ctx, "residual_last", false);
  return OK;
}

static Status infer_int4_matmul(InferContext *ctx, const void *state) {
  const Int4MatMul *op = state;
  const Fact *a = ctx->inputs[0];
  if (op->check)
    TRY(op->check(op, (const Fact *[]){a, ctx->inputs[LEVELS], ctx->inputs[SCALES],
                                       infer_input(ctx, ZEROS), infer_input(ctx, GROUP_INDICES)}));
  const Dim columns = dim_of(op->shape.columns);
  TRY(require_rank(ctx, 0, 1, MAX_RANK));
  TRY(require_equal(ctx, a->dims[a->rank - 1], dim_of(op->shape.depth),
                    "the columns of A and the rows of B"));
  TRY(require_same_type(ctx, BIAS, 0));
  TRY(require_shape(ctx, BIAS, 1, &columns));
  Fact *output = infer_output(ctx, 0, a->type, a->rank);
  for (int axis = 0; axis < a->rank; axis++)
    output->dims[axis] = axis < a->rank - 1 ? a->dims[axis] : columns;
  TRY(require_same_type(ctx, RESIDUAL, 0));
  return require_shape(ctx, RESIDUAL, output->rank, output->dims);
}

static void lanes_int4_matmul(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank - 1; axis++) {
    lane_through(lanes, axis);
    lane_input(lanes, axis, RESIDUAL, axis);
  }
}

typedef struct {
  const Int4MatMul *op;
  const Tensor *const *inputs;
} Operands;

static Packed pack_operands(const Packer *packer, const void *context) {
  const Operands *operands = context;
  const Int4MatMul *op = operands->op;
  const Int4Source given = op->describe(op, packer->scratch, operands->inputs);
  WeightSource source =
      matrix_source(OPERAND_INT4, given.values, op->shape.depth, op->shape.columns);
  source.is_signed = given.is_signed;
  source.blocks = &given.blocks;
  if (op->order.depth) source = sorted_weights(packer->scratch, &source, &op->order);
  return pack_weights(packer, &source);
}

static Status find_order(Arena *arena, Int4MatMul *op, const Tensor *groups) {
  return groups ? sort_terms(arena, groups, op->shape.depth, op->shape.block, &op->order) : OK;
}

static Status prepare_int4_matmul(PrepareContext *ctx, void *state) {
  Int4MatMul *op = state;
  const Tensor *inputs[BIAS] = {0};
  const Fact *facts[BIAS] = {0};
  Fact shapes[BIAS];
  unsigned present = 0;
  for (int i = LEVELS; i < BIAS; i++) {
    if (!node_input(ctx->node, i)) continue;
    inputs[i] = prepare_constant(ctx, i);
    if (!inputs[i]) return OK;
    shapes[i] = fact_of_shape(ctx->scratch, inputs[i]);
    facts[i] = &shapes[i];
    present |= INPUT_BIT(i);
  }
  Status refusal = op->check ? op->check(op, facts) : OK;
  status_free(refusal); // The rule repeats it
  if (refusal) return OK;
  TRY(find_order(ctx->arena, op, inputs[GROUP_INDICES]));
  const Int4Shape shape = op->shape;
  const int64_t codebook = shape.codebook ? 1 + (shape.codebook[0] != 0) : 0;
  op->weights = store_get(
      ctx->store,
      &(WeightRequest){
          .format = ctx->node->op_type,
          PARAMETERS(shape.bits, shape.depth, shape.columns, shape.block, codebook, op->transposed),
          .tensors = {inputs[LEVELS], inputs[SCALES], inputs[ZEROS], inputs[GROUP_INDICES]},
          .pack = pack_operands,
          .context = &(Operands){op, inputs}});
  ctx->consumed |= present;
  return OK;
}

static void multiply(RunContext *ctx, const Int4MatMul *op) {
  const Tensor *bias = run_input(ctx, BIAS), *residual = run_input(ctx, RESIDUAL),
               *output = ctx->outputs[0];
  const int64_t rows = output->count / op->shape.columns,
                depth = op->order.depth ? op->order.depth : op->shape.depth;
  const float *a = ctx->inputs[0]->data;
  if (op->order.depth) a = sorted_rows(ctx->scratch, a, rows, op->shape.depth, &op->order);
  gemm(ctx->pool, ctx->scratch,
       &(Gemm){.rows = rows,
               .columns = op->shape.columns,
               .depth = depth,
               .a = {a, depth, 1},
               .may_round = op->may_round,
               .weights = op->weights,
               .c = output->data,
               .c_stride = op->shape.columns,
               .epilogue = {.bias = bias ? bias->data : NULL,
                            .residual = residual ? residual->data : NULL,
                            .residual_stride = op->shape.columns,
                            .residual_last = op->residual_last,
                            .activation = op->activation}});
}

static Status run_int4_matmul(RunContext *ctx, const void *state) {
  Int4MatMul op = *(const Int4MatMul *)state;
  Packed weights;
  if (!op.weights) {
    const Tensor *inputs[BIAS] = {NULL, ctx->inputs[LEVELS], ctx->inputs[SCALES],
                                  run_input(ctx, ZEROS)};
    TRY(find_order(ctx->scratch, &op, run_input(ctx, GROUP_INDICES)));
    weights =
        pack_operands(&(Packer){ctx->pool, ctx->scratch, ctx->scratch}, &(Operands){&op, inputs});
    op.weights = &weights;
  }
  multiply(ctx, &op);
  return OK;
}

#define INT4                                                                                       \
  .min_inputs = 3, .types = TYPES_DEQUANTIZED, .compute = COMPUTE_WIDENED,                         \
  .weights = INPUT_BIT(SCALES) | INPUT_BIT(ZEROS), .state_size = sizeof(Int4MatMul),               \
  .infer = infer_int4_matmul, .prepare = prepare_int4_matmul, .run = run_int4_matmul,              \
  .lanes = lanes_int4_matmul
#define FUSED(product)                                                                             \
  INT4, .max_inputs = RESIDUAL + 1, .parse = parse_with_epilogue, .variant = &(const Operator) {   \
    .parse = (product)                                                                             \
  }

const Operator int4_matmul_operators[] = {
    {"MatMulNBits", DOMAIN_MICROSOFT, INT4, .max_inputs = 6, .parse = parse_blocks,
     .broadcast_inputs = ALL_INPUTS},
    {"MatMulBnb4", DOMAIN_MICROSOFT, INT4, .parse = parse_coded, .broadcast_inputs = ALL_INPUTS},
    {"MatMulNBits", DOMAIN_INTERNAL, FUSED(parse_blocks)},
    {"MatMulBnb4", DOMAIN_INTERNAL, FUSED(parse_coded)},
    {"DequantizedMatMul", DOMAIN_INTERNAL, FUSED(parse_dequantized)},
    {0},
};
