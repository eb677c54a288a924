#include "kernels/matmul/f32/dot_products.h"

#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/vector/doubles.h"

enum {
  SQUARE_ROWS = VECTOR_REGISTERS >= 32 ? 4 : 3,
  SQUARE_COLUMNS = SQUARE_ROWS,
  LINE_COLUMNS = 4
};

// A Vec holds the bits of any kind of element.
INLINE Vec add_product(DotKind kind, Vec sum, Vec a, Vec b) {
  switch (kind) {
  case DOT_FLOAT: return vec_fma(a, b, sum);
  case DOT_DOUBLE: return (Vec)doubles_fma((Doubles)a, (Doubles)b, (Doubles)sum);
  case DOT_32_BITS: return (Vec)((VecBits)sum + (VecBits)a * (VecBits)b);
  default: return (Vec)((DoubleBits)sum + (DoubleBits)a * (DoubleBits)b);
  }
}

INLINE void store_total(DotKind kind, Vec sum, void *to) {
  uint64_t integer = 0;
  const int lanes = (int)sizeof(Vec) / dot_element_size(kind);
  UNROLL for (int lane = 0; lane < lanes; lane++) {
    integer += kind == DOT_64_BITS ? ((DoubleBits)sum)[lane] : ((VecBits)sum)[lane];
  }
  switch (kind) {
  case DOT_FLOAT: *(float *)to = vec_sum(sum); break;
  case DOT_DOUBLE: *(double *)to = doubles_sum((Doubles)sum); break;
  case DOT_32_BITS: *(uint32_t *)to = (uint32_t)integer; break;
  default: *(uint64_t *)to = integer;
  }
}

// The job in bytes, with C's two steps apart so that the operands can change places.
typedef struct {
  const char *a, *b;
  char *c;
  int64_t rows, columns, length, a_step, b_step, row_step, column_step;
} Layout;

typedef Vec Sums[SQUARE_ROWS][LINE_COLUMNS];

INLINE void add_vectors(DotKind kind, Sums sums, int rows, int columns, const char *const *a,
                        const char *const *b, int64_t at, int64_t words) {
  Vec left[SQUARE_ROWS];
  UNROLL for (int r = 0; r < rows; r++) left[r] = vec_load_up_to(a[r] + at, words);
  UNROLL for (int i = 0; i < columns; i++) {
    Vec right = vec_load_up_to(b[i] + at, words);
    UNROLL for (int r = 0; r < rows; r++) sums[r][i] =
        add_product(kind, sums[r][i], left[r], right);
  }
}

// A tile that juts out repeats the last row or column.
INLINE void multiply_tiles(DotKind kind, int rows, int columns, Layout job) {
  for (int64_t column = 0; column < job.columns; column += columns) {
    for (int64_t row = 0; row < job.rows; row += rows) {
      const char *a[SQUARE_ROWS], *b[LINE_COLUMNS];
      UNROLL for (int r = 0; r < rows; r++) a[r] =
          job.a + min_i64(row + r, job.rows - 1) * job.a_step;
      UNROLL for (int i = 0; i < columns; i++) {
        b[i] = job.b + min_i64(column + i, job.columns - 1) * job.b_step;
      }
      Sums sums = {0};
      int64_t at = 0;
      for (; at + (int64_t)sizeof(Vec) <= job.length; at += sizeof(Vec))
        add_vectors(kind, sums, rows, columns, a, b, at, LANES);
      if (at < job.length) add_vectors(kind, sums, rows, columns, a, b, at, (job.length - at) / 4);
      UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int i = 0; i < columns; i++) {
          if (row + r < job.rows && column + i < job.columns)
            store_total(kind, sums[r][i],
                        job.c + (row + r) * job.row_step + (column + i) * job.column_step);
        }
      }
    }
  }
}

INLINE void multiply_kind(DotKind kind, Layout job) {
  if (job.rows < SQUARE_ROWS)
    multiply_tiles(kind, 1, LINE_COLUMNS, job);
  else
    multiply_tiles(kind, SQUARE_ROWS, SQUARE_COLUMNS, job);
}

static void multiply(const DotProducts *job) {
  int64_t size = dot_element_size(job->kind);
  Layout bytes = {job->a,
                  job->b,
                  job->c,
                  job->rows,
                  job->columns,
                  job->depth * size,
                  job->a_stride * size,
                  job->b_stride * size,
                  job->c_stride * size,
                  size};
  if (job->columns < SQUARE_COLUMNS && job->columns < job->rows)
    bytes = (Layout){bytes.b,      bytes.a,      bytes.c,      bytes.columns,     bytes.rows,
                     bytes.length, bytes.b_step, bytes.a_step, bytes.column_step, bytes.row_step};
  switch (job->kind) {
  case DOT_FLOAT: multiply_kind(DOT_FLOAT, bytes); break;
  case DOT_DOUBLE: multiply_kind(DOT_DOUBLE, bytes); break;
  case DOT_32_BITS: multiply_kind(DOT_32_BITS, bytes); break;
  default: multiply_kind(DOT_64_BITS, bytes);
  }
}

enum { ROW_VECTORS = VECTOR_REGISTERS >= 32 ? 16 : 12, PREFETCHED_BYTES = 4096 };

INLINE void multiply_row_in(int vectors, DotProducts job) {
  Vec sums[ROW_VECTORS] = {0};
  const int rest = (int)job.columns - (vectors - 1) * LANES;
  const char *b = job.b;
  for (int64_t k = 0; k < job.depth; k++, b += job.b_stride * sizeof(float)) {
    const Vec value = vec_splat(((const float *)job.a)[k]);
    UNROLL for (int v = 0; v < vectors; v++) {
      const char *from = b + v * sizeof(Vec);
      if (v * LANES % LINE_FLOATS == 0) prefetch_address((uintptr_t)from + PREFETCHED_BYTES);
      sums[v] =
          vec_fma(value, v + 1 < vectors ? vec_load(from) : vec_load_partial(from, rest), sums[v]);
    }
  }
  UNROLL for (int v = 0; v < vectors; v++) {
    vec_store_up_to((float *)job.c + v * LANES, sums[v], v + 1 < vectors ? LANES : rest);
  }
}

static void multiply_row(const DotProducts *job) {
  UNROLL for (int vectors = 1; vectors <= ROW_VECTORS; vectors++) {
    if (vectors == ceil_div(job->columns, LANES)) multiply_row_in(vectors, *job);
  }
}

const DotKernels KERNELS(dot_kernels) = {
    .multiply = multiply, .multiply_row = multiply_row, .row_columns = ROW_VECTORS * LANES};
