// The internal operator TiedGather(indices, weights): rows of an embedding table that a product
// also multiplies by, read from that product's packed weights. `to` is the table's type.
#include "ops/matmul/product.h"
#include "ops/movement/operands.h"

typedef struct {
  Product product;
  ElementType type;
} TiedGather;

static Status parse(ParseContext *ctx, void *state) {
  TiedGather *op = state;
  op->product =
      (Product){.transposed[1] = parse_flag(ctx, "transB", false), .alpha = 1, .is_gathered = true};
  op->type = parse_type(ctx, "to", TYPE_F32);
  return OK;
}

static Status infer(InferContext *ctx, const void *state) {
  const TiedGather *op = state;
  const Fact *indices = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 0, MAX_RANK - 1));
  Dim *dims = infer_output(ctx, 0, op->type, indices->rank + 1)->dims;
  for (int axis = 0; axis < indices->rank; axis++)
    dims[axis] = indices->dims[axis];
  dims[indices->rank] = ctx->inputs[1]->dims[op->product.transposed[1]];
  return OK;
}

typedef struct {
  const Product *product;
  const int64_t *indices;
  float *rows;
} Job;

static void gather_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Job *job = context;
  const int64_t depth = job->product->depth;
  for (int64_t i = begin; i < end; i++)
    unpack_column(job->product->packed_b, depth, job->indices[i], job->rows + i * depth);
}

static Status run(RunContext *ctx, const void *state) {
  Product product = ((const TiedGather *)state)->product;
  if (!product.packed_b) {
    const WeightSource source = product_weights(&product, ctx->inputs[1]);
    product.packed_b = pack_for_one_run(ctx->pool, ctx->scratch, &source);
  }
  Job job = {&product, NULL, ctx->outputs[0]->data};
  TRY(resolve_indices(ctx->scratch, ctx->inputs[0], &job.product->columns, 1, &job.indices));
  pool_run_ranges(ctx->pool, ctx->inputs[0]->count, ceil_div(1024, job.product->depth), gather_rows,
                  &job);
  return OK;
}

static void lanes(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank; axis++)
    lane_through(lanes, axis);
}

const Operator tied_gather_operators[] = {
    {"TiedGather", DOMAIN_INTERNAL, .min_inputs = 2, .types = TYPES_INDEX,
     .compute = COMPUTE_WIDENED, .weights = INPUT_BIT(1), .state_size = sizeof(TiedGather),
     .parse = parse, .infer = infer, .prepare = product_prepare, .run = run, .lanes = lanes},
    {0},
};
