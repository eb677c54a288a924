// Convolution as a matrix product, with a row for each output pixel.
#include "kernels/conv/convolution_method.h"
#include "kernels/image/pixel_rows.h"
#include "kernels/image/transpose.h"
#include "kernels/matmul/f32/shallow_product.h"
#include "kernels/matmul/f32/sparse_product.h"
#include "kernels/matmul/gemm.h"

#include <string.h>

enum {
  BLOCK_ROWS = 144,
  SINGLE_BLOCK_ROWS = 256, // Up to here one block takes all rows, so that the weights are read once
  BLOCK_FLOATS = 56 << 10, // Of the input, for a second-level cache of 512 kB
  BLOCK_DEPTH = 512,
  TABLE_ENTRIES = 1 << 15,
  TASKS_PER_WORKER = 4,
  TASK_PRODUCTS = 1 << 17,
  PACKED_ROWS = 288, // At a time
  CACHED_WEIGHTS = 1 << 13,
};

typedef struct Plan Plan;
struct Plan {
  const Convolution *job;
  const GemmKernels *kernels;
  // Fills the worker's table for these rows. NULL where the input is read in place.
  void (*point)(const Plan *plan, int64_t first, int64_t count, int worker);
  int64_t rows, columns; // Columns of one group
  int64_t taps, depth;   // A row is `taps` runs of `depth` floats
  int64_t row_pieces, column_pieces, piece_rows;
  const float *zeros;
  const float **tables; // These three are per worker
  const float **lines;
  float *strips;
  int64_t line_count, strip_size;
  float *results;          // Per worker, where the output is planar
  PairedRows *paired_rows; // Per worker, or NULL
};

static const float **worker_table(const Plan *plan, int worker) {
  return plan->tables + worker * plan->piece_rows * plan->taps;
}

// The sum goes in blocks of whole taps, or of parts of one.
static void multiply_in_blocks(const Plan *plan, GemmBlock whole, const float *following) {
  const int64_t width = plan->kernels->panel_width, terms = plan->taps * plan->depth;
  if (is_shallow_product(&whole)) {
    shallow_product_kernels()->multiply(&whole);
    return;
  }
  const int64_t longest = clamp_i64(BLOCK_FLOATS / whole.rows, 64, BLOCK_DEPTH);
  const int64_t depth_step = round_up(ceil_div(plan->depth, ceil_div(plan->depth, longest)), 2);
  const int64_t tap_step =
      ceil_div(plan->taps, ceil_div(plan->taps, max_i64(longest / plan->depth, 1)));
  for (int64_t tap = 0; tap < plan->taps; tap += tap_step) {
    for (int64_t k = 0; k < plan->depth; k += depth_step) {
      GemmBlock block = whole;
      block.taps = min_i64(tap_step, plan->taps - tap);
      block.depth = min_i64(depth_step, plan->depth - k);
      const int64_t begin = tap * plan->depth + k, end = begin + block.taps * block.depth;
      if (whole.a_rows) {
        block.a_rows += tap;
        block.a_offset += k;
      } else {
        block.a += k;
      }
      block.b += begin * width;
      if (terms * plan->columns > CACHED_WEIGHTS)
        block.b_next = end < terms ? whole.b + end * width : following;
      block.accumulate = begin > 0;
      if (end < terms) block.epilogue = (Epilogue){0};
      plan->kernels->multiply(&block);
    }
  }
}

static void multiply_group(const Plan *plan, GemmBlock block, int64_t row, int64_t group,
                           int64_t column, int worker) {
  const Convolution *job = plan->job;
  const int64_t width = plan->kernels->panel_width, terms = plan->taps * plan->depth;
  const int64_t channel = group * plan->columns + column;
  block.c += channel;
  block.epilogue = epilogue_at(job->epilogue, row, channel);
  if (job->filter.method == &dot_convolution) {
    for (int64_t i = 0; i < block.columns; i++)
      pixel_row_kernels()->dot(block.a_rows, group * plan->depth, block.rows, plan->taps,
                               plan->depth, job->filter.packed + (channel + i) * terms, block.c + i,
                               block.c_stride);
    block.b = job->filter.packed;
    block.accumulate = true;
    plan->kernels->multiply(&block); // Of no depth, for its epilogue
    return;
  }
  if (block.a_rows)
    block.a_offset = group * plan->depth;
  else
    block.a += group * plan->depth;
  block.b = job->filter.packed + (group * round_up(plan->columns, width) + column) * terms;
  block.b_panel_stride = terms * width;
  block.taps = plan->taps;
  block.depth = plan->depth;
  const bool last = channel + block.columns == job->shape.output_channels;
  const float *following =
      last ? job->filter.packed : block.b + round_up(block.columns, width) * terms;
  if (job->filter.paired) {
    block.b_scales = job->filter.paired->scales + column;
    block.b_next = following;
    if (multiply_paired(block, job->filter.paired, column, plan->paired_rows + worker, row)) return;
  }
  multiply_in_blocks(plan, block, following);
}

// Column pieces share the panels of the only group, or else whole groups.
static void multiply_piece(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  const ConvolutionShape *shape = &plan->job->shape;
  const int64_t down = index / plan->column_pieces, across = index % plan->column_pieces;
  const int height = plan->kernels->tile_rows, width = plan->kernels->panel_width;
  const int64_t row = share_start(down, plan->row_pieces, plan->rows, height);
  GemmBlock block = {.rows = share_start(down + 1, plan->row_pieces, plan->rows, height) - row,
                     .columns = plan->columns,
                     .c_stride = shape->output_channels};
  block.c = plan->results ? plan->results + worker * plan->piece_rows * block.c_stride
                          : plan->job->output + row * block.c_stride;
  if (plan->point) {
    plan->point(plan, row, block.rows, worker);
    block.a_rows = worker_table(plan, worker);
    block.a_stride = plan->taps;
  } else {
    block.a = plan->job->input + row * shape->input_channels;
    block.a_stride = shape->input_channels;
  }
  if (shape->groups == 1) {
    const int64_t column = share_start(across, plan->column_pieces, plan->columns, width);
    block.columns = share_start(across + 1, plan->column_pieces, plan->columns, width) - column;
    multiply_group(plan, block, row, 0, column, worker);
    if (plan->results)
      store_planar(plan->job, block.c, row, block.rows, (Interval){column, column + block.columns});
    return;
  }
  const int64_t end = share_start(across + 1, plan->column_pieces, shape->groups, 1);
  const int64_t begin = share_start(across, plan->column_pieces, shape->groups, 1);
  for (int64_t group = begin; group < end; group++)
    multiply_group(plan, block, row, group, 0, worker);
  if (plan->results)
    store_planar(plan->job, block.c, row, block.rows,
                 (Interval){begin * plan->columns, end * plan->columns});
}

// Workers get rows of their own while the weights are the smaller operand. Otherwise they share the
// input, and each reads only its part of the weights.
static void cut_into_pieces(Plan *plan, int workers) {
  const ConvolutionShape *shape = &plan->job->shape;
  const int height = plan->kernels->tile_rows;
  const int64_t tiles = ceil_div(plan->rows, height);
  const int64_t longest = min_i64(plan->rows <= SINGLE_BLOCK_ROWS ? SINGLE_BLOCK_ROWS : BLOCK_ROWS,
                                  max_i64(TABLE_ENTRIES / plan->taps, height));
  plan->row_pieces = ceil_div(plan->rows, longest);
  plan->column_pieces = 1;
  const int64_t products =
      saturating_mul(max_i64(plan->rows, 8) * shape->output_channels, plan->taps * plan->depth);
  const int64_t wanted = min_i64((int64_t)workers * TASKS_PER_WORKER, products / TASK_PRODUCTS);
  if (workers > 1 && wanted > 1) {
    const int64_t strips =
        shape->groups > 1 ? shape->groups : ceil_div(plan->columns, plan->kernels->panel_width);
    if (plan->row_pieces < wanted && shape->output_channels > plan->rows / 2)
      plan->column_pieces = min_i64(strips, round_up(ceil_div(wanted, plan->row_pieces), workers));
    plan->row_pieces = max_i64(plan->row_pieces, wanted / plan->column_pieces);
    if (plan->column_pieces == 1) plan->row_pieces = round_up(plan->row_pieces, workers);
  }
  plan->row_pieces = min_i64(plan->row_pieces, tiles);
  plan->piece_rows = ceil_div(tiles, plan->row_pieces) * height;
}

static Plan plan_product(Pool *pool, Arena *scratch, const Convolution *job, int64_t taps,
                         int64_t depth) {
  const ConvolutionShape *shape = &job->shape;
  Plan plan = {job,
               gemm_kernels(),
               .rows = shape->batch * window_output_pixels(&shape->window),
               .columns = shape->output_channels / shape->groups,
               .taps = taps,
               .depth = depth};
  cut_into_pieces(&plan, pool_size(pool));
  if (job->filter.paired)
    plan.paired_rows = paired_rows_new(scratch, pool_size(pool), plan.piece_rows, taps * depth);
  if (job->planar_output)
    plan.results =
        NEW_BUFFER(scratch, float, (pool_size(pool) * plan.piece_rows * shape->output_channels));
  return plan;
}

static void point_at_input(const Plan *plan, int64_t first, int64_t count, int worker) {
  const ConvolutionShape *shape = &plan->job->shape;
  window_point(&shape->window, plan->job->input, shape->input_channels * (int64_t)sizeof(float),
               plan->zeros, first, count, (const void **)worker_table(plan, worker));
}

static bool run_if_sparse(Pool *pool, Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  const SparseProduct product = {shape->batch * window_output_pixels(&shape->window),
                                 shape->output_channels,
                                 shape->input_channels,
                                 job->input,
                                 shape->input_channels,
                                 window_is_pointwise(&shape->window) ? NULL : &shape->window,
                                 job->filter.packed,
                                 job->filter.paired,
                                 job->output,
                                 shape->output_channels,
                                 job->epilogue};
  if (!has_enough_zeros(&product)) return false;
  multiply_sparse(pool, scratch, &product);
  return true;
}

static void run_product(Pool *pool, Arena *scratch, const Convolution *job) {
  if (job->filter.may_skip_zeros && !job->planar_output && run_if_sparse(pool, scratch, job))
    return;
  const ConvolutionShape *shape = &job->shape;
  Plan plan = plan_product(pool, scratch, job, window_taps(&shape->window),
                           shape->input_channels / shape->groups);
  if (!window_is_pointwise(&shape->window) || job->filter.method == &dot_convolution) {
    plan.point = point_at_input;
    plan.zeros = NEW_ARRAY(scratch, float, shape->input_channels);
    plan.tables =
        NEW_BUFFER(scratch, const float *, (pool_size(pool) * plan.piece_rows * plan.taps));
  }
  pool_run(pool, plan.row_pieces * plan.column_pieces, multiply_piece, &plan);
}

// A strip holds, for each column of the input, every channel of every row under the window. So the
// window of an output pixel is one run of it. Writes the columns from `x` on of an output row's.
static void fill_strip(const Plan *plan, int64_t output_row, int64_t x, int64_t length,
                       float *strip, const float **lines) {
  const Convolution *job = plan->job;
  const Window *window = &job->shape.window;
  const int64_t channels = job->shape.input_channels, count = plan->line_count;
  const int64_t width = window_horizontal(window).input, pixels = window_input_pixels(window);
  const Interval inside = steps_within(x, 1, length, 0, width);
  const int64_t used = inside.end - inside.begin;
  if (pixels == 0) {
    memset(strip, 0, length * count * sizeof(float));
    return;
  }
  memset(strip, 0, inside.begin * count * sizeof(float));
  const bool planar = job->planar_input || channels == 1;
  for (int64_t line = 0; line < count && used > 0; line += channels) {
    const int64_t row = window_input_row(window, output_row, line / channels);
    const int64_t pixel = row * width + x + inside.begin;
    if (planar) {
      const int64_t start = pixel + pixel / pixels * pixels * (channels - 1);
      for (int64_t channel = 0; channel < channels; channel++)
        lines[line + channel] = row < 0 ? plan->zeros : job->input + start + channel * pixels;
      continue;
    }
    const float *from = row < 0 ? plan->zeros : job->input + pixel * channels;
    for (int64_t channel = 0; channel < channels; channel++)
      for (int64_t i = 0; i < used; i++)
        strip[(inside.begin + i) * count + line + channel] = from[i * channels + channel];
  }
  if (planar && used > 0)
    pixel_row_kernels()->interleave(lines, count, used, strip + inside.begin * count);
  memset(strip + inside.end * count, 0, (length - inside.end) * count * sizeof(float));
}

static void point_at_strips(const Plan *plan, int64_t first, int64_t count, int worker) {
  const WindowAxis across = window_horizontal(&plan->job->shape.window);
  const float **table = worker_table(plan, worker);
  float *strip = plan->strips + worker * plan->strip_size;
  for (int64_t row = first / across.output, x = first % across.output; count > 0; row++, x = 0) {
    const int64_t pixels = min_i64(count, across.output - x);
    const int64_t length = (pixels - 1) * across.stride + across.kernel;
    fill_strip(plan, row, x * across.stride - across.pad, length, strip,
               plan->lines + worker * plan->line_count);
    for (int64_t i = 0; i < pixels; i++)
      *table++ = strip + i * across.stride * plan->line_count;
    strip += length * plan->line_count;
    count -= pixels;
  }
}

static void run_strips(Pool *pool, Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  const WindowAxis across = window_horizontal(&shape->window);
  const int64_t workers = pool_size(pool);
  Plan plan =
      plan_product(pool, scratch, job, 1, window_taps(&shape->window) * shape->input_channels);
  const int64_t length =
      plan.piece_rows * across.stride + (plan.piece_rows / across.output + 2) * across.kernel;
  plan.point = point_at_strips;
  plan.line_count = plan.depth / across.kernel;
  plan.strip_size = round_up(length * plan.line_count + INTERLEAVE_SLACK, 16);
  plan.zeros = NEW_ARRAY(scratch, float, (length * shape->input_channels));
  plan.tables = NEW_BUFFER(scratch, const float *, (workers * plan.piece_rows));
  plan.lines = NEW_BUFFER(scratch, const float *, (workers * plan.line_count));
  plan.strips = NEW_BUFFER(scratch, float, (workers * plan.strip_size));
  pool_run(pool, plan.row_pieces * plan.column_pieces, multiply_piece, &plan);
}

// The rows of a panel go by column of the kernel, row of the kernel, and channel.
static void store_rows(const ConvolutionShape *shape, const FilterPiece *piece, float *packed,
                       int64_t columns) {
  const int64_t width = gemm_kernels()->panel_width, taps = window_taps(&shape->window);
  const int64_t inputs = shape->input_channels / shape->groups;
  for (int64_t tap = 0; tap < taps; tap++) {
    const int64_t place = tap % columns * (taps / columns) + tap / columns;
    float *to = packed + ((piece->panel * taps + place) * inputs + piece->first_channel) * width;
    for (int64_t channel = 0; channel < piece->channels; channel++)
      for (int64_t i = 0; i < width; i += 4)
        memcpy(to + channel * width + i, piece->rows + (channel * taps + tap) * width + i,
               4 * sizeof(float));
  }
}

static void store_by_tap(const ConvolutionShape *shape, const FilterPiece *piece, float *packed) {
  store_rows(shape, piece, packed, 1);
}

static void store_by_column(const ConvolutionShape *shape, const FilterPiece *piece,
                            float *packed) {
  store_rows(shape, piece, packed, window_horizontal(&shape->window).kernel);
}

static int64_t piece_channels(const FilterSource *source) {
  return ceil_div(PACKED_ROWS, window_taps(&source->shape->window));
}

static float *new_panels(const FilterSource *source) {
  const ConvolutionShape *shape = source->shape;
  return NEW_BUFFER(source->arena, float,
                    gemm_packed_size(window_taps(&shape->window) * shape->input_channels,
                                     shape->output_channels / shape->groups));
}

static const float *pack_product(const FilterSource *source) {
  const ConvolutionShape *shape = source->shape;
  if (shape->groups == 1 && window_taps(&shape->window) == 1)
    return gemm_pack(source->pool, source->arena,
                     (MatrixView){source->weights, 1, shape->input_channels}, shape->input_channels,
                     shape->output_channels, 1);
  float *packed = new_panels(source);
  filter_visit(source, piece_channels(source), store_by_tap, packed);
  return packed;
}

static const float *pack_strips(const FilterSource *source) {
  float *packed = new_panels(source);
  filter_visit(source, piece_channels(source), store_by_column, packed);
  return packed;
}

// [output][tap][channel]
static const float *pack_dots(const FilterSource *source) {
  const ConvolutionShape *shape = source->shape;
  const int64_t taps = window_taps(&shape->window), inputs = shape->input_channels / shape->groups;
  const int64_t size = taps * inputs;
  float *packed = NEW_BUFFER(source->arena, float, (shape->output_channels * size));
  for (int64_t i = 0; i < shape->output_channels; i++)
    transpose_kernels()->transpose((const char *)source->weights + i * size * sizeof(float), taps,
                                   packed + i * size, inputs, inputs, taps);
  return packed;
}

const ConvolutionMethod product_convolution = {pack_product, run_product, .writes_planar = true};
const ConvolutionMethod strip_convolution = {pack_strips, run_strips, .reads_planar = true,
                                             .writes_planar = true};
const ConvolutionMethod dot_convolution = {pack_dots, run_product};
