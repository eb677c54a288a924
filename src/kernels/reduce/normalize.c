#include "kernels/reduce/normalize.h"

#include "base/integers.h"

enum { TASK_ELEMENTS = 8192 };

static void normalize_range(void *context, int64_t begin, int64_t end, int worker) {
  normalize_kernels()->rows(context, begin, end);
}

void normalize_rows(Pool *pool, const RowNormalization *job) {
  pool_run_ranges(pool, job->rows, ceil_div(TASK_ELEMENTS, job->columns + 1), normalize_range,
                  (void *)job);
}
