// Gather that dequantizes only what it picks: ONNX Runtime's GatherBlockQuantized, and the internal
// DequantizedGather, whose parameters are those of a DequantizeLinear.
#include "base/vectorize.h"
#include "kernels/matmul/int4/int4_product.h"
#include "ops/movement/operands.h"
#include "ops/quantized/byte_operands.h"
#include "tensor/convert.h"

#include <string.h>

enum { INDICES = 1, SCALES, ZEROS, RUN = 256 };
#define TYPES_FLOAT_TABLE (TYPES_FLOAT8 | TYPE_BIT(TYPE_F4E2M1))

typedef struct {
  int64_t gather_axis, quantize_axis;
  int64_t block_size; // 0 for the whole axis; if internal, one scale or one for each of its indices
  int bits;
  bool is_internal;
} QuantizedGather;

static Status parse_quantized_gather(ParseContext *ctx, void *state) {
  QuantizedGather *op = state;
  op->is_internal = strcmp(ctx->node->domain, DOMAIN_INTERNAL) == 0;
  op->gather_axis = parse_integer(ctx, "gather_axis", 0);
  op->quantize_axis = parse_integer(ctx, "quantize_axis", 1);
  op->block_size = parse_bounded(ctx, "block_size", 128, 0, INT64_MAX);
  op->bits = (int)parse_bounded(ctx, "bits", 4, 2, 8);
  return 8 % op->bits ? fail(UNSUPPORTED, "bits is %d; expected 2, 4 or 8", op->bits) : OK;
}

// GatherBlockQuantized packs several levels into each uint8 of the last axis.
static int levels_per_element(const QuantizedGather *op, ElementType type) {
  return type == TYPE_U8 && !op->is_internal ? 8 / op->bits : 1;
}

static Status check_block_parameters(InferContext *ctx, const QuantizedGather *op,
                                     const Dim *dims) {
  const Fact *table = ctx->inputs[0];
  int axis;
  TRY(resolve_axis(op->quantize_axis, table->rank, &axis));
  TRY(require_type(ctx, 0,
                   TYPE_BIT(TYPE_U8) | TYPE_BIT(TYPE_U4) | TYPE_BIT(TYPE_I4) | TYPES_FLOAT_TABLE));
  TRY(require_type(ctx, SCALES, TYPES_DEQUANTIZED));
  TRY(require_same_type(ctx, ZEROS, 0));
  Dim blocks[MAX_RANK];
  memcpy(blocks, dims, table->rank * sizeof *dims);
  blocks[axis] = op->block_size ? dim_ceil_div(dims[axis], dim_of(op->block_size)) : dim_of(1);
  if (type_in(table->type, TYPES_FLOAT_TABLE)) {
    if (infer_input(ctx, ZEROS)) return fail(INVALID_MODEL, "a table of floats has no zero_points");
    TRY(require_rank(ctx, SCALES, table->rank, table->rank));
    TRY(require_equal(ctx, ctx->inputs[SCALES]->dims[axis], blocks[axis],
                      "the numbers of scales and of blocks"));
    return require_broadcast_to(ctx, SCALES, table->rank, blocks);
  }
  if (!op->block_size) return fail(INVALID_MODEL, "block_size is 0, which needs a table of floats");
  TRY(require_shape(ctx, SCALES, table->rank, blocks));
  blocks[table->rank - 1] =
      dim_ceil_div(blocks[table->rank - 1], dim_of(levels_per_element(op, table->type)));
  return require_shape(ctx, ZEROS, table->rank, blocks);
}

static Status infer_quantized_gather(InferContext *ctx, const void *state) {
  const QuantizedGather *op = state;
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

static void lanes_quantized_gather(Lanes *lanes, const void *state) {
  const int first =
      axis_from_start(((const QuantizedGather *)state)->gather_axis, lanes->inputs[0]->rank);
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
  int64_t block;           // As in QuantizedGather
  int64_t row, padded_row; // Zero points on the last axis, without and with their padding
  int64_t choices, slice;  // The size of the gathered axis, and of what follows it
  const int64_t *indices;  // -1 for a slice of zeros
  int64_t index_count;
  const int64_t *blocks; // If the scales are broadcast: the shape that they stand for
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

static float scale_at(const GatherJob *job, int64_t index) {
  const Tensor *scales = job->scales;
  if (job->blocks) {
    int64_t at = 0;
    for (int64_t axis = scales->rank - 1, stride = 1; axis >= 0; axis--) {
      if (scales->dims[axis] > 1) at += index % job->blocks[axis] * stride;
      index /= job->blocks[axis];
      stride *= scales->dims[axis];
    }
    index = at;
  }
  return scales->type == TYPE_F32 ? ((const float *)scales->data)[index]
                                  : (float)tensor_real_at(scales, index);
}

static void dequantize(const GatherJob *job, int64_t first, int64_t count, int64_t index,
                       float *reals) {
  const float scale = scale_at(job, index);
  if (type_in(job->table->type, TYPES_FLOAT_TABLE)) {
    convert_elements(job->table->type, job->table->data, first, TYPE_F32, reals, 0, count);
    FOR_EACH_INDEX(i, count)
      reals[i] *= scale;
    return;
  }
  const uint8_t *levels = job->table->data;
  const int flip = job->flip, bits = job->bits;
  int zero = job->zero;
  if (job->zeros) {
    const int64_t padded = index / job->row * job->padded_row + index % job->row;
    zero = (int)packed_value(job->zeros->data, bits, padded) ^ flip;
  }
  if (bits == 8) {
    FOR_EACH_INDEX(i, count)
      reals[i] = (float)((levels[first + i] ^ flip) - zero) * scale;
  } else if (bits == 4 && first % 2 == 0 && count % 2 == 0) {
    FOR_EACH_INDEX(i, count / 2) {
      reals[2 * i] = (float)(((levels[first / 2 + i] & 15) ^ flip) - zero) * scale;
      reals[2 * i + 1] = (float)((levels[first / 2 + i] >> 4 ^ flip) - zero) * scale;
    }
  } else {
    for (int64_t i = 0; i < count; i++)
      reals[i] = (float)(((int)packed_value(levels, bits, first + i) ^ flip) - zero) * scale;
  }
}

static void gather_slices(void *context, int64_t begin, int64_t end, int worker) {
  const GatherJob *job = context;
  const Tensor *output = job->output;
  const int64_t bytes = job->slice * type_bits(output->type) / 8;
  for (int64_t slice = begin; slice < end; slice++) {
    const int64_t chosen = job->indices[slice % job->index_count];
    const int64_t start = (slice / job->index_count * job->choices + chosen) * job->slice;
    char *to = (char *)output->data + slice * bytes;
    if (chosen < 0) memset(to, 0, bytes);
    for (int64_t done = 0, count; chosen >= 0 && done < job->slice; done += count) {
      const int64_t index = parameter_index(job, start + done, &count);
      count = min_i64(min_i64(count, RUN), job->slice - done);
      float reals[RUN];
      dequantize(job, start + done, count, index,
                 output->type == TYPE_F32 ? (float *)to + done : reals);
      if (output->type != TYPE_F32)
        convert_elements(TYPE_F32, reals, 0, output->type, to, done, count);
    }
  }
}

// GatherBlockQuantized defines the result of an index out of range as zeros.
static const int64_t *lenient_indices(Arena *scratch, const Tensor *given, int64_t size) {
  int64_t *indices = NEW_BUFFER(scratch, int64_t, given->count);
  convert_elements(given->type, given->data, 0, TYPE_I64, indices, 0, given->count);
  for (int64_t i = 0; i < given->count; i++)
    indices[i] = indices[i] >= size || indices[i] < -size ? -1
                 : indices[i] < 0                         ? indices[i] + size
                                                          : indices[i];
  return indices;
}

static Status run_quantized_gather(RunContext *ctx, const void *state) {
  const QuantizedGather *op = state;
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
  job.block = op->block_size || op->is_internal ? op->block_size : job.length;
  job.row = per_element > 1 ? max_i64(job.scales->dims[rank - 1], 1) : 1;
  job.padded_row = round_up(job.row, per_element);
  job.choices = shape.dims[gathered];
  job.slice = dims_product(shape.dims, gathered + 1, rank);
  job.index_count = ctx->inputs[INDICES]->count;
  if (op->is_internal)
    TRY(resolve_indices(ctx->scratch, ctx->inputs[INDICES], &job.choices, 1, &job.indices));
  else
    job.indices = lenient_indices(ctx->scratch, ctx->inputs[INDICES], job.choices);
  if (type_in(shape.type, TYPES_FLOAT_TABLE) && !op->is_internal) {
    shape.dims[quantized] = job.scales->dims[quantized];
    job.blocks = shape.dims;
  }
  pool_run_ranges(ctx->pool, job.output->count / job.slice, ceil_div(4096, job.slice),
                  gather_slices, &job);
  return OK;
}

#define GATHER                                                                                     \
  .min_inputs = 3, .max_inputs = 4, .state_size = sizeof(QuantizedGather),                         \
  .parse = parse_quantized_gather, .infer = infer_quantized_gather, .run = run_quantized_gather,   \
  .lanes = lanes_quantized_gather

const Operator quantized_gather_operators[] = {
    {"GatherBlockQuantized", DOMAIN_MICROSOFT, GATHER},
    {"DequantizedGather", DOMAIN_INTERNAL, GATHER},
    {0},
};
