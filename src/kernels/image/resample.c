#include "kernels/image/resample.h"

#include "base/integers.h"

#include <string.h>

enum { TASK_BYTES = 1 << 15, MOST_AXES = 16, KEPT_ROWS = 4 };

// A row is the last axis and all that follows. The input rows under an output row are blended into
// one, which is then resampled. Where there are many more output rows, it is the other way round,
// and a worker keeps the last few rows that it has resampled.
typedef struct {
  Resampling job;
  const ResampledAxis *last;
  size_t block_bytes, input_row_bytes, output_row_bytes;
  bool blends, fills;
  const float *float_weights; // Of the last axis
  char *blended;              // A row per worker, or else
  char *kept;                 // KEPT_ROWS for each
} Plan;

typedef struct {
  char *rows;
  int64_t sources[KEPT_ROWS];
} KeptRows;

static void resample_row(const Plan *plan, const void *from, void *to);

static const void *resampled_row(const Plan *plan, KeptRows *kept, int64_t row, const void *from) {
  char *to = kept->rows + row % KEPT_ROWS * plan->output_row_bytes;
  if (kept->sources[row % KEPT_ROWS] != row) resample_row(plan, from, to);
  kept->sources[row % KEPT_ROWS] = row;
  return to;
}

static void blend_doubles(const double *from, double weight, bool add, double *to, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    to[i] = add ? to[i] + weight * from[i] : weight * from[i];
}

// Takes in the taps along `axis` and the later outer axes. Returns whether `to` holds a term.
static bool blend_rows(const Plan *plan, const int64_t *position, int axis, int64_t row,
                       double weight, bool add, KeptRows *kept, void *to) {
  if (axis == plan->job.rank - 1) {
    const void *from = (const char *)plan->job.input + row * plan->input_row_bytes;
    if (kept) from = resampled_row(plan, kept, row, from);
    const int64_t count = (kept ? plan->last->output : plan->last->input) * plan->job.inner;
    if (plan->job.element_size == sizeof(float))
      resample_kernels()->blend(from, (float)weight, add, to, count);
    else
      blend_doubles(from, weight, add, to, count);
    return true;
  }
  const ResampledAxis *along = &plan->job.axes[axis];
  for (int64_t i = position[axis] * along->taps; i < (position[axis] + 1) * along->taps; i++)
    add = blend_rows(plan, position, axis + 1, row * along->input + along->sources[i],
                     along->weights ? weight * along->weights[i] : weight, add, kept, to);
  return add;
}

static inline __attribute__((always_inline)) void
gather_blocks(const ResampledAxis *axis, size_t bytes, const char *from, char *to) {
  const int64_t *sources = axis->sources, count = axis->output;
  for (int64_t i = 0; i < count; i++)
    if (sources[i] >= 0) memcpy(to + i * bytes, from + sources[i] * bytes, bytes);
}

static void fill(const Plan *plan, char *to, size_t bytes) {
  for (size_t done = 0; done < bytes; done += plan->job.element_size)
    memcpy(to + done, plan->job.filler, plan->job.element_size);
}

static void resample_row(const Plan *plan, const void *from, void *to) {
  const ResampledAxis *axis = plan->last;
  const int64_t inner = plan->job.inner;
  if (plan->fills) fill(plan, to, plan->output_row_bytes);
  if (plan->float_weights) {
    resample_kernels()->row(axis, plan->float_weights, inner, from, to);
  } else if (axis->weights) {
    for (int64_t i = 0; i < axis->output * axis->taps; i++)
      if (axis->sources[i - i % axis->taps] >= 0)
        blend_doubles((const double *)from + axis->sources[i] * inner, axis->weights[i],
                      i % axis->taps, (double *)to + i / axis->taps * inner, inner);
  } else if (plan->block_bytes == 1) {
    gather_blocks(axis, 1, from, to);
  } else if (plan->block_bytes == 4) {
    gather_blocks(axis, 4, from, to);
  } else {
    gather_blocks(axis, plan->block_bytes, from, to);
  }
}

// The input row under the first taps, or -1 if the output row is filled.
static int64_t first_source(const Plan *plan, const int64_t *position) {
  int64_t row = 0;
  for (int i = 0; i < plan->job.rank - 1; i++) {
    const ResampledAxis *axis = &plan->job.axes[i];
    const int64_t source = axis->sources[position[i] * axis->taps];
    if (source < 0) return -1;
    row = row * axis->input + source;
  }
  return row;
}

static void resample_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Plan *plan = context;
  const ResampledAxis *axes = plan->job.axes;
  const int outer_rank = plan->job.rank - 1;
  int64_t position[MOST_AXES], previous = -1;
  for (int64_t i = outer_rank - 1, rest = begin; i >= 0; rest /= axes[i--].output)
    position[i] = rest % axes[i].output;
  KeptRows kept = {plan->kept ? plan->kept + worker * KEPT_ROWS * plan->output_row_bytes : NULL};
  memset(kept.sources, -1, sizeof kept.sources);
  for (int64_t row = begin; row < end; row++) {
    char *to = (char *)plan->job.output + row * plan->output_row_bytes;
    const int64_t source = first_source(plan, position);
    if (source < 0) {
      fill(plan, to, plan->output_row_bytes);
    } else if (plan->kept) {
      blend_rows(plan, position, 0, 0, 1, false, &kept, to);
    } else if (plan->blends) {
      char *blended = plan->blended + worker * plan->input_row_bytes;
      blend_rows(plan, position, 0, 0, 1, false, NULL, blended);
      resample_row(plan, blended, to);
    } else if (source == previous) {
      memcpy(to, to - plan->output_row_bytes, plan->output_row_bytes);
    } else {
      resample_row(plan, (const char *)plan->job.input + source * plan->input_row_bytes, to);
    }
    previous = source;
    for (int i = outer_rank - 1; i >= 0 && ++position[i] == axes[i].output; i--)
      position[i] = 0;
  }
}

void resample(Pool *pool, Arena *scratch, const Resampling *resampling) {
  const ResampledAxis *last = &resampling->axes[resampling->rank - 1];
  const size_t block_bytes = resampling->inner * resampling->element_size;
  Plan plan = {*resampling, last, block_bytes, last->input * block_bytes,
               last->output * block_bytes};
  int64_t rows = 1;
  for (const ResampledAxis *axis = resampling->axes; axis < last; axis++) {
    rows *= axis->output;
    plan.blends |= axis->weights != NULL;
  }
  for (int64_t i = 0; i < last->output; i++)
    plan.fills |= last->sources[i * last->taps] < 0;
  // Only without channels is a row's resampling slower than its blending, and only one axis's
  // taps are sure to be kept.
  const ResampledAxis *down = last - (resampling->rank > 1);
  bool keeps = down < last && down->weights && down->taps <= KEPT_ROWS &&
               down->output >= 2 * down->input && resampling->inner == 1 && !plan.fills;
  for (const ResampledAxis *axis = resampling->axes; axis < down; axis++)
    keeps &= axis->taps == 1;
  if (keeps)
    plan.kept = arena_buffer(scratch, pool_size(pool) * KEPT_ROWS, plan.output_row_bytes);
  else if (plan.blends)
    plan.blended = arena_buffer(scratch, pool_size(pool), plan.input_row_bytes);
  if (last->weights && resampling->element_size == sizeof(float)) {
    float *weights = NEW_BUFFER(scratch, float, (last->output * last->taps));
    for (int64_t i = 0; i < last->output * last->taps; i++)
      weights[i] = (float)last->weights[i];
    plan.float_weights = weights;
  }
  pool_run_ranges(pool, rows, ceil_div(TASK_BYTES, plan.output_row_bytes), resample_rows, &plan);
}
