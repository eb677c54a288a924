// Det and ONNX Runtime's Inverse, by elimination with partial pivoting.
#include "base/vectorize.h"
#include "ops/core/operator.h"

#include <math.h>
#include <string.h>

static Status require_square(InferContext *ctx) {
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  return require_equal(ctx, input->dims[input->rank - 2], input->dims[input->rank - 1],
                       "the rows and the columns");
}

static Status infer_determinant(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_square(ctx));
  Fact *output = infer_output(ctx, 0, input->type, input->rank - 2);
  for (int axis = 0; axis < output->rank; axis++)
    output->dims[axis] = input->dims[axis];
  return OK;
}

static void subtract_multiple(double *row, const double *other, double factor, int64_t count) {
  FOR_EACH_INDEX(j, count)
    row[j] -= factor * other[j];
}

// Makes the square at the start of these rows upper triangular, and returns its determinant.
static double eliminate(double *matrix, int64_t size, int64_t width) {
  double product = 1;
  for (int64_t k = 0; k < size; k++) {
    double *row = matrix + k * width, *pivot = row, *end = matrix + size * width;
    for (double *other = row + width; other < end; other += width)
      if (fabs(other[k]) > fabs(pivot[k]) || isnan(other[k])) pivot = other;
    for (int64_t j = k; pivot != row && j < width; j++) {
      double held = row[j];
      row[j] = pivot[j];
      pivot[j] = held;
    }
    product *= pivot == row ? row[k] : -row[k];
    for (double *other = row + width; row[k] != 0 && other < end; other += width)
      subtract_multiple(other + k, row + k, other[k] / row[k], width - k);
  }
  return product;
}

static Status run_determinant(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  int64_t size = input->dims[input->rank - 1];
  double *matrix = NEW_BUFFER(ctx->scratch, double, size *size), *results = ctx->outputs[0]->data;
  for (int64_t i = 0; i < ctx->outputs[0]->count; i++) {
    if (size)
      memcpy(matrix, (const double *)input->data + i * size * size, size * size * sizeof *matrix);
    results[i] = eliminate(matrix, size, size);
  }
  return OK;
}

static Status infer_inverse(InferContext *ctx, const void *state) {
  TRY(require_square(ctx));
  return infer_same(ctx, state);
}

// The identity goes through the elimination beside the matrix. A singular one gives infinities and
// NaN.
static void invert(const double *matrix, int64_t size, double *both, double *inverse) {
  const int64_t width = 2 * size;
  memset(both, 0, size * width * sizeof *both);
  for (int64_t k = 0; k < size; k++) {
    memcpy(both + k * width, matrix + k * size, size * sizeof *both);
    both[k * width + size + k] = 1;
  }
  eliminate(both, size, width);
  for (int64_t k = size - 1; k >= 0; k--) {
    double *row = both + k * width;
    for (int64_t later = k + 1; later < size; later++)
      subtract_multiple(row + size, inverse + later * size, row[later], size);
    FOR_EACH_INDEX(j, size)
      inverse[k * size + j] = row[size + j] / row[k];
  }
}

static Status run_inverse(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  const int64_t size = input->dims[input->rank - 1];
  double *both = NEW_BUFFER(ctx->scratch, double, (2 * size * size));
  for (int64_t start = 0; start < input->count; start += size * size)
    invert((const double *)input->data + start, size, both,
           (double *)ctx->outputs[0]->data + start);
  return OK;
}

static void lanes_of_stack(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank - 2; axis++)
    lane_through(lanes, axis);
}

const Operator determinant_operators[] = {
    {"Det", .min_inputs = 1, .types = TYPES_FLOAT, .compute = COMPUTE_DOUBLE,
     .infer = infer_determinant, .run = run_determinant, .lanes = lanes_of_stack},
    {"Inverse", DOMAIN_MICROSOFT, .min_inputs = 1, .types = TYPES_FLOAT, .compute = COMPUTE_DOUBLE,
     .infer = infer_inverse, .run = run_inverse, .lanes = lanes_of_stack},
    {0},
};
