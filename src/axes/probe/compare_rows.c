#include "axes/probe/compare_rows.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "tensor/convert.h"

enum { BLOCK = 256 };

typedef struct {
  double tolerance, typical; // An element may be off by tolerance * (its magnitude + typical)
  int64_t finite, wrong, first_wrong_row;
  double worst; // Of all errors, also those that are tolerated
} Tally;

static Dim sampled_size(const Symbol *symbol, Dim itself, void *sizes) {
  const int64_t *size = sizes && symbol->name ? map_get(sizes, symbol->name) : NULL;
  return size ? dim_of(*size) : itself;
}

// Where the trace was lost: the axis that changed, or else the first that could hold the rows.
static int guess_axis(const Reference *reference, const Tensor *result) {
  const Tensor *chunk = reference->chunks.items[0];
  const Declared *declared = reference->output->declared;
  for (int axis = 0; declared && declared->rank == chunk->rank && axis < chunk->rank; axis++)
    if (is_batch_symbol(reference->trace->subject, declared->axes[axis].symbol)) return axis;
  for (int axis = 0; axis < chunk->rank && result->rank == chunk->rank; axis++)
    if (result->dims[axis] != chunk->dims[axis]) return axis;
  for (int axis = 0; axis < chunk->rank; axis++)
    if (chunk->dims[axis] == reference->chunk_rows) return axis;
  return chunk->rank ? 0 : EXTRA_AXIS;
}

bool may_round_otherwise(const Trace *trace, bool is_repaired) {
  if (trace->obstacles.count) return false;
  if (has_row_scales(trace)) return is_repaired;
  FOR_EACH_NODE(node, trace->subject->working->graph)
    if (node_is(node, "QuantizeLinear") || !strncmp(node->op_type, "QLinear", 7)) return true;
  return false;
}

static Tally start_tally(const Reference *reference) {
  const Tensor *chunk = reference->chunks.items[0];
  Tally tally = {type_in(chunk->type, TYPES_FLOAT) ? 1e-3 : 0};
  if (type_in(chunk->type, TYPES_HALF))
    tally.tolerance = reference->trace->obstacles.count ? 1e-2 : 5e-2;
  if (reference->allows_rounding && chunk->type != TYPE_BOOL) tally.tolerance = 5e-2;
  int64_t step = chunk->count / 4096 + 1, counted = 0;
  for (int64_t i = 0; chunk->type != TYPE_STRING && i < chunk->count; i += step) {
    double magnitude = fabs(tensor_real_at(chunk, i));
    // Masked scores are huge, and say nothing about the rest.
    if (magnitude < 1e30) tally.typical += magnitude, counted++;
  }
  tally.typical /= (double)max_i64(counted, 1);
  return tally;
}

static void tally_strings(Tally *tally, const String *want, const String *got, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    tally->wrong += want[i].size != got[i].size ||
                    (want[i].size && memcmp(want[i].bytes, got[i].bytes, want[i].size) != 0);
  tally->finite += count;
}

static void tally_run(Tally *tally, const Tensor *want, int64_t want_start, const Tensor *got,
                      int64_t got_start, int64_t length) {
  if (want->type == TYPE_STRING) {
    tally_strings(tally, (const String *)want->data + want_start,
                  (const String *)got->data + got_start, length);
    return;
  }
  double a[BLOCK], b[BLOCK];
  for (int64_t done = 0; done < length; done += BLOCK) {
    int64_t count = min_i64(BLOCK, length - done);
    convert_elements(want->type, want->data, want_start + done, TYPE_F64, a, 0, count);
    convert_elements(got->type, got->data, got_start + done, TYPE_F64, b, 0, count);
    for (int64_t i = 0; i < count; i++) {
      double error = fabs(a[i] - b[i]);
      tally->finite += isfinite(a[i]);
      if (a[i] == b[i] || (isnan(a[i]) && isnan(b[i]))) continue;
      tally->worst = fmax(tally->worst, error);
      if (isfinite(error) && error <= tally->tolerance * (fabs(a[i]) + tally->typical)) continue;
      tally->wrong++;
    }
  }
}

// The tensors are taken as [blocks, rows, the rest].
static Tally tally_rows(const Reference *reference, const Tensor *result, int64_t blocks,
                        int64_t first, int64_t rows) {
  Tally tally = start_tally(reference);
  int64_t size = reference->chunk_rows, length = result->count / blocks / rows;
  for (int64_t row = 0; row < rows; row++) {
    int64_t source = (first + row) % (size * reference->chunks.count);
    if (!tally.wrong) tally.first_wrong_row = row;
    for (int64_t block = 0; block < blocks; block++)
      tally_run(&tally, reference->chunks.items[source / size],
                (block * size + source % size) * length, result, (block * rows + row) * length,
                length);
  }
  return tally;
}

static Tensor wanted_shape(const Reference *reference, int axis, int64_t rows) {
  Tensor shape = *reference->chunks.items[0];
  if (axis == EXTRA_AXIS && shape.rank < MAX_RANK) {
    memmove(shape.dims + 1, shape.dims, shape.rank++ * sizeof *shape.dims);
    shape.dims[axis = 0] = reference->chunk_rows;
  }
  if (axis >= 0) shape.dims[axis] = shape.dims[axis] / reference->chunk_rows * rows;
  return shape;
}

Trial compare_rows(Arena *arena, const Reference *reference, const Tensor *result, int64_t first,
                   int64_t rows) {
  const Trace *trace = reference->trace;
  const Tensor *chunk = reference->chunks.items[0];
  const char *name = printable(arena, reference->output->name);
  Flow flow = trace->flows[reference->output->value->id];
  const bool is_lost = flow.kind == FLOW_LOST;
  if (is_lost) flow = (Flow){FLOW_ROWS, guess_axis(reference, result), .outer = dim_of(1)};
  Dim outer = dim_substitute(flow.outer, sampled_size, trace->subject->samples);
  if (flow.kind != FLOW_ROWS || outer.is_symbolic || chunk->kind != KIND_TENSOR ||
      flow.axis >= chunk->rank || type_in(chunk->type, TYPES_COMPLEX))
    return (Trial){OUTCOME_ACCEPTED};

  for (int i = 0; i < reference->chunks.count; i++)
    if (!tensor_same_shape(reference->chunks.items[i], chunk))
      return (Trial){OUTCOME_WRONG,
                     arena_format(arena, "the size of output \"%s\" depends on the data", name)};
  Tensor wanted = wanted_shape(reference, flow.axis, rows);
  // The model as it is has no axis for its one row.
  bool is_own_shape = flow.axis == EXTRA_AXIS && rows == 1 && tensor_same_shape(result, chunk);
  bool divides = flow.axis < 0 || chunk->dims[flow.axis] % reference->chunk_rows == 0;
  if (!divides || result->type != chunk->type ||
      !(is_own_shape || tensor_same_shape(result, &wanted)))
    return (Trial){OUTCOME_WRONG, arena_format(arena, "output \"%s\" is %s, but should be %s", name,
                                               dims_format(arena, result->dims, result->rank),
                                               dims_format(arena, wanted.dims, wanted.rank))};
  if (result->count == 0) return (Trial){is_lost ? OUTCOME_ACCEPTED : OUTCOME_RIGHT};

  int64_t blocks = dims_product(chunk->dims, 0, max_i64(flow.axis, 0)) * outer.value;
  Tally tally = tally_rows(reference, result, max_i64(blocks, 1), first, rows);
  const double deviation =
      type_in(chunk->type, TYPES_FLOAT) && tally.typical > 0 ? tally.worst / tally.typical : 0;
  if (!tally.wrong)
    return (Trial){tally.finite ? OUTCOME_RIGHT : OUTCOME_ACCEPTED, NULL, deviation};
  return (Trial){OUTCOME_WRONG,
                 arena_format(arena, "output \"%s\" is off by up to %.3g, from row %" PRId64 " on",
                              name, tally.worst, tally.first_wrong_row),
                 deviation};
}
