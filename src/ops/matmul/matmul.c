// MatMul and Gemm, ONNX Runtime's fused forms of them, and the internal operator Linear.
#include "ops/elementwise/activations.h"
#include "ops/elementwise/fused_activation.h"
#include "ops/matmul/product.h"
#include "ops/movement/expand.h"
#include "tensor/convert.h"

#include <string.h>

#define TYPES_MULTIPLIED (TYPES_FLOAT | TYPES_INDEX | TYPE_BIT(TYPE_U32) | TYPE_BIT(TYPE_U64))
#define TYPES_FUSED (TYPE_BIT(TYPE_F32) | TYPES_HALF)

// alpha * A * B + beta * C for doubles and integers. Integers stay exact unless they are scaled.
static void run_plainly(RunContext *ctx, const Product *product, const Tensor *addend) {
  Tensor *output = ctx->outputs[0], *result = output;
  if (output->type != TYPE_F64 && (product->alpha != 1 || (addend && product->beta != 1)))
    result = tensor_new(ctx->scratch, TYPE_F64, output->rank, output->dims);
  multiply_plainly(ctx, product, result);
  for (int64_t i = 0; product->alpha != 1 && i < result->count; i++)
    ((double *)result->data)[i] *= product->alpha;
  if (addend) {
    const void *terms = expanded_elements(
        ctx->scratch, tensor_as(ctx->scratch, addend, result->type), output->rank, output->dims);
    bool narrow = type_size(result->type) == 4;
    for (int64_t i = 0; i < result->count; i++) {
      if (result->type == TYPE_F64)
        ((double *)result->data)[i] += product->beta * ((const double *)terms)[i];
      else if (narrow)
        ((uint32_t *)result->data)[i] += ((const uint32_t *)terms)[i];
      else
        ((uint64_t *)result->data)[i] += ((const uint64_t *)terms)[i];
    }
  }
  if (result != output)
    convert_elements(result->type, result->data, 0, output->type, output->data, 0, output->count);
}

static Status parse_matmul(ParseContext *ctx, void *state) {
  ((Product *)state)->alpha = 1;
  return OK;
}

static Status parse_transposes(ParseContext *ctx, void *state) {
  Product *product = state;
  product->alpha = parse_real(ctx, "alpha", 1);
  product->transposed[0] = parse_integer(ctx, "transA", 0) != 0;
  product->transposed[1] = parse_integer(ctx, "transB", 0) != 0;
  return OK;
}

static Status parse_fused_matmul(ParseContext *ctx, void *state) {
  Product *product = state;
  product->rotated[0] = parse_integer(ctx, "transBatchA", 0) != 0;
  product->rotated[1] = parse_integer(ctx, "transBatchB", 0) != 0;
  return parse_transposes(ctx, state);
}

static Status infer_matmul(InferContext *ctx, const void *state) {
  Dim dims[MAX_RANK];
  int rank;
  TRY(product_shape(ctx, state, dims, &rank));
  infer_output_like(ctx, 0, ctx->inputs[0]->type, &(Fact){.rank = rank, .dims = dims});
  return OK;
}

static Status run_matmul(RunContext *ctx, const void *state) {
  if (ctx->outputs[0]->type == TYPE_F32)
    multiply_floats(ctx, state, (Epilogue){0}, ctx->outputs[0]);
  else
    run_plainly(ctx, state, NULL);
  return OK;
}

static Status parse_gemm(ParseContext *ctx, void *state) {
  ((Product *)state)->beta = parse_real(ctx, "beta", 1);
  if (ctx->opset < 7 && !*ctx->node->domain) parse_ignore(ctx, "broadcast"); // C always may
  return parse_transposes(ctx, state);
}

typedef struct {
  Product product;
  Curve curve; // The activation, if the product cannot apply it
} FusedGemm;

static Status parse_fused_gemm(ParseContext *ctx, void *state) {
  FusedGemm *op = state;
  const Curve curve = parse_named_curve(ctx);
  if (curve.kind < ACTIVATION_KIND_COUNT)
    op->product.activation = (Activation){(ActivationKind)curve.kind, curve.alpha, curve.beta};
  else
    op->curve = curve;
  return parse_gemm(ctx, state);
}

static Status infer_matrices(InferContext *ctx, const void *state) {
  if (ctx->node->opset < 29) TRY(require_rank(ctx, 0, 2, 2));
  TRY(require_rank(ctx, 1, 2, 2));
  return infer_matmul(ctx, state);
}

static Status infer_gemm(InferContext *ctx, const void *state) {
  TRY(require_same_type(ctx, 2, 0));
  TRY(infer_matrices(ctx, state));
  return require_broadcast_to(ctx, 2, ctx->outputs[0].rank, ctx->outputs[0].dims);
}

static const Tensor *scaled_floats(Arena *arena, const Tensor *tensor, float factor) {
  if (factor == 1) return tensor;
  Tensor *scaled = tensor_clone(arena, tensor);
  for (int64_t i = 0; i < scaled->count; i++)
    ((float *)scaled->data)[i] *= factor;
  return scaled;
}

static void set_residual(RunContext *ctx, Epilogue *epilogue, const Tensor *residual) {
  const Tensor *output = ctx->outputs[0];
  bool one_row = spans_last_axes(residual, output, 1);
  epilogue->residual_stride = one_row ? 0 : output->dims[output->rank - 1];
  epilogue->residual = one_row
                           ? residual->data
                           : expanded_elements(ctx->scratch, residual, output->rank, output->dims);
}

static Status run_gemm(RunContext *ctx, const void *state) {
  const Product *product = state;
  // As in BLAS, a beta of zero hides even NaN in C.
  const Tensor *addend = product->beta == 0 ? NULL : run_input(ctx, 2);
  if (ctx->outputs[0]->type != TYPE_F32) {
    run_plainly(ctx, product, addend);
    return OK;
  }
  Epilogue epilogue = {.activation = product->activation};
  if (addend) set_residual(ctx, &epilogue, scaled_floats(ctx->scratch, addend, product->beta));
  multiply_floats(ctx, product, epilogue, ctx->outputs[0]);
  return OK;
}

static Status run_fused_gemm(RunContext *ctx, const void *state) {
  const Curve *curve = &((const FusedGemm *)state)->curve;
  TRY(run_gemm(ctx, state));
  return curve->kind ? apply_curve(ctx->pool, curve, ctx->outputs[0], ctx->outputs[0]) : OK;
}

// Inputs from 2 on are added to the product, and line up with it from the right.
static void lanes_with_addends(Lanes *lanes, const void *state) {
  product_lanes(lanes, state);
  int rank = lanes->outputs[0]->rank;
  for (int input = 2; input < lanes->input_count; input++)
    for (int axis = 0; lanes->inputs[input] && axis < rank; axis++)
      lane_input(lanes, axis, input, axis - rank + lanes->inputs[input]->rank);
}

// Linear(X, W, bias, residual) is activation(alpha * X * W + bias + residual), or adds the residual
// last. W is one matrix of several columns, the bias has one value for each of them, and the
// residual broadcasts as it would in an Add.
static Status parse_linear(ParseContext *ctx, void *state) {
  Product *product = state;
  product->alpha = parse_real(ctx, "alpha", 1);
  product->transposed[1] = parse_flag(ctx, "transB", false);
  product->activation = parse_activation(ctx);
  product->residual_last = parse_flag(ctx, "residual_last", false);
  return OK;
}

// A residual may give the output more axes than the product has.
static void linear_lanes(Lanes *lanes, const void *state) {
  if (lanes->inputs[0]->rank == lanes->outputs[0]->rank) lanes_with_addends(lanes, state);
}

static Status infer_linear(InferContext *ctx, const void *state) {
  Dim dims[MAX_RANK];
  int rank;
  TRY(product_shape(ctx, state, dims, &rank));
  TRY(require_same_type(ctx, 3, 0));
  const Fact *residual = infer_input(ctx, 3);
  if (residual) TRY(infer_broadcast(ctx, dims, &rank, residual->dims, residual->rank));
  infer_output_like(ctx, 0, ctx->inputs[0]->type, &(Fact){.rank = rank, .dims = dims});
  return OK;
}

// Where the residual has more rows than the product, the product is computed once and repeated.
static void add_to_repeated_product(RunContext *ctx, const Product *product, Epilogue epilogue,
                                    Tensor shape) {
  Tensor *output = ctx->outputs[0];
  shape.data = NEW_BUFFER(ctx->scratch, float, shape.count);
  if (!product->residual_last) epilogue.activation.kind = ACTIVATION_NONE;
  multiply_floats(ctx, product, epilogue, &shape);
  const float *products = expanded_elements(ctx->scratch, &shape, output->rank, output->dims);
  const float *residual =
      expanded_elements(ctx->scratch, ctx->inputs[3], output->rank, output->dims);
  for (int64_t i = 0; i < output->count; i++)
    ((float *)output->data)[i] = products[i] + residual[i];
  if (!product->residual_last)
    activate(&product->activation, output->data, output->data, output->count);
}

static Status run_linear(RunContext *ctx, const void *state) {
  const Product *product = state;
  const Tensor *bias = run_input(ctx, 2), *residual = run_input(ctx, 3);
  Tensor *output = ctx->outputs[0];
  Epilogue epilogue = {.bias = bias ? bias->data : NULL,
                       .residual_last = product->residual_last,
                       .activation = product->activation};
  if (residual) {
    Tensor shape = *ctx->inputs[0];
    shape.dims[shape.rank - 1] = output->dims[output->rank - 1];
    shape.count = dims_product(shape.dims, 0, shape.rank);
    if (shape.count != output->count) {
      add_to_repeated_product(ctx, product, epilogue, shape);
      return OK;
    }
    set_residual(ctx, &epilogue, residual);
  }
  multiply_floats(ctx, product, epilogue, output);
  return OK;
}

#define WEIGHTED                                                                                   \
  .compute = COMPUTE_WIDENED, .weights = INPUT_BIT(1) | INPUT_BIT(2), .prepare = product_prepare
#define PRODUCT WEIGHTED, .state_size = sizeof(Product)

const Operator matmul_operators[] = {
    {"MatMul", .min_inputs = 2, .types = TYPES_MULTIPLIED, PRODUCT, .parse = parse_matmul,
     .infer = infer_matmul, .run = run_matmul, .lanes = product_lanes, .arithmetic = DOES_PRODUCT,
     .flags = OP_SHAPED_BY_SHAPES, .broadcast_inputs = ALL_INPUTS, .strided_inputs = INPUT_BIT(1)},
    {"FusedMatMul", DOMAIN_MICROSOFT, .min_inputs = 2, .types = TYPES_FLOAT, PRODUCT,
     .parse = parse_fused_matmul, .infer = infer_matmul, .run = run_matmul, .lanes = product_lanes,
     .broadcast_inputs = ALL_INPUTS},
    {"TransposeMatMul", DOMAIN_MICROSOFT, .min_inputs = 2, .types = TYPES_FLOAT, PRODUCT,
     .parse = parse_transposes, .infer = infer_matmul, .run = run_matmul, .lanes = product_lanes,
     .broadcast_inputs = ALL_INPUTS},
    // Sparse inputs and initializers have been made dense by now.
    {"SparseToDenseMatMul", DOMAIN_MICROSOFT, .min_inputs = 2, .types = TYPES_MULTIPLIED, PRODUCT,
     .parse = parse_transposes, .infer = infer_matrices, .run = run_matmul, .lanes = product_lanes},
    {"Gemm", .min_inputs = 2, .max_inputs = 3, .types = TYPES_MULTIPLIED, PRODUCT,
     .parse = parse_gemm, .infer = infer_gemm, .run = run_gemm, .lanes = lanes_with_addends,
     .arithmetic = DOES_PRODUCT, .flags = OP_SHAPED_BY_SHAPES, .broadcast_inputs = INPUT_BIT(2)},
    {"FusedGemm", DOMAIN_MICROSOFT, .min_inputs = 2, .max_inputs = 3, .types = TYPES_FUSED,
     WEIGHTED, .state_size = sizeof(FusedGemm), .parse = parse_fused_gemm, .infer = infer_gemm,
     .run = run_fused_gemm, .lanes = lanes_with_addends, .broadcast_inputs = INPUT_BIT(2)},
    {"Linear", DOMAIN_INTERNAL, .min_inputs = 2, .max_inputs = 4, .types = TYPES_FUSED, PRODUCT,
     .parse = parse_linear, .infer = infer_linear, .run = run_linear, .lanes = linear_lanes},
    {0},
};
