#include "ops/reduce/fold.h"

#include <math.h>

enum {
  TASK_ELEMENTS = 32768,
  ENOUGH_TASKS = 8, // With fewer results to share out, the folded axis is cut up as well
};

// Folds [outer, count, inner] into [outer, parts, inner].
typedef struct {
  FoldKind kind;
  ElementType type;
  AxisSplit shape;
  int64_t strips, parts, part_length;
  const void *from;
  void *to;
} Fold;

static inline double fold_real(FoldKind kind, double total, double x) {
  switch (kind) {
  case FOLD_SUM: return total + x;
  case FOLD_MAGNITUDES: return total + fabs(x);
  case FOLD_SQUARES: return total + x * x;
  case FOLD_PRODUCT: return total * x;
  case FOLD_MAXIMUM: return x > total || isnan(x) ? x : total;
  default: return x < total || isnan(x) ? x : total;
  }
}

// `flip` is the sign bit for signed integers, which orders them as unsigned ones.
static inline uint64_t fold_integer(FoldKind kind, uint64_t flip, uint64_t total, uint64_t x) {
  switch (kind) {
  case FOLD_SUM: return total + x;
  case FOLD_MAGNITUDES: return x & flip ? total - x : total + x;
  case FOLD_SQUARES: return total + x * x;
  case FOLD_PRODUCT: return total * x;
  case FOLD_MAXIMUM: return (x ^ flip) > (total ^ flip) ? x : total;
  default: return (x ^ flip) < (total ^ flip) ? x : total;
  }
}

static void fold_doubles(FoldKind kind, const double *from, int64_t count, int64_t stride,
                         int64_t columns, double *to) {
  for (int64_t j = 0; j < columns; j++) {
    double total = kind >= FOLD_MAXIMUM ? from[j] : kind == FOLD_PRODUCT;
    for (int64_t i = 0; i < count; i++)
      total = fold_real(kind, total, from[i * stride + j]);
    to[j] = total;
  }
}

static void fold_integers(FoldKind kind, uint64_t flip, const uint64_t *from, int64_t count,
                          int64_t stride, int64_t columns, uint64_t *to) {
  if (kind == FOLD_SUM && stride == 1) {
    uint64_t parts[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
      for (int j = 0; j < 4; j++)
        parts[j] += from[i + j];
    }
    for (*to = parts[0] + parts[1] + parts[2] + parts[3]; i < count; i++)
      *to += from[i];
    return;
  }
  for (int64_t j = 0; j < columns; j++) {
    uint64_t total = kind >= FOLD_MAXIMUM ? from[j] : kind == FOLD_PRODUCT;
    for (int64_t i = 0; i < count; i++)
      total = fold_integer(kind, flip, total, from[i * stride + j]);
    to[j] = total;
  }
}

static void fold_pieces(void *context, int64_t begin, int64_t end, int worker) {
  const Fold *fold = context;
  const AxisSplit shape = fold->shape;
  if (fold->type == TYPE_F32 && shape.inner == 1 && fold->parts == 1) {
    reduce_kernels()->rows(fold->kind, (const float *)fold->from + begin * shape.count, end - begin,
                           shape.count, (float *)fold->to + begin);
    return;
  }
  size_t size = type_size(fold->type);
  for (int64_t piece = begin; piece < end; piece++) {
    int64_t column = piece % fold->strips * MOST_FOLDED_COLUMNS, part = piece / fold->strips;
    int64_t first = part % fold->parts * fold->part_length, outer = part / fold->parts;
    int64_t count = min_i64(fold->part_length, shape.count - first);
    int64_t columns = min_i64(MOST_FOLDED_COLUMNS, shape.inner - column);
    const void *from =
        (const char *)fold->from + ((outer * shape.count + first) * shape.inner + column) * size;
    void *to = (char *)fold->to + (part * shape.inner + column) * size;
    if (fold->type == TYPE_F32 && shape.inner == 1)
      reduce_kernels()->rows(fold->kind, from, 1, count, to);
    else if (fold->type == TYPE_F32)
      reduce_kernels()->columns(fold->kind, from, count, shape.inner, columns, to);
    else if (fold->type == TYPE_F64)
      fold_doubles(fold->kind, from, count, shape.inner, columns, to);
    else
      fold_integers(fold->kind, (uint64_t)(fold->type == TYPE_I64) << 63, from, count, shape.inner,
                    columns, to);
  }
}

static FoldKind kind_for_partial_results(FoldKind kind) {
  return kind <= FOLD_SQUARES ? FOLD_SUM : kind;
}

// The cuts depend on the shape alone, so that any number of threads gives the same result.
static void fold_middle(const RunContext *ctx, Fold fold) {
  AxisSplit shape = fold.shape;
  int64_t columns = min_i64(shape.inner, MOST_FOLDED_COLUMNS);
  fold.strips = ceil_div(shape.inner, MOST_FOLDED_COLUMNS);
  // The plain loops go down one column at a time, which needs the rows to stay in the cache.
  bool cuts = shape.outer * fold.strips < ENOUGH_TASKS || fold.type != TYPE_F32;
  int64_t longest = max_i64(TASK_ELEMENTS / columns, fold.type == TYPE_F32 ? 256 : 0);
  fold.part_length = cuts ? min_i64(shape.count, longest) : shape.count;
  fold.parts = ceil_div(shape.count, fold.part_length);
  void *result = fold.to;
  if (fold.parts > 1)
    fold.to =
        arena_buffer(ctx->scratch, shape.outer * fold.parts * shape.inner, type_size(fold.type));
  pool_run_ranges(ctx->pool, shape.outer * fold.parts * fold.strips,
                  ceil_div(TASK_ELEMENTS, fold.part_length * columns + 16), fold_pieces, &fold);
  if (fold.parts == 1) return;
  shape.count = fold.parts;
  fold_middle(ctx, (Fold){kind_for_partial_results(fold.kind), fold.type, shape, .from = fold.to,
                          .to = result});
}

// The run of neighbouring axes to fold that has the most elements, as a mask.
static unsigned largest_run(const Tensor *tensor, unsigned axes, AxisSplit *shape) {
  unsigned best = 0;
  *shape = (AxisSplit){1, 1, tensor->count};
  for (int begin = 0, end; begin < tensor->rank; begin = end + 1) {
    for (end = begin; end < tensor->rank && (axes >> end & 1 || tensor->dims[end] == 1);)
      end++;
    if (dims_product(tensor->dims, begin, end) <= shape->count) continue;
    *shape = split_at_axes(tensor, begin, end);
    best = (1U << end) - (1U << begin);
  }
  return best;
}

Tensor fold_axes(const RunContext *ctx, FoldKind kind, const Tensor *input, unsigned axes,
                 void *into) {
  Tensor result = *input;
  for (bool last = false; !last; kind = kind_for_partial_results(kind)) {
    Fold fold = {kind, input->type, .from = result.data};
    unsigned run = largest_run(&result, axes, &fold.shape);
    last = true;
    for (int axis = 0; axis < result.rank; axis++) {
      if (run >> axis & 1) result.dims[axis] = 1;
      if (axes >> axis & 1 && result.dims[axis] > 1) last = false;
    }
    result.count /= fold.shape.count;
    result.data = fold.to =
        last && into ? into : arena_buffer(ctx->scratch, result.count, type_size(input->type));
    fold_middle(ctx, fold);
  }
  return result;
}
