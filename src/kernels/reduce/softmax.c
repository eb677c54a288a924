#include "kernels/reduce/softmax.h"

#include "base/integers.h"
#include "kernels/image/transpose.h"

// SHORT_ROW was measured on Ice Lake.
enum { STRIP_COLUMNS = 64, SHORT_ROW = 20, TASK_ELEMENTS = 8192 };

typedef struct {
  const void *from;
  void *to;
  int64_t count, inner;
  bool logarithm;
} SoftmaxJob;

static void softmax_rows(void *context, int64_t begin, int64_t end, int worker) {
  const SoftmaxJob *job = context;
  const int64_t count = job->count;
  softmax_kernels()->rows((const float *)job->from + begin * count,
                          (float *)job->to + begin * count, count, count, end - begin,
                          job->logarithm);
}

// Short rows would leave most of a vector empty, so they go side by side instead.
static void softmax_short_rows(void *context, int64_t begin, int64_t end, int worker) {
  const SoftmaxJob *job = context;
  float strip[SHORT_ROW * STRIP_COLUMNS];
  for (int64_t row = begin; row < end; row += STRIP_COLUMNS) {
    int64_t rows = min_i64(STRIP_COLUMNS, end - row), count = job->count;
    transpose_kernels()->transpose((const float *)job->from + row * count, count, strip,
                                   STRIP_COLUMNS, rows, count);
    softmax_kernels()->columns(strip, strip, count, STRIP_COLUMNS, rows, job->logarithm);
    transpose_kernels()->transpose(strip, STRIP_COLUMNS, (float *)job->to + row * count, count,
                                   count, rows);
  }
}

// Where a strip of columns starts. `columns` gets its width.
static int64_t strip_start(const SoftmaxJob *job, int64_t index, int64_t *columns) {
  const int64_t strips = ceil_div(job->inner, STRIP_COLUMNS),
                column = index % strips * STRIP_COLUMNS;
  *columns = min_i64(STRIP_COLUMNS, job->inner - column);
  return index / strips * job->count * job->inner + column;
}

static void softmax_strips(void *context, int64_t begin, int64_t end, int worker) {
  const SoftmaxJob *job = context;
  for (int64_t index = begin, columns; index < end; index++) {
    const int64_t start = strip_start(job, index, &columns);
    softmax_kernels()->columns((const float *)job->from + start, (float *)job->to + start,
                               job->count, job->inner, columns, job->logarithm);
  }
}

static void softmax_double_rows(void *context, int64_t begin, int64_t end, int worker) {
  const SoftmaxJob *job = context;
  const DoubleSoftmaxKernels *kernels = double_softmax_kernels();
  for (int64_t start = begin * job->count; start < end * job->count; start += job->count)
    kernels->row((const double *)job->from + start, (double *)job->to + start, job->count,
                 job->logarithm);
}

static void softmax_double_strips(void *context, int64_t begin, int64_t end, int worker) {
  const SoftmaxJob *job = context;
  for (int64_t index = begin, columns; index < end; index++) {
    const int64_t start = strip_start(job, index, &columns);
    double_softmax_kernels()->columns((const double *)job->from + start, (double *)job->to + start,
                                      job->count, job->inner, columns, job->logarithm);
  }
}

static void run_job(Pool *pool, SoftmaxJob job, int64_t outer, RangeTask task) {
  if (job.count == 0 || job.inner == 0) return;
  pool_run_ranges(pool, outer * ceil_div(job.inner, STRIP_COLUMNS),
                  ceil_div(TASK_ELEMENTS, job.count * min_i64(job.inner, STRIP_COLUMNS)), task,
                  &job);
}

void softmax(Pool *pool, const float *from, float *to, int64_t outer, int64_t count, int64_t inner,
             bool logarithm) {
  run_job(pool, (SoftmaxJob){from, to, count, inner, logarithm}, outer,
          inner > 1                          ? softmax_strips
          : count <= SHORT_ROW && outer >= 8 ? softmax_short_rows
                                             : softmax_rows);
}

void softmax_doubles(Pool *pool, const double *from, double *to, int64_t outer, int64_t count,
                     int64_t inner, bool logarithm) {
  run_job(pool, (SoftmaxJob){from, to, count, inner, logarithm}, outer,
          inner > 1 ? softmax_double_strips : softmax_double_rows);
}
