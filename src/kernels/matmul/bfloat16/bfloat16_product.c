// Weights are rounded when they are packed, and a worker rounds the rows of a piece into a buffer
// of its own.
#include "kernels/matmul/bfloat16/bfloat16_product.h"

#include "kernels/matmul/f32/float_product.h"

// None of these was measured. The last three are those of the float kernel.
enum {
  FEWEST_CHANNELS = 16, // Fewer leave most of a vector empty, as they are rounded and as results
  FEWEST_WEIGHTS = 1 << 11,
  TASK_WEIGHTS = 1 << 16,
  MOST_ROWS = 192,
  TASK_PRODUCTS = 1 << 17,
};

bool gains_from_rounding(const WeightSource *source) {
  return isa_features() & (CPU_AMX | CPU_AVX512_BF16) && source->columns >= FEWEST_CHANNELS &&
         source->channels >= FEWEST_CHANNELS &&
         source->columns * source->channels * source->taps >= FEWEST_WEIGHTS;
}

typedef struct {
  const float *floats;
  uint32_t *words;
  int64_t terms;
} Packing;

static void round_panels(void *context, int64_t begin, int64_t end, int worker) {
  const Packing *job = context;
  for (int64_t first = begin * ROUNDED_PANEL_WIDTH; first < end * ROUNDED_PANEL_WIDTH;
       first += ROUNDED_PANEL_WIDTH)
    bfloat16_kernels()->pack(job->floats + first * job->terms, job->terms,
                             job->words + first * rounded_words(job->terms));
}

void pack_rounded(const Packer *packer, const WeightSource *source, Packed *packed) {
  Packed floats = {0};
  pack_floats(&(Packer){packer->pool, packer->scratch, packer->scratch}, source, &floats);
  const int64_t terms = source->channels * source->taps;
  const int64_t panels = source->groups * ceil_div(source->columns, ROUNDED_PANEL_WIDTH);
  Packing job = {floats.parts[FLOAT_PANELS],
                 packed_part(packer, packed, 0, panels * rounded_words(terms) * ROUNDED_PANEL_WIDTH,
                             sizeof(uint32_t)),
                 terms};
  pool_run_ranges(packer->pool, panels, ceil_div(TASK_WEIGHTS, terms * ROUNDED_PANEL_WIDTH),
                  round_panels, &job);
}

void *start_rounded_rows(Arena *scratch, const BlockSizes *sizes) {
  RoundedRows *rows = NEW_BUFFER(scratch, RoundedRows, sizes->workers);
  const int64_t stride = rounded_words(sizes->terms + ROUNDED_TERMS);
  for (int worker = 0; worker < sizes->workers; worker++)
    rows[worker] = (RoundedRows){NEW_BUFFER(scratch, uint32_t, (sizes->rows * stride)), stride};
  return rows;
}

RoundedRows loaded_rounded_rows(const Piece *piece) {
  return ((const RoundedRows *)piece->state)[piece->worker];
}

bool load_rounded_rows(const Piece *piece) {
  bfloat16_kernels()->round_rows(&piece->block, loaded_rounded_rows(piece));
  return true;
}

// The rows stay in the second-level cache while the panels go by.
static Blocking blocking(const Gemm *product, int workers) {
  const int64_t row_bytes = product_taps(product) * product->depth * (int64_t)sizeof(uint16_t);
  return (Blocking){.most_rows = clamp_i64(cpu_description()->second_cache / 3 / row_bytes,
                                           float_tile().rows, MOST_ROWS),
                    .tasks_per_worker = 4,
                    .task_products = TASK_PRODUCTS,
                    .cuts_rows_first = product->rows >= 2 * product->columns,
                    .columns_worth_a_load = INT64_MAX};
}

static void multiply(const Piece *piece) {
  const uint32_t *panels = piece->product->weights->parts[0];
  const int64_t first =
      piece->group * round_up(piece->product->columns, ROUNDED_PANEL_WIDTH) + piece->column;
  bfloat16_kernels()->multiply(&piece->block, loaded_rounded_rows(piece),
                               panels + first * rounded_words(piece->terms));
}

const ProductKernel bfloat16_product = {.blocking = blocking,
                                        .start = start_rounded_rows,
                                        .load = load_rounded_rows,
                                        .multiply = multiply};
