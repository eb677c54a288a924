#include "kernels/conv/winograd.h"

#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/vector/constant.h"

// The first tiles of a point also evaluate the weights for it and for its negative, and so have
// fewer registers for sums.
enum { UNROLLED = 4, EVALUATING_ROWS = 2 };
// Where loads are costly, a group has as many tiles as there are registers for.
enum { TALL_ROWS = HAS_DOUBLE_TILES ? 14 : TILE_ROWS, LEADING_ROWS = TALL_ROWS - EVALUATING_ROWS };
// A row of weights is prefetched over all its points, which are four or more, a line at a time.
enum { TERMS_PER_PREFETCH = PANEL_WIDTH > LINE_FLOATS ? 1 : 2 };

typedef struct {
  const float *inputs, *weights;
  float *sums;
  int64_t depth;
  bool accumulate;
  float *evaluated; // [2][WINOGRAD_SLICE][PANEL_WIDTH]: the weights as a polynomial at `place` and
                    // at `-place`
  float place;
  uintptr_t prefetch, prefetch_step;
} Cursor;

typedef Vec Sums[TALL_ROWS][TILE_VECTORS];

INLINE void add_products(Sums sums, int rows, bool evaluates, const Cursor *at, int64_t k) {
  const int64_t plane = at->depth * PANEL_WIDTH;
  Vec weights[TILE_VECTORS];
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
    const float *from = at->weights + k * PANEL_WIDTH + v * LANES;
    weights[v] = vec_load(from);
    if (!evaluates) continue;
    const Vec place = vec_splat(at->place), odd = vec_load(from + plane);
    const Vec even =
        vec_fma(vec_load(from + 2 * plane), vec_splat(at->place * at->place), weights[v]);
    float *to = at->evaluated + k * PANEL_WIDTH + v * LANES;
    weights[v] = vec_fma(odd, place, even);
    vec_store(to, weights[v]);
    vec_store(to + WINOGRAD_SLICE * PANEL_WIDTH, vec_fma(-odd, place, even));
  }
  UNROLL for (int r = 0; r < rows; r++) {
    const Vec value = vec_splat(at->inputs[r * WINOGRAD_SLICE + k]);
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] =
        vec_accumulate(sums[r][v], value, weights[v]);
  }
}

INLINE void multiply_groups(Cursor *cursor, int rows, bool evaluates, int64_t groups) {
  Cursor at = *cursor;
  for (; groups > 0; groups--, at.inputs += rows * WINOGRAD_SLICE, at.sums += rows * PANEL_WIDTH) {
    Sums sums;
    UNROLL for (int i = 0; i < rows * TILE_VECTORS; i++) {
      sums[i / TILE_VECTORS][i % TILE_VECTORS] =
          at.accumulate ? vec_load(at.sums + i * LANES) : vec_zero();
    }
    int64_t k = 0;
    for (; k + UNROLLED <= at.depth; k += UNROLLED) {
      UNROLL for (int i = 0; i < UNROLLED; i++) {
        if (i % TERMS_PER_PREFETCH == 0) {
          prefetch_address(at.prefetch);
          at.prefetch += at.prefetch_step;
        }
        add_products(sums, rows, evaluates, &at, k + i);
      }
    }
    for (; k < at.depth; k++)
      add_products(sums, rows, evaluates, &at, k);
    UNROLL for (int i = 0; i < rows * TILE_VECTORS; i++) {
      vec_store(at.sums + i * LANES, sums[i / TILE_VECTORS][i % TILE_VECTORS]);
    }
  }
  cursor->inputs = at.inputs;
  cursor->sums = at.sums;
  cursor->prefetch = at.prefetch;
}

static __attribute__((noinline)) void leading_group(Cursor *cursor, int64_t height) {
  WITH_CONSTANT(rows, height, LEADING_ROWS, multiply_groups(cursor, rows, true, 1));
}

static __attribute__((noinline)) void plain_groups(Cursor *cursor, int64_t height, int64_t groups) {
  WITH_CONSTANT(rows, height, TALL_ROWS, multiply_groups(cursor, rows, false, groups));
}

// So few tiles would spend more on the weights than on the products. Where the registers hold the
// sums of all six points, a vector of weights is evaluated and used at once, and never stored.
enum { FEW_TILES = VECTOR_REGISTERS >= 32 && LANES >= 16 ? 4 : 0, POINTS = 6, TAPS = 9 };

// Up to so many groups of few tiles each evaluate bare weights sooner than they could be stored.
enum { BARE_GROUPS = 4 };

// One row of points.
typedef struct {
  const WinogradProducts *job;
  int64_t index, tiles;
  const float *inputs;
  float *sums;
} Row;

static Row row_of(const WinogradProducts *job, int64_t index) {
  return (Row){job, index, index < job->points - 1 ? job->tiles : job->last_row_end,
               job->inputs + index * job->points * job->input_stride,
               job->sums + index * job->points * job->sum_stride};
}

// The first and the last row of points take one row of the kernel as it is.
static float place_of(const Row *row) {
  static const float places[POINTS] = {0, 1, -1, 2, -2, 0};
  return places[row->index];
}

static const float *bare_taps(const Row *row, int64_t column) {
  return row->job->weights + column * row->job->depth * TAPS +
         (row->index == POINTS - 1) * 6 * LANES;
}

INLINE Vec evaluate_column(const float *taps, float place) {
  const Vec even = vec_fma(vec_load(taps + 6 * LANES), vec_splat(place * place), vec_load(taps));
  return vec_fma(vec_load(taps + 3 * LANES), vec_splat(place), even);
}

INLINE void add_point(Vec *sums, int tiles, const float *inputs, Vec weights) {
  UNROLL for (int t = 0; t < tiles; t++) sums[t] =
      vec_fma(vec_splat(inputs[t * WINOGRAD_SLICE]), weights, sums[t]);
}

// Only `lasts` of the tiles, from `first_last` on, get the last point.
INLINE void multiply_all_points(const Row *row, int tiles, int lasts, int64_t first_last,
                                int64_t column, bool evaluates) {
  const WinogradProducts *job = row->job;
  const int64_t plane = job->depth * PANEL_WIDTH, stride = job->input_stride;
  Vec sums[POINTS][TILE_ROWS];
  float *homes[POINTS];
  UNROLL for (int point = 0; point < POINTS; point++) homes[point] =
      row->sums + point * job->sum_stride + column + (point == 5) * first_last * PANEL_WIDTH;
  UNROLL for (int i = 0; i < 5 * tiles + lasts; i++) {
    sums[i / tiles][i % tiles] =
        job->accumulate ? vec_load(homes[i / tiles] + i % tiles * PANEL_WIDTH) : vec_zero();
  }
  const bool bare = evaluates || job->are_bare;
  const float *weights =
      bare ? bare_taps(row, column) : job->weights + row->index * 3 * plane + column;
  const int64_t step = bare ? TAPS * LANES : PANEL_WIDTH, tap = bare ? LANES : plane;
  // The calls for a slice each fetch their share of what lies a slice further on.
  const uintptr_t fetched = (bare ? TAPS : 3 * POINTS) * sizeof(Vec) / POINTS;
  uintptr_t ahead =
      (uintptr_t)job->weights +
      fetched * job->depth * (TILE_VECTORS * POINTS + column / LANES * POINTS + row->index);
  const float place = place_of(row), *inputs = row->inputs;
  for (const float *end = inputs + job->depth; inputs < end;
       inputs++, weights += step, ahead += fetched) {
    UNROLL for (int i = 0; i < 3 - evaluates; i++) prefetch_address(ahead + i * sizeof(Vec));
    Vec taps[3];
    UNROLL for (int i = 0; i < 3; i++) taps[i] =
        evaluates ? evaluate_column(weights + i * LANES, place) : vec_load(weights + i * tap);
    const Vec a = taps[0], b = taps[1], c = taps[2];
    add_point(sums[0], tiles, inputs, a);
    add_point(sums[5], lasts, inputs + 5 * stride + first_last * WINOGRAD_SLICE, c);
    add_point(sums[1], tiles, inputs + stride, a + c + b);
    add_point(sums[2], tiles, inputs + 2 * stride, a + c - b);
    const Vec even = vec_fma(c, vec_splat(4), a), odd = b + b;
    add_point(sums[3], tiles, inputs + 3 * stride, even + odd);
    add_point(sums[4], tiles, inputs + 4 * stride, even - odd);
  }
  UNROLL for (int i = 0; i < 5 * tiles + lasts; i++) {
    vec_store(homes[i / tiles] + i % tiles * PANEL_WIDTH, sums[i / tiles][i % tiles]);
  }
}

INLINE void multiply_group(const Row *row, int64_t first, int64_t column, bool evaluates) {
  Row group = *row;
  group.inputs += first * WINOGRAD_SLICE;
  group.sums += first * PANEL_WIDTH;
  const int64_t count = min_i64(row->tiles - first, FEW_TILES);
  const int64_t begin = clamp_i64(row->job->last_begin - first, 0, count / 2);
  if (count == FEW_TILES && min_i64(row->job->last_end - first, count) <= begin + FEW_TILES / 2) {
    multiply_all_points(&group, FEW_TILES, FEW_TILES / 2, begin, column, evaluates);
    return;
  }
  WITH_CONSTANT(tiles, count, FEW_TILES,
                multiply_all_points(&group, tiles, tiles, 0, column, evaluates));
}

static void multiply_few(const WinogradProducts *job) {
  for (int64_t column = 0; column < PANEL_WIDTH; column += LANES) {
    for (int index = 0; index < POINTS; index++) {
      const Row row = row_of(job, index);
      for (int64_t first = 0; first < row.tiles; first += FEW_TILES) {
        if (job->are_bare && place_of(&row) != 0)
          multiply_group(&row, first, column, true);
        else
          multiply_group(&row, first, column, false);
      }
    }
  }
}

// Writes the row as `weights` would have.
INLINE void evaluate_row(const Row *row, float *to, bool evaluates) {
  const int64_t depth = row->job->depth;
  const float place = place_of(row);
  for (int64_t column = 0; column < PANEL_WIDTH; column += LANES) {
    const float *taps = bare_taps(row, column);
    for (int64_t k = 0; k < depth; k++, taps += TAPS * LANES) {
      UNROLL for (int i = 0; i < 3; i++) {
        const float *top = taps + i * LANES;
        vec_store(to + (i * depth + k) * PANEL_WIDTH + column,
                  evaluates ? evaluate_column(top, place) : vec_load(top));
      }
    }
  }
}

static void multiply_row(const Row *row, const float *weights, int64_t tallest) {
  _Alignas(64) float evaluated[2 * WINOGRAD_SLICE * PANEL_WIDTH];
  const WinogradProducts *job = row->job;
  const int64_t plane = job->depth * PANEL_WIDTH;
  const Tiling all = tiling_within(row->tiles, tallest);
  const int64_t leading =
      min_i64(tallest > TILE_ROWS ? all.height : row->tiles, tallest - EVALUATING_ROWS);
  const Tiling rest = tiling_within(row->tiles - leading, tallest);
  const Tiling some = tiling_within(min_i64(job->last_end, row->tiles) - job->last_begin, tallest);
  // Bare weights are half as many, and the first row needs all of a slice.
  const int64_t halves = job->are_bare ? 3 : 6, ahead = job->are_bare ? POINTS : 2;
  Cursor cursor = {.depth = job->depth,
                   .accumulate = job->accumulate,
                   .evaluated = evaluated,
                   .prefetch = (uintptr_t)job->weights +
                               (row->index + ahead) * halves * plane * sizeof(float) / 2,
                   .prefetch_step =
                       ceil_div(TERMS_PER_PREFETCH * halves * sizeof(float) * PANEL_WIDTH / 2,
                                job->points * (all.tall + all.low))};
  for (int64_t point = 0; point < job->points; point++) {
    // At zero and at infinity, the polynomial is its first and its last coefficient.
    const bool last = point == job->points - 1, evaluates = point % 2 && !last;
    const int64_t first = last ? job->last_begin : 0;
    cursor.inputs = row->inputs + point * job->input_stride + first * WINOGRAD_SLICE;
    cursor.sums = row->sums + point * job->sum_stride + first * PANEL_WIDTH;
    cursor.weights = weights + (last ? 2 * plane : 0);
    if (point > 0 && !last && !evaluates) cursor.weights = evaluated + WINOGRAD_SLICE * PANEL_WIDTH;
    if (evaluates) {
      cursor.place = point == 1 ? 1 : 2;
      leading_group(&cursor, leading);
      cursor.weights = evaluated;
    }
    const Tiling *groups = evaluates ? &rest : last ? &some : &all;
    if (groups->tall) plain_groups(&cursor, groups->height, groups->tall);
    if (groups->low) plain_groups(&cursor, groups->height - 1, groups->low);
  }
}

static void multiply(const WinogradProducts *job) {
  if (job->tiles <= FEW_TILES * (job->are_bare ? BARE_GROUPS : 1) && job->points == POINTS) {
    multiply_few(job);
    return;
  }
  const int64_t tallest = has_costly_loads() ? TALL_ROWS : TILE_ROWS;
  _Alignas(64) float evaluated[3 * WINOGRAD_SLICE * PANEL_WIDTH];
  for (int64_t index = 0; index < job->points; index++) {
    const Row row = row_of(job, index);
    if (!row.tiles) continue;
    if (job->are_bare && place_of(&row) != 0)
      evaluate_row(&row, evaluated, true);
    else if (job->are_bare)
      evaluate_row(&row, evaluated, false);
    multiply_row(&row,
                 job->are_bare ? evaluated : job->weights + index * 3 * job->depth * PANEL_WIDTH,
                 tallest);
  }
}

static void bare_weights(const float *taps, int64_t channels, float *to) {
  for (int64_t column = 0; column < PANEL_WIDTH; column += LANES)
    for (int64_t i = 0; i < channels * TAPS; i++, to += LANES)
      vec_store(to, vec_load(taps + i * PANEL_WIDTH + column));
}

const WinogradProductKernels KERNELS(winograd_product_kernels) = {FEW_TILES, bare_weights,
                                                                  multiply};
