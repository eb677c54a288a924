// The prompt is run once for each entry, and what it leaves is then spread over the entry's beams.
// After that a beam stays in the row of its parent's caches, so only one that forks is copied.
#include "ops/generation/decoder.h"

#include <inttypes.h>
#include <string.h>

#include "ops/movement/copy.h"
#include "tensor/convert.h"

struct Decoder {
  RunContext *ctx;
  const DecoderLayout *layout;
  DecoderStart start;
  int64_t entries, rows;
  const Tensor **inputs, **results;
  const Tensor **homes; // By result, for fixed caches
  const Tensor *logits;
  int64_t width;

  bool is_spread;
  int64_t *places, *old_places; // By row of the search: its row in the tensors
  bool *is_taken;               // By row of the tensors
  // What is rewritten at every step, with room for the longest sequences
  Tensor *tokens, *mask, *past_length;
};

// Inputs are constant to the bodies, but these are the decoder's own, or a body's last results.
static Tensor *own_input(const Decoder *decoder, int index) {
  return (Tensor *)decoder->inputs[index];
}

static Tensor *new_zeros(const Decoder *decoder, ElementType type, int rank, const int64_t *dims) {
  Tensor *zeros = tensor_new(decoder->ctx->scratch, type, rank, dims);
  if (zeros->count) memset(zeros->data, 0, (size_t)tensor_bytes(zeros));
  return zeros;
}

static void set_columns(Tensor *matrix, int64_t columns) {
  matrix->dims[1] = columns;
  matrix->count = matrix->dims[0] * columns;
}

// Copies the first `length` positions of a row, or as many as there are.
static void copy_row(Pool *pool, const Tensor *from, int64_t from_row, Tensor *to, int64_t to_row,
                     int64_t length) {
  const int row_axis = feed_row_axis(from->rank), length_axis = feed_length_axis(from->rank);
  int64_t from_strides[MAX_RANK], to_strides[MAX_RANK];
  dims_strides(from->dims, from->rank, from_strides);
  dims_strides(to->dims, to->rank, to_strides);
  if (!from->count || !to->count) return;
  StridedCopy copy;
  copy_begin(&copy, from_row * from_strides[row_axis], to_row * to_strides[row_axis]);
  for (int axis = 0; axis < from->rank; axis++) {
    const int64_t size = min_i64(from->dims[axis], to->dims[axis]);
    if (axis != row_axis)
      copy_add_axis(&copy, axis == length_axis ? min_i64(size, length) : size, from_strides[axis],
                    to_strides[axis]);
  }
  strided_copy(pool, &copy, from, to);
}

// Each row `times` over, with room for `length` positions.
static Tensor *repeat_rows(const Decoder *decoder, const Tensor *tensor, int64_t times,
                           int64_t length) {
  Tensor shape = *tensor;
  const int row_axis = feed_row_axis(shape.rank), length_axis = feed_length_axis(shape.rank);
  shape.dims[row_axis] *= times;
  shape.dims[length_axis] = length;
  Tensor *repeated = length > tensor->dims[length_axis]
                         ? new_zeros(decoder, shape.type, shape.rank, shape.dims)
                         : tensor_new(decoder->ctx->scratch, shape.type, shape.rank, shape.dims);
  for (int64_t row = 0; row < shape.dims[row_axis]; row++)
    copy_row(decoder->ctx->pool, tensor, row / times, repeated, row, length);
  return repeated;
}

static int64_t rows_now(const Decoder *decoder) {
  return decoder->is_spread ? decoder->rows : decoder->entries;
}

// Makes a body's result an input of the decoder, if it is what decoder_infer took for granted.
static Status accept_feed(Decoder *decoder, int index, const Tensor *result) {
  const Feed *feed = &decoder->layout->feeds[index];
  Tensor wanted = feed->shape;
  const int length_axis = feed_length_axis(wanted.rank);
  wanted.dims[feed_row_axis(wanted.rank)] = rows_now(decoder);
  if (feed[-1].kind == feed->kind)
    wanted.dims[length_axis] = decoder->inputs[index - 1]->dims[length_axis];
  bool fits =
      result->kind == KIND_TENSOR && result->type == wanted.type && result->rank == wanted.rank;
  for (int axis = 0; fits && axis < wanted.rank; axis++)
    fits = wanted.dims[axis] < 0 || wanted.dims[axis] == result->dims[axis];
  decoder->inputs[index] = result;
  if (fits) return OK;
  Arena *scratch = decoder->ctx->scratch;
  return fail(RUN_FAILED, "a body gives %s %s for the decoder's input %d, which must be %s %s",
              type_name(result->type), dims_format(scratch, result->dims, result->rank), index,
              type_name(wanted.type), dims_format(scratch, wanted.dims, wanted.rank));
}

static Status accept_feeds(Decoder *decoder, int first, const Tensor *const *results) {
  for (int i = 0; i < decoder->layout->cache_count; i++)
    TRY(accept_feed(decoder, first + i, results[i]));
  return OK;
}

static Status accept_logits(Decoder *decoder, const Tensor *logits) {
  const bool fits = logits->kind == KIND_TENSOR && type_in(logits->type, TYPES_FLOAT) &&
                    logits->rank == 3 && logits->count && logits->dims[0] == rows_now(decoder) &&
                    (!decoder->logits || logits->dims[2] == decoder->width);
  if (!fits)
    return fail(RUN_FAILED,
                "the logits are %s %s, but must be floats [%" PRId64
                ",tokens,vocabulary], with the same vocabulary at every step",
                type_name(logits->type),
                dims_format(decoder->ctx->scratch, logits->dims, logits->rank), rows_now(decoder));
  decoder->logits = logits;
  decoder->width = logits->dims[2];
  return OK;
}

// The beams have caches of their own, so the bodies are told that there is one beam to an entry.
static void feed_lengths(Decoder *decoder) {
  const int64_t one = 1, indirection[] = {rows_now(decoder), 1, decoder->start.max_length};
  for (int i = 0; i < decoder->layout->feed_count; i++) {
    const FeedKind kind = decoder->layout->feeds[i].kind;
    if (kind == FEED_PAST_LENGTH) decoder->inputs[i] = decoder->past_length;
    if (kind == FEED_BEAM_WIDTH)
      decoder->inputs[i] = tensor_of(decoder->ctx->scratch, TYPE_I32, 1, &one, &(int32_t){1});
    if (kind == FEED_INDIRECTION) decoder->inputs[i] = new_zeros(decoder, TYPE_I32, 3, indirection);
  }
}

static Status decode(Decoder *decoder, int body) {
  const DecoderLayout *layout = decoder->layout;
  const Tensor **results = decoder->results, **homes = decoder->homes;
  for (int i = 0; layout->has_fixed_caches && i < layout->cache_count; i++)
    homes[1 + i] = decoder->inputs[layout->first_cache + i];
  TRY(run_body_updating(decoder->ctx, body, decoder->inputs, homes, results));
  TRY(accept_logits(decoder, results[0]));
  for (int i = 1; layout->has_fixed_caches && i <= layout->cache_count; i++) {
    if (results[i]->type != homes[i]->type || !tensor_same_shape(results[i], homes[i]))
      return fail(RUN_FAILED,
                  "with a past length, the decoder's output %d must have the type and "
                  "shape of the cache that it continues",
                  i);
    copy_tensor(decoder->ctx->pool, results[i], (Tensor *)homes[i]);
    results[i] = homes[i];
  }
  return accept_feeds(decoder, layout->first_cache, results + 1);
}

// With empty caches, which have the heads of the cross caches if there are any.
static Status decode_prompt(Decoder *decoder, int body) {
  const DecoderLayout *layout = decoder->layout;
  decoder->inputs[0] = decoder->start.prompt;
  for (int i = layout->first_cache; i < layout->first_cache + layout->cache_count; i++) {
    Tensor shape = layout->feeds[i].shape;
    for (int axis = 0; layout->family != FAMILY_GPT && axis < shape.rank; axis++)
      if (shape.dims[axis] < 0)
        shape.dims[axis] = decoder->inputs[i + layout->cache_count]->dims[axis];
    shape.dims[feed_row_axis(shape.rank)] = decoder->entries;
    shape.dims[shape.rank - 2] = layout->has_fixed_caches ? decoder->start.max_length : 0;
    decoder->inputs[i] = new_zeros(decoder, shape.type, shape.rank, shape.dims);
  }
  feed_lengths(decoder);
  return decode(decoder, body);
}

// GPT hides all padding. T5 hides only what leads, since its end token may be the same.
static const Tensor *source_mask(const Decoder *decoder) {
  const Tensor *source = decoder->start.source;
  if (decoder->start.mask) return decoder->start.mask;
  Tensor *mask = tensor_new(decoder->ctx->scratch, TYPE_I32, 2, source->dims);
  int32_t *shows = mask->data;
  for (int64_t i = 0; i < source->count; i++)
    shows[i] = ((const int32_t *)source->data)[i] != decoder->start.padding ||
               (decoder->layout->family == FAMILY_T5 && i % source->dims[1] && shows[i - 1]);
  return mask;
}

enum { GPT_POSITIONS = 1, GPT_MASK };

// Padding has the position 0, and does not count.
static Status begin_gpt(Decoder *decoder) {
  const Tensor *prompt = decoder->start.prompt;
  Tensor *positions = new_zeros(decoder, TYPE_I32, 2, prompt->dims),
         *last = new_zeros(decoder, TYPE_I32, 2, (int64_t[]){decoder->entries, 1});
  int32_t *latest = last->data;
  for (int64_t entry = 0, i = 0; entry < decoder->entries; entry++) {
    latest[entry] = -1;
    for (; i < (entry + 1) * prompt->dims[1]; i++)
      if (((const int32_t *)prompt->data)[i] != decoder->start.padding)
        ((int32_t *)positions->data)[i] = ++latest[entry];
  }
  decoder->inputs[GPT_POSITIONS] = positions;
  decoder->inputs[GPT_MASK] = decoder->start.mask = source_mask(decoder);
  TRY(decode_prompt(decoder, decoder->layout->opening));
  decoder->inputs[GPT_POSITIONS] = last;
  return OK;
}

static Status begin_with_encoder(Decoder *decoder) {
  const DecoderLayout *layout = decoder->layout;
  const bool is_t5 = layout->family == FAMILY_T5;
  const Tensor *inputs[3] = {decoder->start.source, is_t5 ? source_mask(decoder) : NULL};
  inputs[1 + is_t5] = decoder->start.prompt;
  const Tensor **results = decoder->results;
  TRY(run_body(decoder->ctx, layout->opening, inputs, results));
  for (int i = 0; i < layout->first_cache; i++) {
    if (layout->feeds[i].kind == FEED_SOURCE) decoder->inputs[i] = inputs[0];
    if (layout->feeds[i].kind == FEED_MASK) decoder->inputs[i] = inputs[1];
    if (layout->feeds[i].kind == FEED_ENCODED) TRY(accept_feed(decoder, i, results[1]));
  }
  const int first_cross = layout->first_cache + layout->cache_count;
  if (!layout->opening_decodes) {
    TRY(accept_feeds(decoder, first_cross, results));
    return decode_prompt(decoder, layout->decoder);
  }
  TRY(accept_logits(decoder, results[0]));
  TRY(accept_feeds(decoder, layout->first_cache, results + 2));
  return accept_feeds(decoder, first_cross, results + 2 + layout->cache_count);
}

Status decoder_begin(RunContext *ctx, const DecoderLayout *layout, const DecoderStart *start,
                     Decoder **begun) {
  Arena *scratch = ctx->scratch;
  const int64_t entries = start->prompt->dims[0], rows = entries * start->beams;
  Decoder *decoder = *begun = NEW(scratch, Decoder);
  *decoder =
      (Decoder){.ctx = ctx,
                .layout = layout,
                .start = *start,
                .entries = entries,
                .rows = rows,
                .inputs = NEW_ARRAY(scratch, const Tensor *, layout->feed_count),
                .results = NEW_ARRAY(scratch, const Tensor *, 2 + 2 * layout->cache_count),
                .homes = NEW_ARRAY(scratch, const Tensor *, 1 + layout->cache_count),
                .places = NEW_ARRAY(scratch, int64_t, rows),
                .old_places = NEW_ARRAY(scratch, int64_t, rows),
                .is_taken = NEW_ARRAY(scratch, bool, rows),
                .tokens = tensor_new(scratch, TYPE_I32, 2, (int64_t[]){rows, start->max_length}),
                .past_length = tensor_of(scratch, TYPE_I32, 1, (int64_t[]){1}, &(int32_t){0})};
  for (int64_t row = 0; row < rows; row++)
    decoder->places[row] = row / start->beams;
  return layout->family == FAMILY_GPT ? begin_gpt(decoder) : begin_with_encoder(decoder);
}

static void spread_over_beams(Decoder *decoder) {
  const DecoderLayout *layout = decoder->layout;
  const int64_t beams = decoder->start.beams, capacity = decoder->start.max_length;
  for (int i = 1; i < layout->feed_count && layout->feeds[i].kind < FEED_PAST_LENGTH; i++) {
    if (is_shared_by_beams(layout, i)) continue;
    const Tensor *input = decoder->inputs[i];
    const int64_t length = input->dims[feed_length_axis(input->rank)];
    const bool is_fixed = layout->feeds[i].kind == FEED_CACHE && layout->has_fixed_caches;
    if (beams > 1 || (is_fixed && length != capacity))
      decoder->inputs[i] = repeat_rows(decoder, input, beams, is_fixed ? capacity : length);
  }
  if (layout->family == FAMILY_GPT)
    decoder->inputs[GPT_MASK] = decoder->mask =
        tensor_new(decoder->ctx->scratch, TYPE_I32, 2, decoder->tokens->dims);
  for (int64_t row = 0; row < decoder->rows; row++)
    decoder->places[row] = row;
  decoder->is_spread = true;
  feed_lengths(decoder);
}

// A parent's first child stays in its place, and the others move into those of the childless. The
// last entries go first, as their parents may be in an earlier one.
static void follow_parents(Decoder *decoder, const int64_t *parents, int64_t length) {
  const DecoderLayout *layout = decoder->layout;
  const int64_t beams = decoder->start.beams;
  int64_t *old = decoder->places, *places = decoder->places = decoder->old_places;
  decoder->old_places = old;
  memset(decoder->is_taken, false, (size_t)decoder->rows);
  for (int64_t row = 0; row < decoder->rows; row++) {
    const int64_t place = old[parents[row]];
    places[row] = place / beams == row / beams && !decoder->is_taken[place] ? place : -1;
    if (places[row] >= 0) decoder->is_taken[place] = true;
  }
  for (int64_t row = decoder->rows - 1; row >= 0; row--) {
    if (places[row] >= 0) continue;
    for (places[row] = row - row % beams; decoder->is_taken[places[row]];)
      places[row]++;
    decoder->is_taken[places[row]] = true;
    for (int i = layout->first_cache; i < layout->first_cache + layout->cache_count; i++)
      copy_row(decoder->ctx->pool, decoder->inputs[i], old[parents[row]], own_input(decoder, i),
               places[row], layout->has_fixed_caches ? length : INT64_MAX);
  }
}

// These are the same for all the beams of an entry.
static void advance_gpt(Decoder *decoder, int64_t length) {
  const Tensor *first = decoder->start.mask;
  const int64_t given = first->dims[1];
  int32_t *mask = decoder->mask->data, *positions = decoder->inputs[GPT_POSITIONS]->data;
  set_columns(decoder->mask, length);
  for (int64_t row = 0; row < decoder->rows; row++) {
    const int32_t *shows = (const int32_t *)first->data + row / decoder->start.beams * given;
    for (int64_t i = 0; i < length; i++)
      *mask++ = i < given ? shows[i] : 1;
    positions[row]++;
  }
}

Status decoder_step(Decoder *decoder, const int32_t *sequences, int64_t length,
                    const int64_t *parents) {
  const DecoderLayout *layout = decoder->layout;
  if (!decoder->is_spread)
    spread_over_beams(decoder);
  else if (decoder->start.beams > 1)
    follow_parents(decoder, parents, length - 1);

  const int64_t count = layout->takes_all_tokens ? length : 1;
  set_columns(decoder->tokens, count);
  for (int64_t row = 0; row < decoder->rows; row++)
    memcpy((int32_t *)decoder->tokens->data + decoder->places[row] * count,
           sequences + row * decoder->start.max_length + length - count,
           (size_t)count * sizeof *sequences);
  decoder->inputs[0] = decoder->tokens;
  *(int32_t *)decoder->past_length->data = (int32_t)length - 1;
  if (layout->family == FAMILY_GPT) advance_gpt(decoder, length);
  return decode(decoder, layout->decoder);
}

int64_t decoder_width(const Decoder *decoder) { return decoder->width; }

void decoder_read_logits(const Decoder *decoder, int64_t row, float *logits, int64_t count) {
  const Tensor *all = decoder->logits;
  const int64_t last_token = (decoder->places[row] + 1) * all->dims[1] - 1;
  convert_elements(all->type, all->data, last_token * decoder->width, TYPE_F32, logits, 0, count);
}
