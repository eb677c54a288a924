// ONNX Runtime's CDist: the distance of each row of A from each row of B. Its square is |a|^2 +
// |b|^2 - 2ab, which is one matrix product. Where those terms nearly cancel, as they do for the
// nearest neighbours, the differences are summed instead.
#include "base/vectorize.h"
#include "ops/matmul/product.h"
#include "tensor/convert.h"

#include <math.h>

enum { TASK_DISTANCES = 4096, BLOCK = 256 };

static Status parse_distances(ParseContext *ctx, void *state) {
  *(bool *)state = parse_choice(ctx, "metric", "sqeuclidean euclidean", 0);
  return OK;
}

static const Product by_transposed = {.transposed = {false, true}, .alpha = 1};

static Status infer_distances(InferContext *ctx, const void *state) {
  TRY(require_rank(ctx, 0, 2, 2));
  TRY(require_rank(ctx, 1, 2, 2));
  Fact *output = infer_output(ctx, 0, ctx->inputs[0]->type, MAX_RANK);
  return product_shape(ctx, &by_transposed, output->dims, &output->rank);
}

// Of the difference from a row of `other`, or if that is NULL from zero.
static double squared_length(const Tensor *points, int64_t row, const Tensor *other,
                             int64_t other_row) {
  const int64_t depth = points->dims[1];
  double sums[4] = {0};
  for (int64_t i = 0, at = row * depth, from = other_row * depth; i < depth; i++) {
    const double difference =
        points->type == TYPE_F32
            ? (double)((float *)points->data)[at + i] -
                  (other ? ((float *)other->data)[from + i] : 0)
            : ((double *)points->data)[at + i] - (other ? ((double *)other->data)[from + i] : 0);
    sums[i % 4] += difference * difference;
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}

typedef struct {
  const Tensor *a, *b, *output;
  const double *b_squares;
  double least_share; // Of the two squares, from which a difference keeps enough digits
  bool takes_root;
} Distances;

static void finish_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Distances *job = context;
  const Tensor *output = job->output;
  const int64_t columns = output->dims[1];
  for (int64_t row = begin; row < end; row++) {
    const double a_square = squared_length(job->a, row, NULL, 0);
    for (int64_t first = 0; first < columns; first += BLOCK) {
      const int64_t count = min_i64(BLOCK, columns - first), start = row * columns + first;
      double block[BLOCK];
      convert_elements(output->type, output->data, start, TYPE_F64, block, 0, count);
      for (int64_t i = 0; i < count; i++) {
        const double both = a_square + job->b_squares[first + i];
        block[i] = both - 2 * block[i];
        if (!(block[i] > both * job->least_share && block[i] < INFINITY))
          block[i] = squared_length(job->a, row, job->b, first + i);
      }
      if (job->takes_root)
        FOR_EACH_INDEX(i, count)
          block[i] = sqrt(block[i]);
      convert_elements(TYPE_F64, block, 0, output->type, output->data, start, count);
    }
  }
}

static Status run_distances(RunContext *ctx, const void *state) {
  const Tensor *b = ctx->inputs[1];
  Tensor *output = ctx->outputs[0];
  if (output->type == TYPE_F32)
    multiply_floats(ctx, &by_transposed, (Epilogue){0}, output);
  else
    multiply_plainly(ctx, &by_transposed, output);
  double *squares = NEW_BUFFER(ctx->scratch, double, b->dims[0]);
  for (int64_t row = 0; row < b->dims[0]; row++)
    squares[row] = squared_length(b, row, NULL, 0);
  Distances job = {.a = ctx->inputs[0],
                   .b = b,
                   .output = output,
                   .b_squares = squares,
                   .least_share = output->type == TYPE_F32 ? 0x1p-7 : 0x1p-14,
                   .takes_root = *(const bool *)state};
  pool_run_ranges(ctx->pool, output->dims[0], ceil_div(TASK_DISTANCES, b->dims[0]), finish_rows,
                  &job);
  return OK;
}

static void lanes_distances(Lanes *lanes, const void *state) {
  product_lanes(lanes, &by_transposed);
}

const Operator distance_operators[] = {
    {"CDist", DOMAIN_MICROSOFT, .min_inputs = 2, .types = TYPE_BIT(TYPE_F32) | TYPE_BIT(TYPE_F64),
     .state_size = sizeof(bool), .parse = parse_distances, .infer = infer_distances,
     .run = run_distances, .lanes = lanes_distances},
    {0},
};
