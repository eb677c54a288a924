#include "kernels/reduce/softmax.h"

#include "base/integers.h"
#include "kernels/image/transpose.h"

enum { STRIP_COLUMNS = 64, SHORT_ROW = 32, TASK_ELEMENTS = 8192 };

typedef struct {
  const float *from;
  float *to;
  int64_t count, inner;
  bool logarithm;
} SoftmaxJob;

static void softmax_rows(void *context, int64_t begin, int64_t end, int worker) {
  const SoftmaxJob *job = context;
  const SoftmaxKernels *kernels = softmax_kernels();
  for (int64_t row = begin; row < end; row++)
    kernels->row(job->from + row * job->count, job->to + row * job->count, job->count,
                 job->logarithm);
}

// Short rows would spend their time on sums across a vector, so they go side by side instead.
static void softmax_short_rows(void *context, int64_t begin, int64_t end, int worker) {
  const SoftmaxJob *job = context;
  float strip[SHORT_ROW * STRIP_COLUMNS];
  for (int64_t row = begin; row < end; row += STRIP_COLUMNS) {
    int64_t rows = min_i64(STRIP_COLUMNS, end - row), count = job->count;
    transpose_kernels()->transpose(job->from + row * count, count, strip, STRIP_COLUMNS, rows,
                                   count);
    softmax_kernels()->columns(strip, strip, count, STRIP_COLUMNS, rows, job->logarithm);
    transpose_kernels()->transpose(strip, STRIP_COLUMNS, job->to + row * count, count, count, rows);
  }
}

static void softmax_strips(void *context, int64_t begin, int64_t end, int worker) {
  const SoftmaxJob *job = context;
  int64_t strips = ceil_div(job->inner, STRIP_COLUMNS);
  for (int64_t index = begin; index < end; index++) {
    int64_t column = index % strips * STRIP_COLUMNS;
    int64_t start = index / strips * job->count * job->inner + column;
    softmax_kernels()->columns(job->from + start, job->to + start, job->count, job->inner,
                               min_i64(STRIP_COLUMNS, job->inner - column), job->logarithm);
  }
}

void softmax(Pool *pool, const float *from, float *to, int64_t outer, int64_t count, int64_t inner,
             bool logarithm) {
  if (count == 0 || inner == 0) return;
  SoftmaxJob job = {from, to, count, inner, logarithm};
  pool_run_ranges(pool, outer * ceil_div(inner, STRIP_COLUMNS),
                  ceil_div(TASK_ELEMENTS, count * min_i64(inner, STRIP_COLUMNS)),
                  inner > 1                          ? softmax_strips
                  : count <= SHORT_ROW && outer >= 8 ? softmax_short_rows
                                                     : softmax_rows,
                  &job);
}
