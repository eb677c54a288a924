// Four tiles hold the sums of 32 rows and 32 columns, two hold a slice of A and two a slice of B,
// so that each load serves two multiplications.
//
// No size here was measured. They follow from Intel's figures for Sapphire Rapids: a
// multiplication takes 16 cycles, and a load 8 from the first-level cache and at least 16 from the
// second. Turning 32x32 sums into results takes as long as about four slices, on other units. So
// the sums of one turn are finished a few rows at a time between the slices of the next.
#include "kernels/matmul/amx/amx_block.h"

#include "platform/memory.h"

// The tile registers.
enum { UPPER_LEFT, UPPER_RIGHT, LOWER_LEFT, LOWER_RIGHT, A_UPPER, A_LOWER, B_LEFT, B_RIGHT };

enum {
  STRIP_ROWS = 2 * AMX_ROWS,
  B_STRIDE = AMX_PANEL_WIDTH * sizeof(uint32_t),
  SLICE_BYTES = AMX_SLICE_WORDS * B_STRIDE, // Of a panel
  FEWEST_FINISHED_ROWS = 8,                 // Are worth a call
  MOST_PIECE_ROWS = 256,
  TASK_PRODUCTS = 1 << 21,
};

Tile amx_tile(void) { return (Tile){STRIP_ROWS, AMX_SUMS_STRIDE}; }

// A band of B's columns stays in the second-level cache while all the strips of rows go by.
static int64_t band_bytes(void) { return cpu_description()->second_cache / 16; }

// Few weights cost little to read again, so their rows can stay in the first-level cache.
Blocking amx_blocking(const Gemm *product, int64_t row_bytes) {
  const Cpu *cpu = cpu_description();
  const int64_t room =
      row_bytes * product->columns <= band_bytes() ? cpu->first_cache / 2 : cpu->second_cache / 3;
  const int64_t rows = clamp_i64(room / max_i64(row_bytes, 1), 2L * STRIP_ROWS, MOST_PIECE_ROWS);
  return (Blocking){.most_rows = rows / STRIP_ROWS * STRIP_ROWS,
                    .tasks_per_worker = 2,
                    .fewest_rows = STRIP_ROWS,
                    .task_products = TASK_PRODUCTS,
                    .cuts_rows_first = product->rows >= max_i64(product->columns, 4L * STRIP_ROWS),
                    .columns_worth_a_load = INT64_MAX};
}

typedef struct {
  const AmxBlock *block;
  int64_t rows;   // That the tiles are configured for
  bool streams_b; // A band would push the strip of A out of the first-level cache
  // Of the next band: what is left to prefetch, and how much goes with each slice.
  const char *ahead, *ahead_end;
  int64_t ahead_bytes;
  // The sums that are left to finish. So many rows are due after every so many slices.
  AmxSums waiting;
  int64_t finished_rows, finishing_period, slices_to_wait;
} Progress;

// Fewer rows are not read, and take less time.
static void configure(Progress *progress, int64_t rows) {
  if (progress->rows == rows) return;
  progress->rows = rows;
  _Alignas(CACHE_LINE) TileShapes shapes = {.palette = 1};
  const uint8_t upper = (uint8_t)min_i64(rows, AMX_ROWS), lower = (uint8_t)(rows - upper);
  shapes.rows[UPPER_LEFT] = shapes.rows[UPPER_RIGHT] = shapes.rows[A_UPPER] = upper;
  shapes.rows[LOWER_LEFT] = shapes.rows[LOWER_RIGHT] = shapes.rows[A_LOWER] = lower;
  shapes.rows[B_LEFT] = shapes.rows[B_RIGHT] = AMX_SLICE_WORDS;
  for (int tile = 0; tile < AMX_TILES; tile++)
    shapes.row_bytes[tile] = shapes.rows[tile] ? AMX_ROW_BYTES : 0;
  AMX_CONFIGURE(&shapes);
}

static void finish_rows(Progress *progress, int64_t most) {
  AmxSums *waiting = &progress->waiting, part = *waiting;
  if (!waiting->rows) return;
  part.rows = min_i64(most, waiting->rows);
  progress->block->finish(progress->block->piece, &part);
  waiting->data = (uint32_t *)waiting->data + part.rows * AMX_SUMS_STRIDE;
  waiting->row += part.rows;
  waiting->rows -= part.rows;
}

static void work_between_slices(Progress *progress) {
  const char *ahead = progress->ahead;
  const char *end = ahead + min_i64(progress->ahead_bytes, progress->ahead_end - ahead);
  for (; ahead < end; ahead += CACHE_LINE)
    __builtin_prefetch(ahead, 0, 2);
  progress->ahead = end;
  if (--progress->slices_to_wait) return;
  progress->slices_to_wait = progress->finishing_period;
  finish_rows(progress, progress->finished_rows);
}

// A load waits for the last multiplication that reads its tile, so each comes as late as it can.
static void add_slice(const Progress *progress, const char *a, const char *b) {
  const AmxTerms terms = progress->block->terms;
  const int64_t stride = progress->block->a_stride;
  AMX_LOAD(tileloadd, A_UPPER, a, stride);
  if (progress->streams_b)
    AMX_LOAD(tileloaddt1, B_LEFT, b, B_STRIDE);
  else
    AMX_LOAD(tileloadd, B_LEFT, b, B_STRIDE);
  AMX_MULTIPLY(terms, UPPER_LEFT, A_UPPER, B_LEFT);
  if (progress->streams_b)
    AMX_LOAD(tileloaddt1, B_RIGHT, b + AMX_ROW_BYTES, B_STRIDE);
  else
    AMX_LOAD(tileloadd, B_RIGHT, b + AMX_ROW_BYTES, B_STRIDE);
  AMX_MULTIPLY(terms, UPPER_RIGHT, A_UPPER, B_RIGHT);
  if (progress->rows <= AMX_ROWS) return;
  AMX_LOAD(tileloadd, A_LOWER, a + AMX_ROWS * stride, stride);
  AMX_MULTIPLY(terms, LOWER_LEFT, A_LOWER, B_LEFT);
  AMX_MULTIPLY(terms, LOWER_RIGHT, A_LOWER, B_RIGHT);
}

static void multiply_panel(Progress *progress, const char *strip, const char *panel,
                           uint32_t *sums) {
  const int64_t stride = AMX_SUMS_STRIDE * sizeof *sums, right = AMX_PANEL_WIDTH / 2;
  const bool has_lower = progress->rows > AMX_ROWS;
  AMX_ZERO(UPPER_LEFT);
  AMX_ZERO(UPPER_RIGHT);
  if (has_lower) {
    AMX_ZERO(LOWER_LEFT);
    AMX_ZERO(LOWER_RIGHT);
  }
  for (int64_t slice = 0; slice < progress->block->slices; slice++) {
    add_slice(progress, strip + slice * AMX_ROW_BYTES, panel + slice * SLICE_BYTES);
    work_between_slices(progress);
  }
  AMX_STORE(UPPER_LEFT, sums, stride);
  AMX_STORE(UPPER_RIGHT, sums + right, stride);
  if (!has_lower) return;
  sums += AMX_ROWS * AMX_SUMS_STRIDE;
  AMX_STORE(LOWER_LEFT, sums, stride);
  AMX_STORE(LOWER_RIGHT, sums + right, stride);
}

// Where the panel that starts at this column of the piece lies.
static const char *panel_at(const AmxBlock *block, int64_t column) {
  const Piece *piece = block->piece;
  const int64_t index = piece->group * ceil_div(piece->product->columns, AMX_PANEL_WIDTH) +
                        ceil_div(piece->column + column, AMX_PANEL_WIDTH);
  return (const char *)block->panels + index * block->slices * SLICE_BYTES;
}

// One turn: a strip of rows times up to two panels.
static void multiply_strip(Progress *progress, AmxSums sums) {
  const AmxBlock *block = progress->block;
  configure(progress, sums.rows);
  progress->slices_to_wait = progress->finishing_period;
  for (int64_t done = 0; done < sums.columns; done += AMX_PANEL_WIDTH)
    multiply_panel(progress, (const char *)block->a + sums.row * block->a_stride,
                   panel_at(block, sums.column + done), (uint32_t *)sums.data + done);
  finish_rows(progress, STRIP_ROWS);
  progress->waiting = sums;
}

void amx_multiply(const AmxBlock *block) {
  _Alignas(CACHE_LINE) uint32_t buffers[2][STRIP_ROWS * AMX_SUMS_STRIDE];
  const int64_t rows = block->piece->block.rows, columns = block->piece->block.columns;
  const int64_t column_bytes = max_i64(block->slices, 1) * AMX_ROW_BYTES;
  const int64_t band = max_i64(band_bytes() / column_bytes / AMX_SUMS_STRIDE, 1) * AMX_SUMS_STRIDE;
  const int64_t turn_slices = max_i64(block->slices, 1) * (columns > AMX_PANEL_WIDTH ? 2 : 1);
  Progress progress = {
      .block = block,
      .streams_b = min_i64(band, columns) * column_bytes > cpu_description()->first_cache / 2,
      .ahead_bytes = round_up(ceil_div(SLICE_BYTES, ceil_div(rows, STRIP_ROWS)), CACHE_LINE),
      .finished_rows = max_i64(ceil_div(STRIP_ROWS, turn_slices), FEWEST_FINISHED_ROWS),
      .finishing_period = max_i64(turn_slices * FEWEST_FINISHED_ROWS / STRIP_ROWS, 1)};
  int64_t turn = 0;
  for (int64_t first = 0; first < columns; first += band) {
    const int64_t end = min_i64(first + band, columns);
    progress.ahead = panel_at(block, end);
    progress.ahead_end = panel_at(block, min_i64(end + band, columns));
    for (int64_t row = 0; row < rows; row += STRIP_ROWS)
      for (int64_t column = first; column < end; column += AMX_SUMS_STRIDE)
        multiply_strip(&progress, (AmxSums){.data = buffers[turn++ % 2],
                                            .row = row,
                                            .rows = min_i64(STRIP_ROWS, rows - row),
                                            .column = column,
                                            .columns = min_i64(AMX_SUMS_STRIDE, end - column)});
  }
  AMX_RELEASE();
  finish_rows(&progress, STRIP_ROWS);
}
