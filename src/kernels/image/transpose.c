#include "kernels/image/transpose.h"

#include "base/integers.h"

// Tasks take strips of the longer side, a cache line wide.
enum { STRIP = 16, TASK_ELEMENTS = 16384 };

typedef struct {
  const char *from;
  char *to;
  int64_t from_stride, to_stride, rows, columns;
} Transposition;

static void transpose_strips(void *context, int64_t begin, int64_t end, int worker) {
  Transposition job = *(Transposition *)context;
  int64_t first = begin * STRIP;
  if (job.rows > job.columns) {
    job.from += 4 * first * job.from_stride;
    job.to += 4 * first;
    job.rows = min_i64(end * STRIP, job.rows) - first;
  } else {
    job.from += 4 * first;
    job.to += 4 * first * job.to_stride;
    job.columns = min_i64(end * STRIP, job.columns) - first;
  }
  transpose_kernels()->transpose(job.from, job.from_stride, job.to, job.to_stride, job.rows,
                                 job.columns);
}

void transpose_32_bits(Pool *pool, const void *from, int64_t from_stride, void *to,
                       int64_t to_stride, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  Transposition job = {from, to, from_stride, to_stride, rows, columns};
  pool_run_ranges(pool, ceil_div(max_i64(rows, columns), STRIP),
                  ceil_div(TASK_ELEMENTS, STRIP * min_i64(rows, columns)), transpose_strips, &job);
}
