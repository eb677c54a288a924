// The product of matrices that cuBLAS and cuBLASLt share.
#include <stdlib.h>

#include "stand_in.h"

Matrix transposed(Matrix matrix) {
  Matrix result = matrix;
  result.rows = matrix.columns;
  result.columns = matrix.rows;
  result.row_stride = matrix.column_stride;
  result.column_stride = matrix.row_stride;
  return result;
}

static int64_t index_in(const Matrix *matrix, int64_t batch, int64_t row, int64_t column) {
  return batch * matrix->batch_stride + row * matrix->row_stride + column * matrix->column_stride;
}

static double *load_rows(Matrix matrix, int64_t batch, Number precision) {
  double *rows = malloc(sizeof *rows * (matrix.rows * matrix.columns + 1));
  const void *values = contents_at(matrix.address);
  for (int64_t i = 0; i < matrix.rows; i++)
    for (int64_t j = 0; j < matrix.columns; j++) {
      const double value = load_number(matrix.type, values, index_in(&matrix, batch, i, j));
      rows[i * matrix.columns + j] = precision == matrix.type ? value : round_to(precision, value);
    }
  return rows;
}

static CUresult run_multiplication(const Work *work) {
  const Multiplication *product = (const Multiplication *)work;
  const Matrix *c = &product->c, *d = &product->d, *bias = &product->bias;
  const void *addends = contents_at(c->address), *biases = contents_at(bias->address);
  void *results = contents_at(d->address);
  const int64_t depth = product->a.columns;
  for (int64_t batch = 0; batch < product->batches; batch++) {
    double *left = load_rows(product->a, batch, product->factors);
    double *right = load_rows(transposed(product->b), batch, product->factors);
    for (int64_t i = 0; i < d->rows; i++)
      for (int64_t j = 0; j < d->columns; j++) {
        double sum = 0;
        for (int64_t k = 0; k < depth && product->alpha; k++)
          sum += left[i * depth + k] * right[j * depth + k];
        sum *= product->alpha;
        if (product->beta)
          sum += product->beta * load_number(c->type, addends, index_in(c, batch, i, j));
        if (biases) sum += load_number(bias->type, biases, index_in(bias, batch, i, j));
        // NVIDIA defines it as max(x, 0), which loses a NaN.
        if (product->has_relu) sum = sum > 0 ? sum : 0;
        store_number(d->type, results, index_in(d, batch, i, j), sum);
      }
    free(left);
    free(right);
  }
  return CUDA_SUCCESS;
}

static Range range_of(const char *name, const Matrix *matrix, int64_t batches) {
  const int64_t count = index_in(matrix, batches - 1, matrix->rows - 1, matrix->columns - 1) + 1;
  return (Range){name, matrix->address, count * number_size(matrix->type)};
}

// Going from the smallest stride to the largest, each must step over all that came before it.
static bool overlaps_itself(const Matrix *matrix, int64_t batches) {
  const int64_t sizes[] = {matrix->rows, matrix->columns, batches};
  const int64_t strides[] = {matrix->row_stride, matrix->column_stride, matrix->batch_stride};
  for (int axis = 0; axis < 3; axis++) {
    int64_t reach = 0;
    for (int other = 0; other < 3; other++)
      if (other != axis && strides[other] <= strides[axis])
        reach += (sizes[other] - 1) * strides[other];
    if (sizes[axis] > 1 && strides[axis] <= reach) return true;
  }
  return false;
}

CUresult submit_multiplication(CUstream stream, Multiplication *product) {
  const Matrix *d = &product->d;
  note_list("shape", (int64_t[]){d->rows, d->columns, product->a.columns}, 3);
  note("batches", "%ld", product->batches);
  note_text("factors", number_name(product->factors));
  note_text("result", number_name(d->type));
  note("adds_c", product->beta ? "true" : "false");
  TRY(find_stream(&stream));
  if (!d->rows || !d->columns || !product->batches) return CUDA_SUCCESS;
  REQUIRE(!overlaps_itself(d, product->batches), CUDA_ERROR_INVALID_VALUE,
          "the matrices of the result overlap each other");
  const struct {
    const char *name;
    const Matrix *matrix;
    bool is_used;
  } operands[] = {{"A", &product->a, product->a.columns},
                  {"B", &product->b, product->a.columns},
                  {"C", &product->c, product->beta && product->c.address != d->address},
                  {"the bias", &product->bias, product->bias.address},
                  {"the result", d, true}};
  for (size_t i = 0; i < COUNT_OF(operands); i++) {
    if (!operands[i].is_used) continue;
    const Matrix *matrix = operands[i].matrix;
    const Range range = range_of(operands[i].name, matrix, product->batches);
    REQUIRE(matrix->batch_stride >= 0 && range.address % number_size(matrix->type) == 0,
            CUDA_ERROR_INVALID_VALUE, "%s is misaligned or has a negative stride", range.name);
    REQUIRE(matrix == d || !overlap(range, range_of("", d, product->batches)),
            CUDA_ERROR_INVALID_VALUE, "%s overlaps the result", range.name);

    add_range(&product->work, range.name, range.address, range.bytes);
  }
  product->work.run = run_multiplication;
  product->work.size = sizeof *product;
  return submit(stream, &product->work);
}
