// Det, by elimination with partial pivoting.
#include "base/vectorize.h"
#include "ops/core/operator.h"

#include <math.h>
#include <string.h>

static Status infer_determinant(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  TRY(require_equal(ctx, input->dims[input->rank - 2], input->dims[input->rank - 1],
                    "the rows and the columns"));
  Fact *output = infer_output(ctx, 0, input->type, input->rank - 2);
  for (int axis = 0; axis < output->rank; axis++)
    output->dims[axis] = input->dims[axis];
  return OK;
}

// Overwrites the matrix.
static double determinant(double *matrix, int64_t size) {
  double product = 1;
  for (int64_t k = 0; k < size; k++) {
    double *row = matrix + k * size, *pivot = row;
    for (double *other = row + size; other < matrix + size * size; other += size)
      if (fabs(other[k]) > fabs(pivot[k]) || isnan(other[k])) pivot = other;
    for (int64_t j = k; pivot != row && j < size; j++) {
      double held = row[j];
      row[j] = pivot[j];
      pivot[j] = held;
    }
    product *= pivot == row ? row[k] : -row[k];
    for (double *other = row + size; row[k] != 0 && other < matrix + size * size; other += size) {
      double factor = other[k] / row[k];
      FOR_EACH_INDEX(j, size - k)
        other[k + j] -= factor * row[k + j];
    }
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
    results[i] = determinant(matrix, size);
  }
  return OK;
}

static void lanes_determinant(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->outputs[0]->rank; axis++)
    lane_through(lanes, axis);
}

const Operator determinant_operators[] = {
    {"Det", .min_inputs = 1, .types = TYPES_FLOAT, .compute = COMPUTE_DOUBLE,
     .infer = infer_determinant, .run = run_determinant, .lanes = lanes_determinant},
    {0},
};
