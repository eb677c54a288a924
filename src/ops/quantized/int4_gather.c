// Gather that dequantizes only what it picks: ONNX Runtime's GatherBlockQuantized, and the internal
// DequantizedGather, whose parameters are those of a DequantizeLinear.
#include "kernels/matmul/int4/int4_product.h"
#include "ops/movement/operands.h"
#include "ops/quantized/byte_operands.h"
#include "tensor/convert.h"

#include <string.h>

enum { INDICES = 1, SCALES, ZEROS, RUN = 256 };

typedef struct {
  int64_t gather_axis, quantize_axis;
  int64_t block_size; // 0 for one scale, or one for each index of the axis
  int bits;
  bool is_internal;
} NarrowGather;

static Status parse_narrow_gather(ParseContext *ctx, void *state) {
  NarrowGather *op = state;
  op->is_internal = strcmp(ctx->node->domain, DOMAIN_INTERNAL) == 0;
  op->gather_axis = parse_integer(ctx, "gather_axis", 0);
  op->quantize_axis = parse_integer(ctx, "quantize_axis", 1);
  op->block_size = parse_bounded(ctx, "block_size", 128, !op->is_internal, INT64_MAX);
  op->bits = (int)parse_bounded(ctx, "bits", 4, 2, 8);
  return 8 % op->bits ? fail(UNSUPPORTED, "bits is %d; expected 2, 4 or 8", op->bits) : OK;
}

// GatherBlockQuantized packs several levels into each uint8 of the last axis.
static int levels_per_element(const NarrowGather *op, ElementType type) {
  return type == TYPE_U8 && !op->is_internal ? 8 / op->bits : 1;
}

static Status check_block_parameters(InferContext *ctx, const NarrowGather *op, const Dim *dims) {
  const Fact *table = ctx->inputs[0];
  int axis;
  TRY(resolve_axis(op->quantize_axis, table->rank, &axis));
  TRY(require_type(ctx, 0, TYPE_BIT(TYPE_U8) | TYPE_BIT(TYPE_U4) | TYPE_BIT(TYPE_I4)));
  TRY(require_type(ctx, SCALES, TYPES_DEQUANTIZED));
  TRY(require_same_type(ctx, ZEROS, 0));
  Dim blocks[MAX_RANK];
  memcpy(blocks, dims, table->rank * sizeof *dims);
  blocks[axis] = dim_ceil_div(dims[axis], dim_of(op->block_size));
  TRY(require_shape(ctx, SCALES, table->rank, blocks));
  blocks[table->rank - 1] =
      dim_ceil_div(blocks[table->rank - 1], dim_of(levels_per_element(op, table->type)));
  return require_shape(ctx, ZEROS, table->rank, blocks);
}

static Status infer_narrow_gather(InferContext *ctx, const void *state) {
  const NarrowGather *op = state;
  const Fact *table = ctx->inputs[0], *indices = ctx->inputs[INDICES];
  int axis;
  TRY(resolve_axis(op->gather_axis, table->rank, &axis));
  TRY(require_type(ctx, INDICES, TYPES_INDEX));
  TRY(require_rank(ctx, INDICES, 0, MAX_RANK + 1 - table->rank));
  Dim dims[MAX_RANK];
  memcpy(dims, table->dims, table->rank * sizeof *dims);
  dims[table->rank - 1] =
      dim_mul(dims[table->rank - 1], dim_of(levels_per_element(op, table->type)));
  if (!op->is_internal) TRY(check_block_parameters(ctx, op, dims));
  Fact *output = infer_output(ctx, 0, ctx->inputs[SCALES]->type, table->rank + indices->rank - 1);
  for (int i = 0; i < output->rank; i++)
    output->dims[i] = i < axis                   ? dims[i]
                      : i < axis + indices->rank ? indices->dims[i - axis]
                                                 : dims[i - indices->rank + 1];
  return OK;
}

static void lanes_narrow_gather(Lanes *lanes, const void *state) {
  const int first =
      axis_from_start(((const NarrowGather *)state)->gather_axis, lanes->inputs[0]->rank);
  for (int axis = 0; axis < lanes->inputs[INDICES]->rank; axis++) {
    lane_input(lanes, first + axis, INDICES, axis);
    lane_output(lanes, first + axis, 0, first + axis);
  }
}

typedef struct {
  const Tensor *table, *scales, *zeros;
  Tensor *output;
  int bits, flip, zero;    // Levels are made unsigned; `zero` stands in for absent zero points
  int64_t length, inner;   // Of the quantized axis, and of what follows it
  int64_t block;           // As in NarrowGather
  int64_t row, padded_row; // Zero points on the last axis, without and with their padding
  int64_t choices, slice;  // The size of the gathered axis, and of what follows it
  const int64_t *indices;
  int64_t index_count;
} GatherJob;

// The parameters of element `at`, and how many elements from there on share them.
static int64_t parameter_index(const GatherJob *job, int64_t at, int64_t *shared) {
  *shared = INT64_MAX;
  if (job->scales->count == 1) return 0;
  const int64_t position = at / job->inner % job->length, outer = at / job->inner / job->length;
  *shared = job->inner - at % job->inner;
  if (!job->block) return position;
  *shared =
      job->inner > 1 ? 1 : min_i64(job->length - position, job->block - position % job->block);
  return (outer * ceil_div(job->length, job->block) + position / job->block) * job->inner +
         at % job->inner;
}

static void gather_slices(void *context, int64_t begin, int64_t end, int worker) {
  const GatherJob job = *(const GatherJob *)context;
  for (int64_t slice = begin; slice < end; slice++) {
    const int64_t start =
        (slice / job.index_count * job.choices + job.indices[slice % job.index_count]) * job.slice;
    for (int64_t done = 0, count; done < job.slice; done += count) {
      const int64_t index = parameter_index(&job, start + done, &count),
                    padded = index / job.row * job.padded_row + index % job.row;
      const float scale = (float)tensor_real_at(job.scales, index);
      const int zero =
          job.zeros ? (int)packed_value(job.zeros->data, job.bits, padded) ^ job.flip : job.zero;
      count = min_i64(min_i64(count, RUN), job.slice - done);
      float reals[RUN];
      for (int64_t i = 0; i < count; i++) {
        const int level = (int)packed_value(job.table->data, job.bits, start + done + i) ^ job.flip;
        reals[i] = (float)(level - zero) * scale;
      }
      convert_elements(TYPE_F32, reals, 0, job.output->type, job.output->data,
                       slice * job.slice + done, count);
    }
  }
}

static Status run_narrow_gather(RunContext *ctx, const void *state) {
  const NarrowGather *op = state;
  Tensor shape = *ctx->inputs[0];
  const int per_element = levels_per_element(op, shape.type), rank = shape.rank,
            gathered = axis_from_start(op->gather_axis, rank),
            quantized = axis_from_start(op->quantize_axis, rank);
  shape.dims[rank - 1] *= per_element;
  GatherJob job = {ctx->inputs[0], ctx->inputs[SCALES], run_input(ctx, ZEROS), ctx->outputs[0],
                   type_bits(shape.type) / per_element};
  const int middle = 1 << (job.bits - 1);
  job.flip = shape.type == TYPE_I4 || shape.type == TYPE_I8 ? middle : 0;
  job.zero = shape.type == TYPE_U8 && !op->is_internal ? middle : job.flip;
  job.length = shape.dims[quantized];
  job.inner = dims_product(shape.dims, quantized + 1, rank);
  job.block = op->block_size;
  job.row = per_element > 1 ? max_i64(job.scales->dims[rank - 1], 1) : 1;
  job.padded_row = round_up(job.row, per_element);
  job.choices = shape.dims[gathered];
  job.slice = dims_product(shape.dims, gathered + 1, rank);
  job.index_count = ctx->inputs[INDICES]->count;
  TRY(resolve_indices(ctx->scratch, ctx->inputs[INDICES], &job.choices, 1, &job.indices));
  pool_run_ranges(ctx->pool, job.output->count / job.slice, ceil_div(4096, job.slice),
                  gather_slices, &job);
  return OK;
}

#define GATHER                                                                                     \
  .min_inputs = 3, .max_inputs = 4, .state_size = sizeof(NarrowGather),                            \
  .parse = parse_narrow_gather, .infer = infer_narrow_gather, .run = run_narrow_gather,            \
  .lanes = lanes_narrow_gather

const Operator narrow_gather_operators[] = {
    {"GatherBlockQuantized", DOMAIN_MICROSOFT, GATHER},
    {"DequantizedGather", DOMAIN_INTERNAL, GATHER},
    {0},
};
