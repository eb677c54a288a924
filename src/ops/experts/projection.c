#include "ops/experts/projection.h"

#include "kernels/matmul/int4/int4_product.h"
#include "ops/quantized/byte_operands.h"
#include "tensor/convert.h"

enum { WEIGHTS, SCALES, ZEROS, PARTS };

static int64_t values_per_element(const Projection *projection) {
  return projection->bits ? 8 / projection->bits : 1;
}

// Of the weights. The other of axes 1 and 2 has the terms.
static int column_axis(const Projection *projection) { return projection->terms_first ? 2 : 1; }

static Status check_quantization(InferContext *ctx, const Projection *projection,
                                 ProjectionShape shape) {
  TRY(require_type(ctx, projection->weights, TYPE_BIT(TYPE_U8)));
  TRY(require_type(ctx, projection->scales, TYPES_DEQUANTIZED));
  TRY(require_type(ctx, projection->zeros, TYPE_BIT(TYPE_U8)));
  TRY(require_rank(ctx, projection->scales, 2, 3));
  const int rank = ctx->inputs[projection->scales]->rank;
  const Dim blocks =
      projection->block ? dim_ceil_div(shape.depth, dim_of(projection->block)) : dim_of(1);
  Dim dims[] = {shape.experts, shape.columns, blocks};
  TRY(require_shape(ctx, projection->scales, rank, dims));
  dims[rank - 1] = dim_ceil_div(dims[rank - 1], dim_of(values_per_element(projection)));
  return require_shape(ctx, projection->zeros, rank, dims);
}

Status infer_projection(InferContext *ctx, const Projection *projection, ProjectionShape *shape) {
  TRY(require_rank(ctx, projection->weights, 3, 3));
  const Fact *weights = ctx->inputs[projection->weights];
  if (dim_is(fact_count(weights), 0)) return fail(RUN_FAILED, "the experts have no weights");
  *shape = (ProjectionShape){
      weights->dims[0], weights->dims[column_axis(projection)],
      dim_mul(weights->dims[3 - column_axis(projection)], dim_of(values_per_element(projection)))};
  TRY(projection->bits ? check_quantization(ctx, projection, *shape)
                       : require_type(ctx, projection->weights, TYPES_DEQUANTIZED));
  TRY(require_same_type(ctx, projection->bias, 0));
  return require_shape(ctx, projection->bias, 2, (Dim[]){shape->experts, shape->columns});
}

// One expert's part of each tensor, without the first axis. Absent ones have no data.
typedef struct {
  const Projection *projection;
  Tensor parts[PARTS];
  int64_t columns, depth;
} Expert;

static Expert expert_of(const Projection *projection, const Tensor *const all[PARTS],
                        int64_t index) {
  Expert expert = {.projection = projection,
                   .columns = all[WEIGHTS]->dims[column_axis(projection)],
                   .depth = all[WEIGHTS]->dims[3 - column_axis(projection)] *
                            values_per_element(projection)};
  for (int i = 0; i < PARTS && all[i]; i++) {
    Tensor *part = &expert.parts[i];
    *part = tensor_shaped(all[i]->type, all[i]->rank - 1, all[i]->dims + 1);
    part->data = (char *)all[i]->data + index * tensor_bytes(part);
  }
  return expert;
}

static MatrixView matrix_of(const Expert *expert) {
  const void *data = expert->parts[WEIGHTS].data;
  return expert->projection->terms_first ? (MatrixView){data, expert->columns, 1}
                                         : (MatrixView){data, 1, expert->depth};
}

// Each row of packed zero points ends on a whole byte.
static const float *unpack_zeros(Arena *scratch, const Expert *expert) {
  const Tensor *scales = &expert->parts[SCALES], *packed = &expert->parts[ZEROS];
  const int bits = expert->projection->bits;
  const int64_t length = scales->dims[scales->rank - 1], stride = packed->dims[packed->rank - 1];
  float *zeros = NEW_BUFFER(scratch, float, scales->count);
  for (int64_t row = 0; row < scales->count / length; row++)
    for (int64_t i = 0; i < length; i++)
      zeros[row * length + i] =
          (float)packed_value((const uint8_t *)packed->data + row * stride, bits, i);
  return zeros;
}

static Packed pack_expert(const Packer *packer, const void *context) {
  const Expert *expert = context;
  const Tensor *weights = &expert->parts[WEIGHTS], *given = &expert->parts[SCALES];
  const int bits = expert->projection->bits;
  WeightSource source = matrix_source(bits ? OPERAND_INT4 : float_operand(weights->type),
                                      matrix_of(expert), expert->depth, expert->columns);
  if (!bits) return pack_weights(packer, &source);

  float *scales = NEW_BUFFER(packer->scratch, float, given->count);
  convert_elements(given->type, given->data, 0, TYPE_F32, scales, 0, given->count);
  const int64_t blocks = given->count / expert->columns;
  source.blocks = &(BlockScales){
      .bits = bits,
      .block = blocks > 1 ? expert->projection->block : expert->depth,
      .scales = scales,
      .zeros = expert->parts[ZEROS].data ? unpack_zeros(packer->scratch, expert) : NULL,
      .column_stride = blocks,
      .block_stride = 1,
      .zero = (float)(1 << (bits - 1))};
  return pack_weights(packer, &source);
}

// False unless all are constants that fit each other. The rule says what is wrong with others.
static bool find_constants(PrepareContext *ctx, const Projection *projection,
                           const Tensor *all[PARTS], unsigned *inputs) {
  const int indices[PARTS] = {projection->weights, projection->scales, projection->zeros};
  const Fact **facts = NEW_ARRAY(ctx->scratch, const Fact *, ctx->node->input_count);
  Fact shapes[PARTS];
  for (int i = 0; i < (projection->bits ? PARTS : 1) && node_input(ctx->node, indices[i]); i++) {
    all[i] = prepare_constant(ctx, indices[i]);
    if (!all[i]) return false;
    shapes[i] = fact_of_shape(ctx->scratch, all[i]);
    facts[indices[i]] = &shapes[i];
    *inputs |= INPUT_BIT(indices[i]);
  }
  InferContext check = {.node = ctx->node,
                        .input_count = ctx->node->input_count,
                        .inputs = facts,
                        .arena = ctx->scratch};
  Status refusal = infer_projection(&check, projection, &(ProjectionShape){0});
  status_free(refusal);
  return !refusal;
}

void prepare_projection(PrepareContext *ctx, Projection *projection) {
  const Tensor *all[PARTS] = {0};
  unsigned inputs = 0;
  if (!find_constants(ctx, projection, all, &inputs)) return;
  const int64_t experts = all[WEIGHTS]->dims[0];
  projection->packed = NEW_ARRAY(ctx->arena, const Packed *, experts);
  for (int64_t index = 0; index < experts; index++) {
    const Expert expert = expert_of(projection, all, index);
    WeightRequest request = {.format = "expert",
                             PARAMETERS(projection->bits, projection->block, expert.columns,
                                        expert.depth, projection->terms_first),
                             .pack = pack_expert,
                             .context = &expert};
    for (int i = 0; i < PARTS && all[i]; i++)
      request.tensors[i] = &expert.parts[i];
    projection->packed[index] = store_get(ctx->store, &request);
  }
  ctx->consumed |= inputs;
}

void project(const RunContext *ctx, Arena *scratch, const Projection *projection, int64_t expert,
             Gemm product) {
  const Tensor *all[PARTS] = {ctx->inputs[projection->weights]};
  const Tensor *bias = run_input(ctx, projection->bias);
  product.columns = product.c_stride = all[WEIGHTS]->dims[column_axis(projection)];
  product.depth = product.a.row_stride =
      all[WEIGHTS]->dims[3 - column_axis(projection)] * values_per_element(projection);
  product.a.column_stride = 1;
  product.may_round = projection->may_round;
  if (bias) product.epilogue.bias = (const float *)bias->data + expert * product.columns;
  Packed packed;
  if (projection->packed) {
    product.weights = projection->packed[expert];
  } else if (all[WEIGHTS]->type == TYPE_F32 || all[WEIGHTS]->type == TYPE_F64) {
    const Expert given = expert_of(projection, all, expert);
    product.type = all[WEIGHTS]->type == TYPE_F64 ? OPERAND_F64 : OPERAND_F32;
    product.b = matrix_of(&given);
    product.scale = 1;
  } else {
    if (projection->bits) {
      all[SCALES] = ctx->inputs[projection->scales];
      all[ZEROS] = run_input(ctx, projection->zeros);
    }
    const Expert given = expert_of(projection, all, expert);
    packed = pack_expert(&(Packer){ctx->pool, scratch, scratch}, &given);
    product.weights = &packed;
  }
  gemm(ctx->pool, scratch, &product);
}
