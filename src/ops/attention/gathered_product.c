// The internal operator GatheredProduct(a, tables, indices, addend), which is
//
//   addend + scale * GatherElements(MatMul(a, tables), indices, axis=-1)
//
// on three axes. The tables and the indices repeat along the first. The attributes say whether the
// tables, and whether the gathered elements, are transposed. `offset` stands in for the addend.
#include "kernels/attention/gathered_product.h"

#include "ops/core/packing.h"
#include "ops/movement/copy.h"
#include "ops/movement/operands.h"
#include "tensor/convert.h"

enum { TABLES = 1, INDICES, ADDEND };

typedef struct {
  bool tables_transposed;
  GatheredProduct settings;
} Gathering;

static Status parse(ParseContext *ctx, void *state) {
  *(Gathering *)state = (Gathering){parse_flag(ctx, "tables_transposed", false),
                                    {.scale = parse_real(ctx, "scale", 1),
                                     .transposed = parse_flag(ctx, "transposed", false),
                                     .offset = parse_real(ctx, "offset", -0.0f)}};
  return OK;
}

// The pass has proved that all other sizes agree.
static Status infer(InferContext *ctx, const void *state) {
  const Gathering *op = state;
  const Dim *a = ctx->inputs[0]->dims;
  TRY(require_equal(ctx, a[2], ctx->inputs[TABLES]->dims[1 + op->tables_transposed],
                    "the columns of A and the rows of B"));
  Dim *dims = infer_output(ctx, 0, TYPE_F32, 3)->dims;
  dims[0] = a[0];
  dims[1 + op->settings.transposed] = a[1];
  dims[2 - op->settings.transposed] = ctx->inputs[INDICES]->dims[2];
  return OK;
}

typedef struct {
  const Tensor *tensor;
  bool is_transposed;
} Tables;

static Packed pack(const Packer *packer, const void *context) {
  const Tables *tables = context;
  const int64_t *dims = tables->tensor->dims;
  const void *data = tables->tensor->data;
  if (tables->tensor->type != TYPE_F32)
    data =
        tensor_as(packer->scratch, tensor_clone(packer->scratch, tables->tensor), TYPE_F32)->data;
  return tables->is_transposed
             ? pack_tables(packer, (MatrixView){data, 1, dims[2]}, dims[0], dims[2], dims[1])
             : pack_tables(packer, (MatrixView){data, dims[2], 1}, dims[0], dims[1], dims[2]);
}

static Status prepare(PrepareContext *ctx, void *state) {
  Gathering *op = state;
  const Tables tables = {prepare_constant(ctx, TABLES), op->tables_transposed};
  if (!tables.tensor) return OK;
  const int64_t *dims = tables.tensor->dims;
  const WeightRequest request = {.format = "tables",
                                 PARAMETERS(dims[1], dims[2], tables.is_transposed),
                                 .tensors = {tables.tensor},
                                 .pack = pack,
                                 .context = &tables};
  op->settings.tables = store_get(ctx->store, &request)->parts[0];
  ctx->consumed |= INPUT_BIT(TABLES);
  return OK;
}

// The kernel reads whole rows in place.
static const float *rows_of(RunContext *ctx, int64_t *strides) {
  const Tensor *a = ctx->inputs[0];
  run_strides(ctx, 0, strides);
  if (strides[2] == 1) return a->data;
  dims_strides(a->dims, 3, strides);
  return dense_input(ctx, 0)->data;
}

static Status run(RunContext *ctx, const void *state) {
  const Gathering *op = state;
  const Tensor *a = ctx->inputs[0], *tables = ctx->inputs[TABLES], *indices = ctx->inputs[INDICES];
  int64_t strides[3];
  GatheredProduct job = op->settings;
  job.count = a->dims[0];
  job.rows = a->dims[1];
  job.depth = a->dims[2];
  job.columns = tables->dims[2 - op->tables_transposed];
  job.picks = indices->dims[2];
  job.a = rows_of(ctx, strides);
  job.a_stride = strides[0];
  job.a_row_stride = strides[1];
  job.table_count = tables->dims[0];
  job.index_count = indices->dims[0];
  job.addend = run_input(ctx, ADDEND) ? ctx->inputs[ADDEND]->data : NULL;
  job.result = ctx->outputs[0]->data;
  TRY(resolve_indices(ctx->scratch, indices, &job.columns, 1, &job.indices));
  if (!job.tables)
    job.tables = pack(&(Packer){ctx->pool, ctx->scratch, ctx->scratch},
                      &(Tables){tables, op->tables_transposed})
                     .parts[0];
  multiply_and_gather(ctx->pool, ctx->scratch, &job);
  return OK;
}

const Operator gathered_product_operators[] = {
    {"GatheredProduct", DOMAIN_INTERNAL, .min_inputs = 3, .max_inputs = 4,
     .in_place = INPUT_BIT(ADDEND), .strided_inputs = INPUT_BIT(0), .weights = INPUT_BIT(TABLES),
     .state_size = sizeof(Gathering), .parse = parse, .infer = infer, .prepare = prepare,
     .run = run},
    {0},
};
