// A worker copies the rows of a piece into a buffer of its own, where they can have steps split
// off.
#include "kernels/matmul/int8/integer_piece.h"

// A block's sums stay in the first-level cache until they are finished, and its rows in the second.
// Measured on Zen 3 and Zen 5.
enum { BLOCK_ROWS = 64, BLOCK_COLUMNS = 64, BLOCK_BYTES = 256 << 10 };

Tile int8_tile(void) { return (Tile){INTEGER_TILE_ROWS, BLOCK_COLUMNS}; }

static int64_t row_stride(const IntegerProduct *product) {
  return round_up(integer_format(product->weights)->depth, INTEGER_ROW_ALIGNMENT);
}

Blocking integer_blocking(const Gemm *product, int workers) {
  const int64_t rows =
      clamp_i64(BLOCK_BYTES / (row_stride(product->quantized) + 1), INTEGER_TILE_ROWS, BLOCK_ROWS);
  return (Blocking){.most_rows = rows,
                    .tasks_per_worker = 32,
                    .fewest_rows = rows,
                    .task_products = 1 << 19,
                    .columns_worth_a_load = INT64_MAX};
}

typedef struct {
  IntegerRows rows;
  int32_t *sums;
} Workspace;

typedef struct {
  ColumnTerms terms;
  bool reads_in_place; // The input is just what a copy would be, and the kernels leave it alone
  Workspace *workspaces;
} State;

void *start_integer_product(Arena *scratch, const BlockSizes *sizes, int row_shift) {
  const IntegerProduct *product = sizes->product->quantized;
  const IntegerFormat *format = integer_format(product->weights);
  const int64_t stride = row_stride(product), tiles = sizes->rows / INTEGER_TILE_ROWS;
  const bool centred = format->centres_rows || row_shift != integer_kernels()->row_shift;
  State *state = NEW(scratch, State);
  state->terms = column_terms(scratch, product, row_shift);
  state->reads_in_place = format->depth == stride && stride && format->groups == 1 &&
                          (!product->window || window_is_pointwise(product->window)) &&
                          !state->terms.zeros && !format->splits_rows && !format->pairs_rows &&
                          product->format.is_signed == (row_shift != 0);
  state->workspaces = NEW_ARRAY(scratch, Workspace, sizes->workers);
  for (Workspace *own = state->workspaces; own < state->workspaces + sizes->workers; own++) {
    own->rows = (IntegerRows){.bytes = NEW_BUFFER(scratch, uint8_t, sizes->rows * stride),
                              .steps = format->steps,
                              .stride = stride,
                              .tiles = NEW_ARRAY(scratch, TileSplits, tiles),
                              .parted = NEW_BUFFER(scratch, uint32_t, format->steps),
                              .centred = centred};
    if (state->terms.zeros) own->rows.sums = NEW_BUFFER(scratch, int32_t, sizes->rows);
    if (format->splits_rows)
      own->rows.splits = NEW_BUFFER(scratch, SplitStep, (2 * tiles * format->steps));
    own->sums = NEW_BUFFER(scratch, int32_t, sizes->rows * BLOCK_COLUMNS);
  }
  return state;
}

static void *start(Arena *scratch, const BlockSizes *sizes) {
  return start_integer_product(scratch, sizes, integer_kernels()->row_shift);
}

const ColumnTerms *started_column_terms(const Piece *piece) {
  return &((const State *)piece->state)->terms;
}

IntegerRows loaded_integer_rows(const Piece *piece) {
  const State *state = piece->state;
  IntegerRows rows = state->workspaces[piece->worker].rows;
  rows.count = piece->block.rows;
  if (state->reads_in_place)
    rows.bytes = (uint8_t *)piece->product->quantized->input + piece->row * rows.stride;
  return rows;
}

bool load_integer_piece(const Piece *piece) {
  const IntegerRows rows = loaded_integer_rows(piece);
  if (!((const State *)piece->state)->reads_in_place)
    load_integer_rows(piece->product->quantized, piece->group, piece->row, &rows);
  return true;
}

void multiply_integer_piece(const Piece *piece, MultiplyPanel *multiply) {
  const State *state = piece->state;
  const IntegerProduct *product = piece->product->quantized;
  const IntegerRows rows = loaded_integer_rows(piece);
  const int64_t width = integer_kernels()->panel_width, columns = piece->product->columns;
  int64_t index = piece->group * ceil_div(columns, width) + piece->column / width;
  SumBlock block = {.sums = state->workspaces[piece->worker].sums,
                    .stride = BLOCK_COLUMNS,
                    .row = piece->row,
                    .rows = rows.count,
                    .column = piece->group * columns + piece->column,
                    .row_terms = rows.sums};
  for (const int64_t end = block.column + piece->block.columns; block.column < end;
       block.column += BLOCK_COLUMNS) {
    block.columns = min_i64(BLOCK_COLUMNS, end - block.column);
    for (int64_t done = 0; done < block.columns; done += width) {
      const IntegerPanel panel = integer_panel(product->weights, index++);
      multiply(&rows, &panel, block.sums + done, BLOCK_COLUMNS);
    }
    byte_kernels()->finish(&block, &state->terms, &product->result);
  }
}

static void multiply(const Piece *piece) {
  multiply_integer_piece(piece, integer_kernels()->multiply);
}

const ProductKernel int8_product = {
    .blocking = integer_blocking, .start = start, .load = load_integer_piece, .multiply = multiply};

void integer_multiply(Pool *pool, Arena *scratch, const IntegerProduct *product) {
  const IntegerFormat *format = integer_format(product->weights);
  if (!product->rows || !format->columns) return;
  if (format->is_depthwise)
    filter_integer_depthwise(pool, scratch, product);
  else
    gemm(pool, scratch,
         &(Gemm){.rows = product->rows,
                 .columns = format->columns,
                 .depth = format->depth,
                 .groups = format->groups,
                 .type = OPERAND_INT8,
                 .a = {product->input, format->groups * format->depth, 1},
                 .weights = product->weights,
                 .quantized = product});
}
