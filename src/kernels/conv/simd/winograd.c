// The polynomials are evaluated at 0, 1, -1 and infinity, and for the larger tile also at 2 and -2.
// The output's transform has all the fractions, since that of the weights is finished at every use.
#include "kernels/conv/winograd.h"

#include "kernels/image/pixel_rows.h"
#include "kernels/matmul/f32/simd/tiles.h"

enum { MOST = 6 };

// Along one side of a tile.
typedef struct {
  int outputs, points, sums;
} Form;
static const Form form_2 = {2, 4, 4}, form_4 = {4, 6, 6}, form_strided = {2, 5, 3};

INLINE bool is_strided(Form form) { return form.sums < form.points; }

INLINE Vec scaled_sum(float factor, Vec a, Vec b) { return vec_fma(vec_splat(factor), a, b); }

INLINE void spread_weights(int tile, Vec a, Vec b, Vec c, Vec *to) {
  const Vec ends = a + c, even = scaled_sum(4, c, a);
  to[0] = a;
  to[1] = ends + b;
  to[2] = ends - b;
  to[3] = scaled_sum(2, b, even);
  to[4] = scaled_sum(-2, b, even);
  to[tile + 1] = c;
}

INLINE void spread_input(Form form, const Vec *d, Vec *to) {
  if (is_strided(form)) {
    UNROLL for (int i = 0; i < form.points; i++) to[i] = i % 4 ? d[i] : d[i] - d[2];
    return;
  }
  if (form.outputs == 2) {
    to[0] = d[0] - d[2];
    to[1] = d[1] + d[2];
    to[2] = d[2] - d[1];
    to[3] = d[3] - d[1];
    return;
  }
  const Vec even = scaled_sum(-4, d[2], d[4]), odd = scaled_sum(-4, d[1], d[3]);
  const Vec even_step = d[4] - d[2], odd_step = d[3] - d[1];
  to[0] = scaled_sum(4, d[0] - d[2], even_step);
  to[1] = even + odd;
  to[2] = even - odd;
  to[3] = scaled_sum(2, odd_step, even_step);
  to[4] = scaled_sum(-2, odd_step, even_step);
  to[5] = scaled_sum(-4, odd_step, d[5] - d[3]);
}

INLINE void gather_output(Form form, const Vec *m, Vec bias, Vec *to) {
  if (is_strided(form)) {
    UNROLL for (int i = 0; i < 2; i++) to[i] = m[2 * i] + (m[1] + bias);
    return;
  }
  const int tile = form.outputs;
  const float near = tile == 2 ? 0.5f : -1.0f / 6;
  const Vec sum = scaled_sum(near, m[1] + m[2], bias),
            difference = scaled_sum(near, m[1] - m[2], bias);
  if (tile == 2) {
    to[0] = m[0] + sum;
    to[1] = difference + m[3];
    return;
  }
  const Vec far_sum = m[3] + m[4], far_difference = m[3] - m[4];
  to[0] = scaled_sum(0.25f, m[0], scaled_sum(1.0f / 24, far_sum, sum));
  to[1] = scaled_sum(1.0f / 12, far_difference, difference);
  to[2] = scaled_sum(1.0f / 6, far_sum, sum);
  to[3] = scaled_sum(1.0f / 3, far_difference, difference) + m[5];
}

static void sum_outer_taps(const float *taps, int64_t channels, float *matrices) {
  for (int64_t i = 0; i < channels * TILE_VECTORS; i++) {
    const float *first = taps + i / TILE_VECTORS * 9 * PANEL_WIDTH + i % TILE_VECTORS * LANES;
    Vec grid[4][4];
    UNROLL for (int y = 0; y < 4; y++) {
      UNROLL for (int x = 0; x < 4; x++) {
        grid[y][x] = y == 3   ? grid[0][x] + grid[2][x]
                     : x == 3 ? grid[y][0] + grid[y][2]
                              : vec_load(first + (y * 3 + x) * PANEL_WIDTH);
        vec_store(matrices + (y * 4 + x) * channels * PANEL_WIDTH + i * LANES, grid[y][x]);
      }
    }
  }
}

INLINE void transform_weights(Form form, const float *taps, int64_t channels, float *rows) {
  if (is_strided(form)) {
    sum_outer_taps(taps, channels, rows);
    return;
  }
  const int tile = form.outputs;
  for (int64_t x = 0; x < 3; x++) {
    for (int64_t i = 0; i < channels * TILE_VECTORS; i++) {
      const float *top = taps + (i / TILE_VECTORS * 9 + x) * PANEL_WIDTH + i % TILE_VECTORS * LANES;
      Vec column[MOST];
      spread_weights(tile, vec_load(top), vec_load(top + 3 * PANEL_WIDTH),
                     vec_load(top + 6 * PANEL_WIDTH), column);
      UNROLL for (int y = 0; y < tile + 2; y++) {
        vec_store(rows + (y * 3 + x) * channels * PANEL_WIDTH + i * LANES, column[y]);
      }
    }
  }
}

INLINE void transform_input_vector(Form form, const float *const *pixels, int64_t channel,
                                   int64_t left, float *points, int64_t point_stride,
                                   float *squares, int64_t ahead, bool prefetches) {
  const int size = form.points;
  Vec half[MOST][MOST], line[MOST], spread[MOST], total = vec_zero();
  for (int y = 0; y < size; y++) {
    UNROLL for (int x = 0; x < size; x++) {
      const float *from = pixels[y * size + x] + channel;
      line[x] = vec_load_up_to(from, left);
      if (prefetches && x >= 2 - is_strided(form)) prefetch_address((uintptr_t)from + ahead);
    }
    Vec row = line[0] * line[0];
    UNROLL for (int x = 1; x < size; x++) row = vec_fma(line[x], line[x], row);
    total += row;
    spread_input(form, line, half[y]);
  }
  vec_store(squares, total);
  for (int x = 0; x < size; x++) {
    UNROLL for (int y = 0; y < size; y++) line[y] = half[y][x];
    spread_input(form, line, spread);
    float *to = points + x * point_stride;
    UNROLL for (int y = 0; y < size; y++, to += size * point_stride) {
      OPAQUE(to);
      vec_store(to, spread[y]);
      if (prefetches) prefetch_address((uintptr_t)to + WINOGRAD_SLICE * sizeof(float));
    }
  }
}

INLINE void transform_input(Form form, const float *const *pixels, int64_t first, int64_t count,
                            float *points, int64_t point_stride, float *squares, int64_t ahead) {
  int64_t i = 0;
  for (; i + 2 * LANES <= count; i += 2 * LANES) {
    transform_input_vector(form, pixels, first + i, LANES, points + i, point_stride, squares + i,
                           ahead, true);
    transform_input_vector(form, pixels, first + i + LANES, LANES, points + i + LANES, point_stride,
                           squares + i + LANES, ahead, LANES >= 16);
  }
  for (; i < count; i += LANES)
    transform_input_vector(form, pixels, first + i, count - i, points + i, point_stride,
                           squares + i, 0, false);
}

// `whole` promises a tile that lies inside the image, and `adds` a residual.
INLINE void transform_output_vector(Form form, const float *points, int64_t point_stride,
                                    int64_t channel, int64_t left, const WinogradOutput *output,
                                    Clamp clamp, bool whole, bool adds) {
  const int tile = form.outputs, size = form.sums, rows = whole ? tile : output->rows,
            columns = whole ? tile : output->columns;
  const Epilogue *epilogue = &output->epilogue;
  const int64_t row_stride = output->row_stride, pixel_stride = output->pixel_stride,
                ahead = output->ahead;
  Vec half[MOST][MOST], line[MOST], gathered[MOST];
  UNROLL for (int x = 0; x < size; x++) {
    const float *from = points + x * point_stride;
    UNROLL for (int y = 0; y < size; y++, from += size * point_stride) {
      OPAQUE(from);
      line[y] = vec_load(from);
    }
    gather_output(form, line, vec_zero(), half[x]);
  }
  const Vec bias = epilogue->bias ? vec_load_up_to(epilogue->bias + channel, left) : vec_zero();
  const float *residual = epilogue->residual;
  float *pixels = output->pixels;
  UNROLL for (int y = 0; y < tile; y++) {
    if (y >= rows) break;
    UNROLL for (int x = 0; x < size; x++) line[x] = half[x][y];
    gather_output(form, line, bias, gathered);
    int64_t place = y * row_stride + channel;
    UNROLL for (int x = 0; x < tile; x++, place += pixel_stride) {
      if (x >= columns) break;
      OPAQUE(place);
      if (adds) gathered[x] += vec_load_up_to(residual + place, left);
      vec_store_up_to(pixels + place, vec_clamp(gathered[x], clamp.low, clamp.high), left);
      prefetch_address((uintptr_t)(pixels + place) + ahead);
      if (adds) prefetch_address((uintptr_t)(residual + place) + ahead);
    }
  }
}

INLINE void transform_output(Form form, const float *points, int64_t point_stride,
                             const WinogradOutput *output) {
  const Epilogue *epilogue = &output->epilogue;
  const Clamp clamp = clamp_of(&epilogue->activation);
  const int64_t channels = output->channels, stride = output->pixel_stride;
  const bool whole = output->rows == form.outputs && output->columns == form.outputs;
  const bool adds = epilogue->residual && !epilogue->residual_last;
  for (int64_t i = 0; i < channels; i += LANES) {
    const int64_t channel = output->first + i, left = channels - i;
    if (!whole || left < LANES)
      transform_output_vector(form, points + i, point_stride, channel, left, output, clamp, false,
                              adds);
    else if (adds)
      transform_output_vector(form, points + i, point_stride, channel, LANES, output, clamp, true,
                              true);
    else
      transform_output_vector(form, points + i, point_stride, channel, LANES, output, clamp, true,
                              false);
  }
  const bool adds_last = epilogue->residual && epilogue->residual_last;
  for (int y = 0; y < output->rows && (!clamp.is_all || adds_last); y++) {
    float *row = output->pixels + y * output->row_stride + output->first;
    if (!clamp.is_all)
      KERNELS(activation_kernels)
          .apply(&epilogue->activation, row, stride, row, stride, output->columns, channels);
    if (adds_last)
      KERNELS(pixel_row_kernels)
          .add(epilogue->residual + y * output->row_stride + output->first, stride, NULL, row,
               stride, output->columns, channels);
  }
}

#define DEFINE_TRANSFORMS(tile)                                                                    \
  static void weights_##tile(const float *taps, int64_t channels, float *rows) {                   \
    transform_weights(form_##tile, taps, channels, rows);                                          \
  }                                                                                                \
  static void input_##tile(const float *const *pixels, int64_t first, int64_t count,               \
                           float *points, int64_t stride, float *squares, int64_t ahead) {         \
    transform_input(form_##tile, pixels, first, count, points, stride, squares, ahead);            \
  }                                                                                                \
  static void output_##tile(const float *points, int64_t stride, const WinogradOutput *output) {   \
    transform_output(form_##tile, points, stride, output);                                         \
  }
DEFINE_TRANSFORMS(2)
DEFINE_TRANSFORMS(4)
DEFINE_TRANSFORMS(strided)

const WinogradKernels KERNELS(winograd_kernels) = {
    {weights_2, input_2, output_2},
    {weights_4, input_4, output_4},
    {weights_strided, input_strided, output_strided}};
