// ONNX Runtime's CDist: the distance of each row of A from each row of B. Its square is |a|^2 +
// |b|^2 - 2ab, which is one matrix product. Where those terms nearly cancel, as they do for the
// nearest neighbours, the differences are summed instead.
#include "base/vectorize.h"
#include "kernels/elementwise/arithmetic.h"
#include "kernels/reduce/reduce.h"
#include "ops/matmul/product.h"
#include "tensor/convert.h"

#include <float.h>
#include <math.h>

enum { TASK_DISTANCES = 4096 };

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
  const void *b_squares; // Of the output's type
  bool takes_root;
} Distances;

static double exact_distance(const Distances *job, int64_t row, int64_t column) {
  const double square = squared_length(job->a, row, job->b, column);
  return job->takes_root ? sqrt(square) : square;
}

// A square keeps enough digits if it is over 2^-7 of its terms. NaN marks the others.
static void finish_floats(void *context, int64_t begin, int64_t end, int worker) {
  const Distances *job = context;
  const int64_t columns = job->output->dims[1];
  const float *b_squares = job->b_squares;
  for (int64_t row = begin; row < end; row++) {
    const float a_square = (float)squared_length(job->a, row, NULL, 0);
    float *to = (float *)job->output->data + row * columns;
    FOR_EACH_INDEX(i, columns) {
      const float both = a_square + b_squares[i], square = both - 2 * to[i];
      const int is_accurate = (square > both * 0x1p-7f + FLT_MIN) & (square < INFINITY);
      to[i] = square + (is_accurate ? 0 : NAN);
    }
    if (job->takes_root) arithmetic_kernels()->unary(UNARY_SQUARE_ROOT, 0, 0, to, to, columns);
    for (int64_t i = 0; (i += reduce_kernels()->find(to + i, columns - i, NAN)) < columns; i++)
      to[i] = (float)exact_distance(job, row, i);
  }
}

static void finish_doubles(void *context, int64_t begin, int64_t end, int worker) {
  const Distances *job = context;
  const int64_t columns = job->output->dims[1];
  for (int64_t row = begin; row < end; row++) {
    const double a_square = squared_length(job->a, row, NULL, 0);
    double *to = (double *)job->output->data + row * columns;
    for (int64_t i = 0; i < columns; i++) {
      const double both = a_square + ((const double *)job->b_squares)[i], square = both - 2 * to[i];
      if (square > both * 0x1p-14 && square < INFINITY)
        to[i] = job->takes_root ? sqrt(square) : square;
      else
        to[i] = exact_distance(job, row, i);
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
  const Tensor *squares = tensor_new(ctx->scratch, TYPE_F64, 1, b->dims);
  for (int64_t row = 0; row < b->dims[0]; row++)
    ((double *)squares->data)[row] = squared_length(b, row, NULL, 0);
  Distances job = {.a = ctx->inputs[0],
                   .b = b,
                   .output = output,
                   .b_squares = tensor_as(ctx->scratch, squares, output->type)->data,
                   .takes_root = *(const bool *)state};
  pool_run_ranges(ctx->pool, output->dims[0], ceil_div(TASK_DISTANCES, b->dims[0]),
                  output->type == TYPE_F32 ? finish_floats : finish_doubles, &job);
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
