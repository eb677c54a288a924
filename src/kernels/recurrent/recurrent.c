// The input's products for all steps are one large matrix product. What remains for a step is the
// hidden state's product, which for a small batch is bound by the reading of its weights. So each
// worker keeps the same units, and reads their weights forwards and backwards in turn: the ones
// that it read last are still in its cache.
#include "kernels/recurrent/recurrent.h"

#include "base/integers.h"
#include "kernels/elementwise/dynamic_format.h"
#include "kernels/elementwise/quantize.h"
#include "kernels/matmul/half/half_product.h"
#include "kernels/matmul/int8/integer_product.h"
#include "kernels/reduce/reduce.h"

#include <string.h>

enum {
  RUN_PANELS = 8,          // The product turns round in runs of so many panels
  PIECE_ENTRIES = 96,      // Their states stay in the cache while the weights go by
  PIECE_PRODUCTS = 1 << 15 // Less work is not worth a worker
};

WeightSource gate_weights(OperandType type, const void *weights, int gates, int64_t hidden_size,
                          int64_t depth) {
  WeightSource source = matrix_source(type, (MatrixView){weights, 1, depth}, depth, hidden_size);
  source.groups = gates;
  return source;
}

// States have rows of `padded` floats, and products rows of `padded` for each gate.
typedef struct {
  const Recurrence *job;
  const GemmKernels *gemm;
  void (*multiply)(const GemmBlock *block); // By the hidden state's weights
  int64_t weight_size;
  int gates;
  int64_t padded, entry_pieces, unit_pieces;
  const float *extra;
  float *from_input, *from_hidden, *previous, *hidden, *cell_state;

  // The current phase multiplies `factor` for some gates, and then calls `finish`.
  int64_t step;
  const float *factor;
  int first_gate, gate_count;
  void (*finish)(const CellStep *step);
  float *result;
} Layer;

static void multiply_columns(const Layer *layer, int64_t entry, int64_t entries, int64_t column,
                             int64_t columns) {
  int64_t depth = layer->job->hidden_size, stride = layer->gates * layer->padded;
  int64_t run = (int64_t)RUN_PANELS * layer->gemm->panel_width, runs = ceil_div(columns, run);
  const char *panels = ((const Packed *)layer->job->hidden_weights)->parts[0];
  GemmBlock block = {entries,
                     .depth = depth,
                     .a = layer->factor + entry * layer->padded,
                     .a_stride = layer->padded,
                     .b_panel_stride = depth * layer->gemm->panel_width,
                     .c_stride = stride};
  for (int64_t i = 0; i < runs; i++) {
    int64_t skipped = (layer->step % 2 ? runs - 1 - i : i) * run;
    block.columns = min_i64(run, columns - skipped);
    block.b = (const float *)(panels + (column + skipped) * depth * layer->weight_size);
    block.c = layer->from_hidden + entry * stride + column + skipped;
    layer->multiply(&block);
  }
}

static void finish_entry(const Layer *layer, int64_t entry, int64_t unit, int64_t units) {
  const Recurrence *job = layer->job;
  int64_t state = entry * layer->padded + unit, stride = layer->gates * layer->padded;
  if (layer->step >= recurrence_length(job, entry)) {
    memcpy(layer->result + state, layer->previous + state, units * sizeof(float));
    return;
  }
  int64_t time = recurrence_time(job, entry, layer->step);
  layer->finish(&(CellStep){
      &job->cell, units, layer->padded,
      layer->from_input + recurrence_input_row(job, entry, time) * stride + unit,
      layer->from_hidden + entry * stride + unit, layer->extra ? layer->extra + unit : NULL,
      layer->previous + state, layer->result + state, layer->cell_state + state});
  if (job->output && layer->result == layer->hidden)
    memcpy((float *)job->output + time * job->output_step_stride +
               entry * job->output_batch_stride + unit,
           layer->hidden + state, min_i64(units, job->hidden_size - unit) * sizeof(float));
}

static void run_piece(void *context, int64_t index, int worker) {
  const Layer *layer = context;
  int64_t width = layer->gemm->panel_width, panels = layer->padded / width,
          batch = layer->job->batch;
  int64_t down = index % layer->entry_pieces, across = index / layer->entry_pieces;
  int64_t entry = batch * down / layer->entry_pieces;
  int64_t entries = batch * (down + 1) / layer->entry_pieces - entry;
  int64_t unit = panels * across / layer->unit_pieces * width;
  int64_t units = panels * (across + 1) / layer->unit_pieces * width - unit;
  if (units == layer->padded) {
    multiply_columns(layer, entry, entries, layer->first_gate * units, layer->gate_count * units);
  } else {
    for (int i = 0; i < layer->gate_count; i++) {
      int gate = layer->first_gate + (layer->step % 2 ? layer->gate_count - 1 - i : i);
      multiply_columns(layer, entry, entries, gate * layer->padded + unit, units);
    }
  }
  for (int64_t i = 0; i < entries; i++)
    finish_entry(layer, entry + i, unit, units);
}

static void run_phase(Pool *pool, Layer *layer, const float *factor, int first_gate, int gate_count,
                      void (*finish)(const CellStep *step), float *result) {
  layer->factor = factor;
  layer->first_gate = first_gate;
  layer->gate_count = gate_count;
  layer->finish = finish;
  layer->result = result;
  pool_run(pool, layer->entry_pieces * layer->unit_pieces, run_piece, layer);
}

// Zeros if `rows` is NULL.
static float *padded_rows(Arena *arena, const Layer *layer, const float *rows, int64_t count,
                          int64_t stride) {
  float *copy = NEW_BUFFER(arena, float, count * layer->padded);
  memset(copy, 0, count * layer->padded * sizeof(float));
  for (int64_t i = 0; rows && i < count; i++)
    memcpy(copy + i * layer->padded, rows + i * stride, layer->job->hidden_size * sizeof(float));
  return copy;
}

// Quantizes the dense rows with one scale, and multiplies them into rows of padded gates.
static void multiply_quantized(Pool *pool, Arena *scratch, const Layer *layer,
                               IntegerProduct product, const float *from, float *to) {
  const int64_t count = product.rows * integer_format(product.weights)->depth,
                hidden = layer->job->hidden_size;
  float low = 0, high = 0;
  if (count) {
    reduce_kernels()->rows(FOLD_MINIMUM, from, 1, count, &low);
    reduce_kernels()->rows(FOLD_MAXIMUM, from, 1, count, &high);
  }
  product.format = dynamic_format(low, high);
  uint8_t *levels = NEW_BUFFER(scratch, uint8_t, count);
  const float zero = (float)product.format.zero;
  quantize_kernels()->quantize(&(ByteScale){&product.format.scale, &zero}, from, levels, count);
  product.input = levels;
  const int64_t gates = product.rows * layer->gates;
  float *dense = hidden == layer->padded ? to : NEW_BUFFER(scratch, float, (gates * hidden));
  product.result =
      (IntegerResult){RESULT_FLOATS, dense, layer->gates * hidden, product.result.epilogue};
  integer_multiply(pool, scratch, &product);
  for (int64_t gate = 0; dense != to && gate < gates; gate++) {
    memcpy(to + gate * layer->padded, dense + gate * hidden, hidden * sizeof(float));
    memset(to + gate * layer->padded + hidden, 0, (layer->padded - hidden) * sizeof(float));
  }
}

// The steps that no sequence has are left out of the scale. `bias` has padded gates.
static void multiply_quantized_input(Pool *pool, Arena *scratch, const Layer *layer, float *bias) {
  const Recurrence *job = layer->job;
  IntegerProduct product = job->quantized[0];
  for (int64_t entry = 0; entry < job->batch; entry++)
    product.rows = max_i64(product.rows, recurrence_length(job, entry) * job->batch);
  for (int gate = 1; gate < layer->gates; gate++)
    memmove(bias + gate * job->hidden_size, bias + gate * layer->padded,
            job->hidden_size * sizeof(float));
  product.result.epilogue.bias = bias;
  multiply_quantized(pool, scratch, layer, product, job->input, layer->from_input);
}

// A sequence that has ended counts as zeros in the scale. Resets `scratch`.
static void step_quantized(Pool *pool, Arena *scratch, Layer *layer) {
  const Recurrence *job = layer->job;
  const int64_t hidden = job->hidden_size;
  float *states = NEW_ARRAY(scratch, float, (job->batch * hidden));
  for (int64_t entry = 0; entry < job->batch; entry++)
    if (layer->step <= recurrence_length(job, entry))
      memcpy(states + entry * hidden, layer->previous + entry * layer->padded,
             hidden * sizeof(float));
  IntegerProduct product = job->quantized[1];
  product.rows = job->batch;
  multiply_quantized(pool, scratch, layer, product, states, layer->from_hidden);
  layer->finish = cell_kernels()->update;
  layer->result = layer->hidden;
  for (int64_t entry = 0; entry < job->batch; entry++)
    finish_entry(layer, entry, 0, layer->padded);
  arena_reset(scratch);
}

// Also finds `extra`, since the second bias of a candidate may have to wait for the reset gate.
static void multiply_input(Pool *pool, Arena *scratch, Layer *layer) {
  const Recurrence *job = layer->job;
  int64_t hidden = job->hidden_size, columns = layer->gates * layer->padded;
  float *bias = padded_rows(scratch, layer, job->bias, 2 * (int64_t)layer->gates, hidden);
  int64_t merged = columns;
  if (job->cell.kind == CELL_GRU && job->cell.linear_before_reset) {
    merged -= layer->padded;
    layer->extra = bias + columns + merged;
  }
  for (int64_t i = 0; i < merged; i++)
    bias[i] += bias[columns + i];
  if (job->peepholes) layer->extra = padded_rows(scratch, layer, job->peepholes, 3, hidden);

  int64_t rows = saturating_mul(job->steps, job->batch);
  layer->from_input = NEW_BUFFER(scratch, float, saturating_mul(rows, columns));
  if (job->quantized) {
    multiply_quantized_input(pool, scratch, layer, bias);
    return;
  }
  gemm(pool, scratch,
       &(Gemm){.rows = rows,
               .columns = columns,
               .depth = job->input_size,
               .a = {job->input, job->input_size, 1},
               .weights = job->input_weights,
               .c = layer->from_input,
               .c_stride = columns,
               .epilogue.bias = bias});
}

static void store_final_states(const Layer *layer) {
  const Recurrence *job = layer->job;
  const float *states[] = {layer->previous, layer->cell_state};
  for (int i = 0; i < COUNT_OF(states); i++)
    for (int64_t entry = 0; job->final[i] && entry < job->batch; entry++) {
      float *final = (float *)job->final[i] + entry * job->state_stride;
      if (recurrence_length(job, entry) == 0)
        memset(final, 0, job->hidden_size * sizeof(float));
      else
        memcpy(final, states[i] + entry * layer->padded, job->hidden_size * sizeof(float));
    }
}

void recur_floats(Pool *pool, Arena *scratch, const Recurrence *job) {
  if (job->batch == 0 || job->hidden_size == 0) return;
  const OperandType type = job->quantized ? OPERAND_INT8 : packed_type(job->hidden_weights);
  Layer layer = {.job = job,
                 .gemm = gemm_kernels(),
                 .multiply = type == OPERAND_F16    ? half_kernels()->multiply_float16
                             : type == OPERAND_BF16 ? half_kernels()->multiply_bfloat16
                                                    : gemm_kernels()->multiply,
                 .weight_size = type == OPERAND_F32 ? 4 : 2,
                 .gates = cell_gates(job->cell.kind)};
  int64_t panels = ceil_div(job->hidden_size, layer.gemm->panel_width), batch = job->batch;
  layer.padded = panels * layer.gemm->panel_width;
  multiply_input(pool, scratch, &layer);
  layer.from_hidden = padded_rows(scratch, &layer, NULL, batch * layer.gates, 0);
  layer.previous =
      padded_rows(scratch, &layer, job->initial[HIDDEN_STATE], batch, job->state_stride);
  layer.cell_state =
      padded_rows(scratch, &layer, job->initial[CELL_STATE], batch, job->state_stride);
  layer.hidden = padded_rows(scratch, &layer, NULL, batch, 0);
  bool resets_first = job->cell.kind == CELL_GRU && !job->cell.linear_before_reset;
  float *reset = resets_first ? padded_rows(scratch, &layer, NULL, batch, 0) : NULL;

  int64_t products = saturating_mul(batch * layer.padded, layer.gates * job->hidden_size);
  int64_t workers = clamp_i64(products / PIECE_PRODUCTS, 1, pool_size(pool));
  layer.unit_pieces = min_i64(workers, panels);
  layer.entry_pieces =
      clamp_i64(workers / layer.unit_pieces, ceil_div(batch, PIECE_ENTRIES), batch);

  const CellKernels *kernels = cell_kernels();
  Arena *passing = job->quantized ? arena_child(scratch) : NULL;
  for (layer.step = 0; layer.step < job->steps; layer.step++) {
    if (job->quantized) {
      step_quantized(pool, passing, &layer);
    } else if (resets_first) {
      run_phase(pool, &layer, layer.previous, 0, 2, kernels->reset, reset);
      run_phase(pool, &layer, reset, 2, 1, kernels->update, layer.hidden);
    } else {
      run_phase(pool, &layer, layer.previous, 0, layer.gates, kernels->update, layer.hidden);
    }
    float *spare = layer.previous;
    layer.previous = layer.hidden;
    layer.hidden = spare;
  }
  store_final_states(&layer);
}
