// A worker copies a block of rows (for a convolution, of patches) into a buffer of its own. There
// the rows are dense, padded and unsigned whatever they came from, and can have steps split off.
#include "kernels/matmul/int8/integer_product.h"

#include "base/vectorize.h"

#include <string.h>

// A block's sums stay in the first-level cache until they are finished.
enum { BLOCK_ROWS = 64, BLOCK_COLUMNS = 64, BLOCK_BYTES = 256 << 10, TASK_TERMS = 1 << 19 };

typedef struct {
  IntegerRows rows;
  const void **table; // Of a depthwise convolution, which has no rows
  int64_t block;      // Whose rows these are
  int32_t *sums;
} Workspace;

typedef struct {
  const IntegerProduct *product;
  ColumnTerms terms;
  int64_t block_rows, row_blocks, column_blocks;
  int64_t tasks, grain; // Blocks of sums in all, and in a turn of a worker
  Workspace *workspaces;
  const int16_t *by_tap;
  uint8_t *padding;
} IntegerJob;

// The zero point of a column as it is packed.
static int packed_zero(const IntegerProduct *product, int64_t column) {
  const int byte = product->zeros ? product->zeros[column * product->zero_per_column] : 0;
  return (byte ^ byte_flip(product->weights->is_signed)) - 128;
}

static bool has_zeros(const IntegerProduct *product, int64_t columns) {
  if (!product->zeros || !product->zero_per_column) return packed_zero(product, 0);
  const uint8_t *zeros = product->zeros, none = byte_flip(!product->weights->is_signed);
  return zeros[0] != none || memcmp(zeros, zeros + 1, columns - 1) != 0;
}

static int input_zero(const IntegerProduct *product) {
  return product->format.zero + byte_flip(product->format.is_signed);
}

static void set_factors(const IntegerProduct *product, int64_t columns, ColumnTerms terms) {
  const float input_scale = product->format.scale, *scales = product->scales, *bias = product->bias,
              unit = product->result.kind == RESULT_BYTES ? product->result.format.scale : 1;
  if (scales && product->scale_per_column) {
    FOR_EACH_INDEX(i, columns)
      terms.factors[i] = input_scale * scales[i] / unit;
  } else {
    const float factor = input_scale * (scales ? *scales : 1) / unit;
    FOR_EACH_INDEX(i, columns)
      terms.factors[i] = factor;
  }
  if (!bias) return;
  FOR_EACH_INDEX(i, columns)
    terms.shifts[i] = bias[i] / unit;
}

// `row_shift` is what the kernel subtracts from the levels.
static ColumnTerms column_terms(Arena *scratch, const IntegerProduct *product, int row_shift) {
  const int64_t columns = product->weights->groups * product->weights->columns,
                room = columns + COLUMN_SLACK;
  const bool centres = product->weights->centres_rows;
  ColumnTerms terms = {NEW_ARRAY(scratch, int32_t, room),
                       centres || has_zeros(product, columns) ? NEW_ARRAY(scratch, int32_t, room)
                                                              : NULL,
                       NEW_ARRAY(scratch, float, room), NEW_ARRAY(scratch, float, room)};
  const int32_t *sums = product->weights->sums,
                *bias = product->integer_bias ? product->integer_bias : terms.offsets;
  const uint32_t missing = (centres ? 128 : row_shift) - input_zero(product),
                 constant = centres ? 128 * missing * (uint32_t)product->weights->depth : 0;
  FOR_EACH_INDEX(i, columns)
    terms.offsets[i] = (int32_t)(missing * sums[i] + bias[i] + constant);
  for (int64_t i = 0; terms.zeros && i < columns; i++)
    terms.zeros[i] = packed_zero(product, i) + 128 * centres;
  set_factors(product, columns, terms);
  return terms;
}

// The pixels of an image with few channels are too short to be worth a call.
static inline void copy_run(uint8_t *to, const uint8_t *from, int64_t count) {
  if (count < 8 || count > 32) {
    memcpy(to, from, count);
  } else if (count < 16) {
    memcpy(to, from, 8);
    memcpy(to + count - 8, from + count - 8, 8);
  } else {
    memcpy(to, from, 16);
    memcpy(to + count - 16, from + count - 16, 16);
  }
}

// One row of taps, for `count` output pixels from `x` on. `line` is NULL in the padding.
static void copy_tap_row(const IntegerProduct *product, const uint8_t *line, int64_t channels,
                         int64_t x, int64_t count, uint8_t *to, int64_t stride) {
  const WindowAxis across = window_horizontal(product->window);
  const int64_t pixel_bytes = channels * product->weights->groups;
  const bool is_dense = across.dilation == 1 && pixel_bytes == channels;
  const Interval whole =
      steps_within(x * across.stride - across.pad, across.stride, count, 0,
                   is_dense && line ? max_i64(across.input - across.kernel + 1, 0) : 0);
  for (int64_t i = whole.begin; i < whole.end; i++)
    copy_run(to + i * stride, line + ((x + i) * across.stride - across.pad) * channels,
             across.kernel * channels);
  for (int64_t i = 0; i < count; i++) {
    if (i == whole.begin) i = whole.end;
    if (i == count) break;
    const int64_t start = (x + i) * across.stride - across.pad;
    uint8_t *patch = to + i * stride;
    const Interval taps = line ? window_taps_inside(&across, x + i) : (Interval){0, 0};
    const int64_t inside = taps.end - taps.begin;
    if (inside < across.kernel) memset(patch, product->format.zero, across.kernel * channels);
    for (int64_t tap = taps.begin, run = is_dense ? inside : 1; tap < taps.end; tap += run)
      memcpy(patch + tap * channels, line + (start + tap * across.dilation) * pixel_bytes,
             run * channels);
  }
}

static void copy_patches(const IntegerProduct *product, int64_t group, int64_t first,
                         const IntegerRows *rows) {
  const Window *window = product->window;
  const WindowAxis across = window_horizontal(window);
  const int64_t taps = window_taps(window), channels = product->weights->depth / taps,
                line_bytes = across.input * channels * product->weights->groups;
  for (int64_t done = 0, count; done < rows->count; done += count) {
    const int64_t output_row = (first + done) / across.output, x = (first + done) % across.output;
    count = min_i64(rows->count - done, across.output - x);
    for (int64_t tap_row = 0; tap_row * across.kernel < taps; tap_row++) {
      const int64_t line = window_input_row(window, output_row, tap_row);
      copy_tap_row(product, line < 0 ? NULL : product->input + line * line_bytes + group * channels,
                   channels, x, count,
                   rows->bytes + done * rows->stride + tap_row * across.kernel * channels,
                   rows->stride);
    }
  }
}

// Whether the input is just what a copy would be, and the kernels would not change that.
static bool reads_in_place(const IntegerProduct *product, const IntegerRows *rows) {
  return product->weights->depth == rows->stride && rows->stride && product->weights->groups == 1 &&
         (!product->window || window_is_pointwise(product->window)) && !rows->sums &&
         !rows->splits && !rows->centred &&
         product->format.is_signed == (integer_kernels()->row_shift != 0);
}

static void load_rows(const IntegerProduct *product, int64_t group, int64_t first,
                      const IntegerRows *rows) {
  const int64_t depth = product->weights->depth, groups = product->weights->groups,
                room = round_up(rows->count, INTEGER_TILE_ROWS);
  const int64_t padding = rows->centred ? 128 : 0;
  const int padding_byte = (int)padding ^ byte_flip(product->format.is_signed);
  if (depth < rows->stride)
    memset(rows->bytes, padding_byte, room * rows->stride);
  else
    memset(rows->bytes + rows->count * depth, padding_byte, (room - rows->count) * depth);
  if (!depth) {
    // There is nothing to copy, and perhaps no input to point to.
  } else if (product->window && !window_is_pointwise(product->window)) {
    copy_patches(product, group, first, rows);
  } else if (depth == rows->stride && groups == 1) {
    memcpy(rows->bytes, product->input + first * depth, rows->count * depth);
  } else {
    for (int64_t row = 0; row < rows->count; row++)
      memcpy(rows->bytes + row * rows->stride,
             product->input + ((first + row) * groups + group) * depth, depth);
  }
  integer_kernels()->settle(rows, product->format.is_signed);
  for (int64_t row = 0; rows->sums && row < rows->count; row++)
    rows->sums[row] =
        (int32_t)(rows->sums[row] - depth * input_zero(product) - (rows->stride - depth) * padding);
}

static void multiply_blocks(void *context, int64_t index, int worker) {
  const IntegerJob *job = context;
  const int64_t begin = index * job->grain, end = min_i64(begin + job->grain, job->tasks);
  const IntegerProduct *product = job->product;
  const IntegerWeights *weights = product->weights;
  const IntegerKernels *kernels = integer_kernels();
  const int64_t width = kernels->panel_width, panels = ceil_div(weights->columns, width);
  Workspace *space = &job->workspaces[worker];
  for (int64_t task = begin; task < end; task++) {
    const int64_t block = task / job->column_blocks, group = block / job->row_blocks,
                  row = block % job->row_blocks * job->block_rows,
                  column = task % job->column_blocks * BLOCK_COLUMNS,
                  columns = min_i64(BLOCK_COLUMNS, weights->columns - column);
    IntegerRows rows = space->rows;
    rows.count = min_i64(job->block_rows, product->rows - row);
    if (reads_in_place(product, &rows))
      rows.bytes = (uint8_t *)product->input + row * rows.stride;
    else if (space->block != block)
      load_rows(product, group, row, &rows);
    space->block = block;
    const IntegerPanel *panel = &weights->panels[group * panels + column / width];
    for (int64_t done = 0; done < columns; done += width)
      kernels->multiply(&rows, panel++, space->sums + done, BLOCK_COLUMNS);
    byte_kernels()->finish(&(SumBlock){space->sums, BLOCK_COLUMNS, row, rows.count,
                                       group * weights->columns + column, columns, rows.sums},
                           &job->terms, &product->result);
  }
}

static void multiply_panels(Pool *pool, Arena *scratch, IntegerJob *job) {
  const IntegerWeights *weights = job->product->weights;
  const int64_t rows = job->product->rows, steps = weights->steps,
                stride = round_up(weights->depth, INTEGER_ROW_ALIGNMENT),
                most = clamp_i64(BLOCK_BYTES / (stride + 1), INTEGER_TILE_ROWS, BLOCK_ROWS);
  const int64_t tiles = ceil_div(ceil_div(rows, ceil_div(rows, most)), INTEGER_TILE_ROWS);
  job->terms = column_terms(scratch, job->product, integer_kernels()->row_shift);
  job->block_rows = tiles * INTEGER_TILE_ROWS;
  job->row_blocks = ceil_div(rows, job->block_rows);
  job->column_blocks = ceil_div(weights->columns, BLOCK_COLUMNS);
  for (int worker = 0; worker < pool_size(pool); worker++)
    job->workspaces[worker] = (Workspace){
        {NEW_BUFFER(scratch, uint8_t, job->block_rows * stride), 0, steps, stride,
         job->terms.zeros ? NEW_BUFFER(scratch, int32_t, job->block_rows) : NULL,
         weights->splits_rows ? NEW_BUFFER(scratch, SplitStep, (2 * tiles * steps)) : NULL,
         NEW_ARRAY(scratch, TileSplits, tiles), NEW_BUFFER(scratch, uint32_t, steps),
         weights->centres_rows},
        .block = -1,
        .sums = NEW_BUFFER(scratch, int32_t, job->block_rows * BLOCK_COLUMNS)};
  job->tasks = weights->groups * job->row_blocks * job->column_blocks;
  const int64_t terms = job->block_rows * BLOCK_COLUMNS * (weights->depth + 1);
  job->grain = ceil_div(TASK_TERMS, terms);
  pool_run(pool, ceil_div(job->tasks, job->grain), multiply_blocks, job);
}

static void filter_blocks(void *context, int64_t begin, int64_t end, int worker) {
  const IntegerJob *job = context;
  const IntegerProduct *product = job->product;
  const Workspace *space = &job->workspaces[worker];
  const int64_t channels = product->weights->groups;
  const ByteTaps taps = {(const uint8_t *const *)space->table, product->weights->depth,
                         product->format.is_signed};
  for (int64_t index = begin; index < end; index++) {
    SumBlock block = {space->sums, BLOCK_COLUMNS, index * job->block_rows};
    block.rows = min_i64(job->block_rows, product->rows - block.row);
    window_point(product->window, product->input, channels, job->padding, block.row, block.rows,
                 space->table);
    for (; block.column < channels; block.column += BLOCK_COLUMNS) {
      block.columns = min_i64(BLOCK_COLUMNS, channels - block.column);
      byte_kernels()->depthwise(&taps, (const int32_t *)job->by_tap, channels, &block);
      byte_kernels()->finish(&block, &job->terms, &product->result);
    }
  }
}

// Each channel has rows of its own, so the weights' zero points go into the weights.
static void centre_depthwise(Arena *scratch, IntegerJob *job) {
  const IntegerWeights *weights = job->product->weights;
  int16_t *centred =
      NEW_ARRAY(scratch, int16_t, (weights->depth + 1) * weights->groups + 2L * COLUMN_SLACK);
  for (int64_t channel = 0; channel < weights->groups; channel++) {
    const int64_t zero = job->terms.zeros[channel];
    for (int64_t tap = 0; tap < weights->depth; tap++) {
      const int64_t at = tap_weight_index(tap, channel, weights->groups);
      centred[at] = (int16_t)(weights->by_tap[at] - zero);
    }
    job->terms.offsets[channel] =
        (int32_t)(job->terms.offsets[channel] + zero * weights->depth * input_zero(job->product));
  }
  job->by_tap = centred;
  job->terms.zeros = NULL;
}

static void filter_depthwise(Pool *pool, Arena *scratch, IntegerJob *job) {
  const IntegerWeights *weights = job->product->weights;
  job->terms = column_terms(scratch, job->product, 0);
  job->by_tap = weights->by_tap;
  if (job->terms.zeros) centre_depthwise(scratch, job);
  job->padding = NEW_BUFFER(scratch, uint8_t, weights->groups);
  memset(job->padding, job->product->format.zero, weights->groups);
  job->block_rows = clamp_i64(BLOCK_BYTES / 16 / weights->groups, 1, BLOCK_ROWS);
  for (int worker = 0; worker < pool_size(pool); worker++)
    job->workspaces[worker] =
        (Workspace){.table = NEW_BUFFER(scratch, const void *, job->block_rows * weights->depth),
                    .sums = NEW_BUFFER(scratch, int32_t, job->block_rows * BLOCK_COLUMNS)};
  pool_run_ranges(pool, ceil_div(job->product->rows, job->block_rows), 1, filter_blocks, job);
}

void integer_multiply(Pool *pool, Arena *scratch, const IntegerProduct *product) {
  if (!product->rows || !product->weights->columns) return;
  IntegerJob job = {product, .workspaces = NEW_ARRAY(scratch, Workspace, pool_size(pool))};
  if (product->weights->by_tap)
    filter_depthwise(pool, scratch, &job);
  else
    multiply_panels(pool, scratch, &job);
}
