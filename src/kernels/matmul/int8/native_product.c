// 8-bit products in which nothing is split: on a dot-product instruction, or with weights too small
// to saturate. Rows and windows are read where they lie if they have whole steps of the
// instruction's sign, and the weights have no zero points. Otherwise they are copied.
#include "kernels/matmul/int8/integer_piece.h"
#include "kernels/matmul/int8/native_block.h"

#include <string.h>

// The rows were measured on Ice Lake, with ResNet-50, MobileNetV2 and MiniLM. The rest are
// estimates.
enum {
  BLOCK_ROWS = 216,
  FEWEST_ROWS = 96,
  BLOCK_COLUMNS = 64,
  BLOCK_BYTES = 256 << 10,
  // With few rows the reading of B takes the time, and each task starts it anew.
  ROWS_PER_TASK_OF_WORKER = 6,
  SHORTEST_TAP = 12,         // Shorter ones cost less to copy than to point at
  MOST_JOINED_CHANNELS = 64, // Up to here, the taps of a row of the window count as one
};

Tile native_tile(void) { return (Tile){NATIVE_TILE_ROWS, BLOCK_COLUMNS}; }

static Blocking blocking(const Gemm *product, int workers) {
  const int64_t rows = clamp_i64(BLOCK_BYTES / (product->depth + 1), NATIVE_TILE_ROWS, BLOCK_ROWS);
  return (Blocking){.most_rows = rows,
                    .tasks_per_worker = clamp_i64(product->rows / ROWS_PER_TASK_OF_WORKER, 3, 32),
                    .fewest_rows = min_i64(rows, FEWEST_ROWS),
                    .task_products = 1 << 19,
                    .columns_worth_a_load = INT64_MAX};
}

typedef struct {
  void *copies; // The state of the kernels that copy their rows; NULL if these are read in place
  ColumnTerms terms;
  int64_t taps, rows;
  const uint8_t *padding; // NULL unless a window is read in place
  const void **tables;    // For each worker, the taps of a piece's rows
  uint8_t *edges; // For each worker, the copies that point_at_tap_rows makes; NULL without it
  int32_t *sums;  // For each worker; NULL if the kernel gives bytes itself
} State;

static bool gives_bytes(const IntegerProduct *product, const ColumnTerms *terms) {
  const IntegerResult *result = &product->result;
  const int lanes = integer_kernels()->panel_width / 2;
  return result->kind == RESULT_BYTES && !terms->zeros &&
         (!result->residual || (!result->residual_format.is_signed &&
                                integer_format(product->weights)->columns % lanes == 0));
}

static bool joins_taps(const IntegerProduct *product) {
  if (!product->window) return false;
  const IntegerFormat *format = integer_format(product->weights);
  const WindowAxis across = window_horizontal(product->window);
  return format->groups == 1 && across.kernel > 1 && across.dilation == 1 &&
         format->depth / window_taps(product->window) <= MOST_JOINED_CHANNELS;
}

static bool has_window(const IntegerProduct *product) {
  return product->window && !window_is_pointwise(product->window);
}

// The runs of bytes as which a row is read where it lies, or 0 if it needs a copy.
static int64_t taps_in_place(const IntegerProduct *product) {
  int64_t taps = has_window(product) ? window_taps(product->window) : 1;
  if (joins_taps(product)) taps /= window_horizontal(product->window).kernel;
  const int64_t length = integer_format(product->weights)->depth / taps;
  const bool suits = length && length % STEP_TERMS == 0 && (taps == 1 || length >= SHORTEST_TAP) &&
                     byte_flip(product->format.is_signed) == integer_kernels()->row_shift &&
                     !has_weight_zeros(product);
  return suits ? taps : 0;
}

static void start_window(Arena *scratch, const BlockSizes *sizes, State *state) {
  const IntegerProduct *product = sizes->product->quantized;
  const int64_t depth = sizes->product->depth, bytes = depth / state->taps * sizes->product->groups;
  state->padding = memset(NEW_BUFFER(scratch, uint8_t, bytes), product->format.zero, bytes);
  if (joins_taps(product))
    state->edges = NEW_BUFFER(scratch, uint8_t, (sizes->workers * sizes->rows * depth));
}

static void *start(Arena *scratch, const BlockSizes *sizes) {
  const IntegerProduct *product = sizes->product->quantized;
  const int row_shift = integer_kernels()->row_shift;
  State *state = NEW(scratch, State);
  state->rows = sizes->rows;
  state->taps = taps_in_place(product);
  if (state->taps) {
    if (has_window(product)) start_window(scratch, sizes, state);
    state->terms = column_terms(scratch, product, row_shift);
  } else {
    // Copies are padded to whole tiles of the other kernels.
    BlockSizes padded = *sizes;
    state->taps = 1;
    padded.rows = round_up(sizes->rows, INTEGER_TILE_ROWS);
    state->copies = start_integer_product(scratch, &padded, row_shift);
    state->terms = *started_column_terms(&(Piece){.state = state->copies});
  }
  state->tables = NEW_BUFFER(scratch, const void *, sizes->workers * sizes->rows * state->taps);
  if (!gives_bytes(product, &state->terms))
    state->sums = NEW_BUFFER(scratch, int32_t, sizes->workers * sizes->rows * BLOCK_COLUMNS);
  return state;
}

static Piece copying_piece(const Piece *piece) {
  Piece copying = *piece;
  copying.state = ((const State *)piece->state)->copies;
  return copying;
}

static const void **table_of(const Piece *piece) {
  const State *state = piece->state;
  return state->tables + piece->worker * state->rows * state->taps;
}

static bool load(const Piece *piece) {
  const State *state = piece->state;
  const IntegerProduct *product = piece->product->quantized;
  const void **table = table_of(piece);
  int64_t stride = piece->product->a.row_stride;
  if (state->edges) {
    point_at_tap_rows(product, state->padding, piece->row, piece->block.rows,
                      state->edges + piece->worker * state->rows * piece->product->depth, table);
    return true;
  }
  if (state->padding) {
    window_point(product->window, product->input, stride / state->taps, state->padding, piece->row,
                 piece->block.rows, table);
    return true;
  }
  const uint8_t *first;
  if (state->copies) {
    const Piece copying = copying_piece(piece);
    load_integer_piece(&copying);
    const IntegerRows rows = loaded_integer_rows(&copying);
    first = rows.bytes;
    stride = rows.stride;
  } else {
    first = product->input + piece->row * stride;
  }
  for (int64_t row = 0, rows = piece->block.rows; row < rows; row++)
    table[row] = first + row * stride;
  return true;
}

static void multiply(const Piece *piece) {
  const State *state = piece->state;
  const IntegerProduct *product = piece->product->quantized;
  const int64_t width = integer_kernels()->panel_width, columns = piece->product->columns,
                panel = piece->group * ceil_div(columns, width) + piece->column / width;
  const int64_t steps = ceil_div(piece->product->depth / state->taps, STEP_TERMS);
  NativeBlock job = {.is_native = isa_features() & CPU_BYTE_DOTS,
                     .a_rows = (const uint8_t *const *)table_of(piece),
                     .a_offset = state->copies ? 0 : piece->group * steps * STEP_TERMS,
                     .taps = state->taps,
                     .steps = steps,
                     .padding = state->padding,
                     .panels = integer_panel(product->weights, panel).words,
                     .panel_words = integer_format(product->weights)->steps * width,
                     .block = {.stride = BLOCK_COLUMNS,
                               .row = piece->row,
                               .rows = piece->block.rows,
                               .column = piece->group * columns + piece->column,
                               .columns = piece->block.columns},
                     .result = state->sums ? NULL : &product->result,
                     .terms = &state->terms};
  if (state->copies) {
    const Piece copying = copying_piece(piece);
    job.block.row_terms = loaded_integer_rows(&copying).sums;
  }
  if (job.result) {
    native_kernels()->multiply(&job);
    return;
  }
  job.block.sums = state->sums + piece->worker * state->rows * BLOCK_COLUMNS;
  for (int64_t done = 0; done < piece->block.columns; done += BLOCK_COLUMNS) {
    job.block.columns = min_i64(BLOCK_COLUMNS, piece->block.columns - done);
    native_kernels()->multiply(&job);
    byte_kernels()->finish(&job.block, &state->terms, &product->result);
    job.block.column += BLOCK_COLUMNS;
    job.panels += BLOCK_COLUMNS / width * job.panel_words;
  }
}

const ProductKernel native_int8_product = {
    .blocking = blocking, .start = start, .load = load, .multiply = multiply};

// The share of a window's taps that lie on the input.
static double share_inside(const Window *window) {
  double share = 1;
  for (const WindowAxis *axis = window->axes; axis < window->axes + window->rank; axis++) {
    double inside = 0;
    for (int64_t tap = 0; tap < axis->kernel; tap++) {
      const Interval outputs = steps_within(tap * axis->dilation - axis->pad, axis->stride,
                                            axis->output, 0, axis->input);
      inside += (double)(outputs.end - outputs.begin);
    }
    share *= inside / (double)axis->kernel / (double)axis->output;
  }
  return share;
}

// Where the rows would otherwise be searched for double steps, only skipped taps gain more.
static bool takes_bounded(const Gemm *gemm) {
  const IntegerFormat *format = integer_format(gemm->weights);
  const IntegerProduct *product = gemm->quantized;
  return format->is_bounded &&
         (!format->splits_rows ||
          (product->window && share_inside(product->window) < 0.75 && taps_in_place(product)));
}

const ProductKernel bounded_int8_product = {.takes = takes_bounded,
                                            .blocking = blocking,
                                            .start = start,
                                            .load = load,
                                            .multiply = multiply};
