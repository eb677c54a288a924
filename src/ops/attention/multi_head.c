// com.microsoft's Attention and QAttention, which project their input themselves, and
// MultiHeadAttention and DecoderMaskedMultiHeadAttention. Our BeamAttention is a MultiHeadAttention
// without a past, whose keys and values each serve several consecutive entries of the queries.
#include <inttypes.h>

#include "kernels/matmul/gemm.h"
#include "ops/attention/attend.h"
#include "ops/movement/copy.h"
#include "ops/movement/operands.h"
#include "ops/quantized/byte_operands.h"
#include "tensor/convert.h"

// Where an operator has the inputs that all share.
typedef struct {
  int padding, bias, past_length;
} MaskInputs;

typedef struct {
  int64_t heads;
  float scale, masked_score;
  bool causal;
  const Node *node;
  MaskInputs masks;
  int past; // The input with the keys of the cache
  // Of the two that take their queries, keys and values as they are
  int input_bias, beam_width, beams;
  bool shares_keys;   // It is a BeamAttention
  bool packs_columns; // Packed operands are [batch, row, operand, head, column], in three axes
  // Of Attention and QAttention
  QuantizedProduct quantized;
  Integers widths; // Of the queries, keys and values
  const Packed *packed_weights;
} MultiHead;

static Status parse_multi_head(ParseContext *ctx, MultiHead *op) {
  op->node = ctx->node;
  parse_require(ctx, "num_heads");
  op->heads = parse_bounded(ctx, "num_heads", 1, 1, INT32_MAX);
  op->scale = parse_real(ctx, "scale", 0);
  op->masked_score = parse_real(ctx, "mask_filter_value", -10000);
  if (!op->packs_columns) op->causal = parse_flag(ctx, "unidirectional", false);
  return require_result(ctx->node);
}

// The cache's length after this step, and how many keys are in it. With the input
// past_sequence_length, the cache keeps its size and is only partly filled.
static Status infer_lengths(InferContext *ctx, int index, Dim added, Dim *length, Dim *keys) {
  if (!infer_input(ctx, index)) {
    *keys = *length = dim_add(*length, added);
    return OK;
  }
  const Dim *values;
  int count;
  TRY(require_scalar(ctx, index));
  TRY(infer_values(ctx, index, 1, &values, &count));
  Dim kept = values && dim_is_of_sizes(*values) ? *values : infer_unknown(ctx);
  *keys = dim_add(kept, added);
  if (kept.is_symbolic || added.is_symbolic || length->is_symbolic) return OK;
  Status status = require_length(kept.value, length->value - added.value);
  return status_from_input(status_prefix(status, "past_sequence_length: "),
                           ctx->node->inputs[index]);
}

static Status check_masks(InferContext *ctx, MaskInputs at, HeadsShape scores) {
  const Fact *padding = infer_input(ctx, at.padding), *bias = infer_input(ctx, at.bias);
  TRY(require_same_type(ctx, at.bias, 0));
  TRY(require_rank(ctx, at.bias, 4, 4));
  if (bias)
    TRY(require_equal(ctx, bias->dims[3], scores.columns,
                      "the bias's width and the number of keys"));
  TRY(require_broadcast_to(ctx, at.bias, 4,
                           (Dim[]){scores.batch, scores.heads, scores.rows, scores.columns}));
  if (!padding) return OK;
  TRY(require_type(ctx, at.padding, TYPES_INDEX));
  TRY(require_rank(ctx, at.padding, 1, 3));
  if (padding->rank == 2)
    return require_broadcast_to(ctx, at.padding, 2, (Dim[]){scores.batch, scores.columns});
  if (padding->rank == 3)
    return require_shape(ctx, at.padding, 3, (Dim[]){scores.batch, scores.rows, scores.columns});
  // Each entry's end; then perhaps its start, or the offsets that only packed kernels use.
  Dim count = padding->dims[0];
  if (dim_equal(count, dim_mul(scores.batch, dim_of(2))) ||
      dim_equal(count, dim_add(dim_mul(scores.batch, dim_of(3)), dim_of(2))))
    return OK;
  return require_equal(ctx, scores.batch, count, "the batch size and the number of lengths");
}

// The padding mask as terms to add. They are finite, so a query with only padding sees all of it.
static Heads padding_terms(RunContext *ctx, const MultiHead *op, const Tensor *mask, int64_t batch,
                           int64_t keys) {
  if (!mask) return (Heads){0};
  const int64_t *given = tensor_as(ctx->scratch, mask, TYPE_I64)->data;
  int64_t dims[] = {mask->rank == 1 ? batch : mask->dims[0], 1, mask->rank == 3 ? mask->dims[1] : 1,
                    keys};
  Tensor *terms = tensor_new(ctx->scratch, TYPE_F32, 4, dims);
  int64_t width = mask->dims[mask->rank - 1];
  float *term = terms->data;
  bool hides = false;
  for (int64_t row = 0; row < dims[0] * dims[2]; row++) {
    int64_t first = mask->rank == 1 && width == 2 * batch ? given[batch + row] : 0;
    for (int64_t key = 0; key < keys; key++) {
      bool shows = mask->rank == 1 ? key >= first && key < given[row]
                                   : given[row * width + (width == 1 ? 0 : key)] > 0;
      *term++ = shows ? 0 : op->masked_score;
      hides |= !shows;
    }
  }
  return hides ? heads_broadcast(terms) : (Heads){0};
}

// Appends the job's keys and values to the caches, and makes it read those, with the masks.
static void attach_caches(RunContext *ctx, const MultiHead *op, const Heads *past,
                          const Heads *present, AttentionJob *job) {
  const MaskInputs at = op->masks;
  const Tensor *length = run_input(ctx, at.past_length);
  job->offset = length ? tensor_integer_at(length, 0) : past->rows;
  job->key = heads_append(ctx, past[0], job->offset, job->key, present[0]);
  job->value = heads_append(ctx, past[1], job->offset, job->value, present[1]);
  job->output = heads_of(ctx->outputs[0], op->heads);
  job->masks[0] =
      padding_terms(ctx, op, run_input(ctx, at.padding), job->query.batch, job->key.rows);
  job->masks[1] = heads_broadcast(run_input(ctx, at.bias));
  job->scale = op->scale;
  job->causal = op->causal && job->query.rows > 1;
}

static void lanes_masks(Lanes *lanes, MaskInputs at, unsigned others) {
  const Fact *padding = at.padding < lanes->input_count ? lanes->inputs[at.padding] : NULL;
  bool is_per_entry =
      padding && (padding->rank > 1 || !dim_differs(padding->dims[0], lanes->inputs[0]->dims[0]));
  lane_batch(lanes, others | INPUT_BIT(at.bias) | (is_per_entry ? INPUT_BIT(at.padding) : 0));
}

enum { WEIGHTS = 1, PROJECTION_BIAS, PROJECTED_PAST = 4 };
static const QuantizedInputs quantized_projection = {
    WEIGHTS, {6, 7}, {3, 4}, NO_PLACE, PROJECTION_BIAS};

static Status parse_projecting(ParseContext *ctx, void *state) {
  MultiHead *op = state;
  op->masks = ctx->variant ? (MaskInputs){5, NO_PLACE, NO_PLACE} : (MaskInputs){3, 5, 6};
  op->past = ctx->variant ? 8 : PROJECTED_PAST;
  if (ctx->variant) parse_quantized_product(ctx, &op->quantized);
  op->widths = parse_integers(ctx, "qkv_hidden_sizes");
  if (op->widths.count != 0 &&
      (op->widths.count != 3 || op->widths.items[0] != op->widths.items[1] ||
       op->widths.items[0] <= 0 || op->widths.items[2] <= 0))
    return fail(INVALID_MODEL,
                "qkv_hidden_sizes must be three positive sizes, the first two equal");
  if (parse_flag(ctx, "do_rotary", false)) return fail(UNSUPPORTED, "do_rotary is not supported");
  if (!ctx->variant) parse_ignore(ctx, "rotary_embedding_dim");
  bool has_length = node_input(ctx->node, op->masks.past_length) != NULL;
  if (parse_flag(ctx, "past_present_share_buffer", false) != has_length)
    return fail(INVALID_MODEL, "past_present_share_buffer and past_sequence_length go together");
  return parse_multi_head(ctx, op);
}

// Gives the type of the results.
static Status check_projection(InferContext *ctx, const MultiHead *op, ElementType *type) {
  *type = ctx->inputs[0]->type;
  TRY(require_rank(ctx, WEIGHTS, 2, 2));
  if (!type_in(*type, TYPES_BYTE)) {
    TRY(require_stored_type(ctx, op->past, 0));
    return require_same_types(ctx, INPUT_BIT(WEIGHTS) | INPUT_BIT(PROJECTION_BIAS), 0);
  }
  TRY(check_quantized_inputs(ctx, &quantized_projection, TYPES_BYTE, type));
  TRY(require_same_type(ctx, op->past, quantized_projection.scales[1]));
  return check_column_parameters(ctx, &quantized_projection, ctx->inputs[WEIGHTS]->dims[1]);
}

static Status infer_projecting(InferContext *ctx, const void *state) {
  const MultiHead *op = state;
  const Fact *input = ctx->inputs[0], *weights = ctx->inputs[WEIGHTS],
             *past = infer_input(ctx, op->past);
  ElementType type;
  TRY(check_projection(ctx, op, &type));
  TRY(require_rank(ctx, 0, 3, 3));
  TRY(require_rank(ctx, op->past, 5, 5));
  Dim key_width =
      op->widths.count ? dim_of(op->widths.items[0]) : dim_floor_div(weights->dims[1], dim_of(3));
  Dim value_width = op->widths.count ? dim_of(op->widths.items[2]) : key_width, key_size;
  Dim width = dim_add(dim_mul(key_width, dim_of(2)), value_width);
  TRY(require_shape(ctx, WEIGHTS, 2, (Dim[]){input->dims[2], width}));
  TRY(require_shape(ctx, PROJECTION_BIAS, 1, &width));
  HeadsShape shape = {input->dims[0], dim_of(op->heads), input->dims[1]};
  TRY(head_size(key_width, op->heads, &key_size));
  TRY(head_size(value_width, op->heads, &shape.columns));
  infer_heads_output(ctx, 0, type, 3, shape);

  Dim cache[] = {dim_of(2), shape.batch, shape.heads, past ? past->dims[3] : dim_of(0), key_size};
  TRY(require_shape(ctx, op->past, 5, cache));
  if (past || node_output(ctx->node, 1))
    TRY(require_equal(ctx, key_width, value_width, "in a cache, the sizes of keys and values"));
  TRY(infer_lengths(ctx, op->masks.past_length, shape.rows, &cache[3], &shape.columns));
  infer_output_like(ctx, 1, past ? past->type : type, &(Fact){.rank = 5, .dims = cache});
  return check_masks(ctx, op->masks, shape);
}

static Status prepare_projecting(PrepareContext *ctx, void *state) {
  const Tensor *weights = prepare_constant(ctx, WEIGHTS);
  if (!weights || weights->rank != 2 || !weights->count || !type_in(weights->type, TYPES_SINGLE))
    return OK;
  WeightSource source =
      matrix_source(float_operand(weights->type), (MatrixView){weights->data, weights->dims[1], 1},
                    weights->dims[0], weights->dims[1]);
  source.may_pair = ctx->tuning.winograd;
  source.rounds = ctx->tuning.may_round && gains_from_rounding(&source);
  ((MultiHead *)state)->packed_weights = prepare_matrix(ctx, WEIGHTS, &source);
  return OK;
}

static Status prepare_quantized_projection(PrepareContext *ctx, void *state) {
  const Tensor *weights = prepare_constant(ctx, WEIGHTS);
  if (!weights || weights->rank != 2 || !weights->count || !type_in(weights->type, TYPES_BYTE))
    return OK;
  const WeightSource source = matrix_weights(weights, 0, false);
  prepare_integer_weights(ctx, &((MultiHead *)state)->quantized, &source);
  return OK;
}

static void project_levels(RunContext *ctx, const MultiHead *op, const Tensor *projected) {
  IntegerProduct product = describe_product(ctx, &op->quantized, projected, projected->dims[2]);
  const WeightSource source = matrix_weights(ctx->inputs[WEIGHTS], 0, false);
  if (!product.weights) product.weights = pack_for_one_run(ctx->pool, ctx->scratch, &source);
  product.rows = projected->dims[0] * projected->dims[1];
  integer_multiply(ctx->pool, ctx->scratch, &product);
}

static const Tensor *project(RunContext *ctx, const MultiHead *op) {
  const Tensor *input = ctx->inputs[0], *weights = ctx->inputs[WEIGHTS],
               *bias = run_input(ctx, PROJECTION_BIAS);
  int64_t depth = weights->dims[0], width = weights->dims[1];
  Tensor *projected =
      tensor_new(ctx->scratch, TYPE_F32, 3, (int64_t[]){input->dims[0], input->dims[1], width});
  if (type_in(input->type, TYPES_BYTE)) {
    project_levels(ctx, op, projected);
    return projected;
  }
  Gemm product = {.rows = input->dims[0] * input->dims[1],
                  .columns = width,
                  .depth = depth,
                  .a = {input->data, depth, 1},
                  .weights = op->packed_weights,
                  .b = {weights->data, width, 1},
                  .scale = 1,
                  .c = projected->data,
                  .c_stride = width,
                  .epilogue = {bias ? bias->data : NULL}};
  gemm(ctx->pool, ctx->scratch, &product);
  return projected;
}

static Status run_projecting(RunContext *ctx, const void *state) {
  const MultiHead *op = state;
  const Tensor *projected = project(ctx, op);
  int64_t value_width = ctx->outputs[0]->dims[2],
          key_width = (projected->dims[2] - value_width) / 2;
  AttentionJob job = {heads_within(projected, 0, op->heads, key_width / op->heads),
                      heads_within(projected, key_width, op->heads, key_width / op->heads),
                      heads_within(projected, 2 * key_width, op->heads, value_width / op->heads)};
  Heads past[2], present[2];
  for (int i = 0; i < 2; i++) {
    past[i] = heads_of(run_input(ctx, op->past), 0);
    present[i] = heads_of(run_output(ctx, 1), 0);
    past[i].start = i * past[i].batch * past[i].batch_stride;
    present[i].start = i * present[i].batch * present[i].batch_stride;
  }
  attach_caches(ctx, op, past, present, &job);
  attend_heads(ctx, &job);
  return OK;
}

static void lanes_projecting(Lanes *lanes, const void *state) {
  const MultiHead *op = state;
  lanes_masks(lanes, op->masks, INPUT_BIT(0));
  lane_input(lanes, 0, op->past, 1);
  lane_output(lanes, NO_LANE, 1, 0);
  lane_output(lanes, 0, 1, 1);
}

enum { QUERY, KEY, VALUE, DECODER_PAST = 5, SEPARATE_PAST };
enum { PRESENT_KEY = 1, PRESENT_VALUE, SCORES };

static Status parse_beams(ParseContext *ctx, MultiHead *op) {
  if (node_input(ctx->node, op->beams) && !node_input(ctx->node, op->masks.past_length))
    return fail(INVALID_MODEL, "cache_indirection needs past_sequence_length");
  TRY(require_pair(ctx->node, op->past, "past_key and past_value"));
  return parse_multi_head(ctx, op);
}

static Status parse_separate(ParseContext *ctx, void *state) {
  *(MultiHead *)state = (MultiHead){.input_bias = 3,
                                    .masks = {4, 5, 8},
                                    .past = SEPARATE_PAST,
                                    .beam_width = NO_PLACE,
                                    .beams = 9};
  return parse_beams(ctx, state);
}

static Status parse_shared(ParseContext *ctx, void *state) {
  TRY(parse_separate(ctx, state));
  ((MultiHead *)state)->shares_keys = true;
  return OK;
}

static Status parse_decoder(ParseContext *ctx, void *state) {
  MultiHead *op = state;
  *op = (MultiHead){.masks = {3, 4, 7},
                    .past = DECODER_PAST,
                    .beam_width = 8,
                    .beams = 9,
                    .input_bias = 10,
                    .packs_columns = true};
  const bool shares = parse_flag(ctx, "past_present_share_buffer", false);
  // Attention to an encoder's keys has no cache, and no use for its length.
  if (!node_input(ctx->node, op->past))
    op->masks.past_length = op->beams = op->beam_width = NO_PLACE;
  else if (!shares || !node_input(ctx->node, op->masks.past_length))
    return fail(INVALID_MODEL, "past_key needs past_present_share_buffer and past_sequence_length");
  if (!parse_flag(ctx, "output_qk", false) && node_output(ctx->node, SCORES))
    return fail(INVALID_MODEL, "the output qk needs output_qk");
  TRY(require_pair(ctx->node, KEY, "key and value"));
  return parse_beams(ctx, op);
}

// The input that holds an operand. One that is left out is packed into the last one given, which
// is then [batch, row, head, operand, column].
static int holder_of(int operand, bool has_key, bool has_value) {
  return !has_key ? QUERY : operand == VALUE && !has_value ? KEY : operand;
}

static Status infer_operand(InferContext *ctx, const MultiHead *op, int operand,
                            HeadsShape *shape) {
  bool has_key = infer_input(ctx, KEY), has_value = infer_input(ctx, VALUE);
  int index = holder_of(operand, has_key, has_value);
  if (op->packs_columns && !has_key) {
    TRY(require_rank(ctx, QUERY, 3, 3));
    TRY(infer_heads(ctx, QUERY, 3 * op->heads, shape));
    shape->heads = dim_of(op->heads);
    return OK;
  }
  if (index != holder_of(VALUE, has_key, has_value) || index == VALUE) {
    TRY(require_rank(ctx, index, 3, index == QUERY ? 3 : 4));
    TRY(infer_heads(ctx, index, op->heads, shape));
    return require_equal(ctx, shape->heads, dim_of(op->heads), "the number of heads and num_heads");
  }
  TRY(require_rank(ctx, index, 5, 5));
  const Dim *dims = ctx->inputs[index]->dims;
  *shape = (HeadsShape){dims[0], dim_of(op->heads), dims[1], dims[4]};
  return require_shape(ctx, index, 5,
                       (Dim[]){dims[0], dims[1], shape->heads, dim_of(3 - index), dims[4]});
}

// cache_indirection is [batch / beams, beams, position].
static Status check_beams(InferContext *ctx, const MultiHead *op, Dim batch) {
  TRY(require_type(ctx, op->beam_width, TYPES_INDEX));
  TRY(require_scalar(ctx, op->beam_width));
  const Fact *beams = infer_input(ctx, op->beams);
  if (!beams) return OK;
  TRY(require_type(ctx, op->beams, TYPES_INDEX));
  TRY(require_rank(ctx, op->beams, 3, 3));
  return require_equal(ctx, batch, dim_mul(beams->dims[0], beams->dims[1]),
                       "the batch size and the number of beams in cache_indirection");
}

static Status infer_separate(InferContext *ctx, const void *state) {
  const MultiHead *op = state;
  ElementType type = ctx->inputs[QUERY]->type;
  TRY(require_same_type(ctx, op->input_bias, QUERY));
  for (int i = 0; i < 2; i++) {
    TRY(require_stored_type(ctx, KEY + i, QUERY));
    TRY(require_stored_type(ctx, op->past + i, QUERY));
  }
  HeadsShape shapes[VALUE + 1];
  Dim width = dim_of(0), lengths[2];
  for (int operand = QUERY; operand <= VALUE; operand++) {
    TRY(infer_operand(ctx, state, operand, &shapes[operand]));
    width = dim_add(width, dim_mul(shapes[operand].heads, shapes[operand].columns));
  }
  for (int i = KEY; op->shares_keys && i <= VALUE; i++)
    shapes[i].batch = shapes[QUERY].batch;
  TRY(require_attention_shapes(ctx, shapes[QUERY], shapes[KEY], shapes[VALUE]));
  TRY(require_shape(ctx, op->input_bias, 1, &width));
  HeadsShape result = shapes[QUERY], scores = result;
  result.columns = shapes[VALUE].columns;
  infer_heads_output(ctx, 0, type, 3, result);

  for (int i = 0; i < 2; i++)
    TRY(infer_cache(ctx, op->past + i, shapes[KEY + i], &lengths[i]));
  TRY(require_equal(ctx, lengths[0], lengths[1], "the lengths of past_key and past_value"));
  TRY(infer_lengths(ctx, op->masks.past_length, shapes[KEY].rows, &lengths[0], &scores.columns));
  for (int i = 0; i < 2; i++) {
    shapes[KEY + i].rows = lengths[0];
    infer_heads_output(ctx, PRESENT_KEY + i, present_type(ctx, op->past + i, QUERY), 4,
                       shapes[KEY + i]);
  }
  infer_heads_output(ctx, SCORES, type, 4, scores);
  TRY(check_beams(ctx, op, result.batch));
  return check_masks(ctx, op->masks, scores);
}

static Heads add_bias(RunContext *ctx, Heads operand, const float *bias) {
  Heads sum = heads_new(ctx->scratch, operand, operand.rows);
  for (int64_t entry = 0; entry < sum.batch; entry++)
    for (int64_t head = 0; head < sum.heads; head++)
      for (int64_t row = 0; row < sum.rows; row++)
        add_floats(heads_floats(&operand, entry, head, row), bias + head * sum.columns,
                   heads_floats(&sum, entry, head, row), sum.columns);
  return sum;
}

static Heads find_operand(RunContext *ctx, const MultiHead *op, int operand) {
  const int index = holder_of(operand, run_input(ctx, KEY), run_input(ctx, VALUE));
  const Tensor *holder = ctx->inputs[index];
  // Keys and values of four axes come from a cache, and have their bias already.
  if (holder->rank == 4) return heads_of(holder, op->heads);
  holder = tensor_as(ctx->scratch, holder, TYPE_F32);
  Heads heads;
  if (holder->rank == 5) {
    heads = heads_within(holder, (operand - index) * holder->dims[4], op->heads, holder->dims[4]);
    heads.head_stride *= holder->dims[3];
  } else if (op->packs_columns && !run_input(ctx, KEY)) {
    heads = heads_within(holder, operand * holder->dims[2] / 3, op->heads,
                         holder->dims[2] / 3 / op->heads);
  } else {
    heads = heads_of(holder, op->heads);
  }
  const Tensor *bias = run_input(ctx, op->input_bias);
  if (!bias) return heads;
  const int64_t key_width = (bias->count - ctx->outputs[0]->dims[2]) / 2;
  return add_bias(ctx, heads, (const float *)bias->data + operand * key_width);
}

static Status check_indirection(const RunContext *ctx, const MultiHead *op) {
  const Tensor *beams = run_input(ctx, op->beams), *given = run_input(ctx, op->beam_width);
  const int64_t width = beams ? beams->dims[1] : 1;
  if (given && tensor_integer_at(given, 0) != width)
    return fail(INVALID_ARGUMENT,
                "beam_width is %" PRId64 ", but must be %" PRId64 " %s cache_indirection",
                tensor_integer_at(given, 0), width, beams ? "as in" : "without");
  if (!beams) return OK;
  const int64_t past = tensor_integer_at(ctx->inputs[op->masks.past_length], 0);
  Status status = require_length(past, beams->dims[2]);
  for (int64_t i = 0; !status && i < beams->dims[0] * width * past; i++) {
    const int64_t beam = tensor_integer_at(beams, i / past * beams->dims[2] + i % past);
    if (beam < 0 || beam >= width)
      status = fail(INVALID_ARGUMENT, "beam %" PRId64 " is out of range: expected 0 to %" PRId64,
                    beam, width - 1);
  }
  return status_from_input(status_prefix(status, "cache_indirection: "),
                           op->node->inputs[op->beams]);
}

// In a beam search, each of an entry's `past` rows lies in the cache of the beam that made it.
static Heads follow_beams(RunContext *ctx, const Tensor *beams, int64_t past, Heads cache) {
  const Heads followed = heads_new(ctx->scratch, cache, cache.rows);
  for (int64_t entry = 0; entry < cache.batch; entry++)
    for (int64_t row = 0; row < cache.rows; row++) {
      int64_t source = entry;
      if (row < past)
        source += tensor_integer_at(beams, entry * beams->dims[2] + row) - entry % beams->dims[1];
      heads_copy(NULL, heads_entry(cache, source, row, 1), heads_entry(followed, entry, row, 1), 0);
    }
  return followed;
}

static Status run_separate(RunContext *ctx, const void *state) {
  const MultiHead *op = state;
  TRY(check_indirection(ctx, op));
  Heads past[2], present[2];
  for (int i = 0; i < 2; i++) {
    past[i] = heads_of(run_input(ctx, op->past + i), 0);
    present[i] = heads_of(run_output(ctx, PRESENT_KEY + i), 0);
  }
  AttentionJob job = {find_operand(ctx, op, QUERY), find_operand(ctx, op, KEY),
                      find_operand(ctx, op, VALUE), .scores = run_output(ctx, SCORES),
                      .stage = SCORES_MASKED};
  attach_caches(ctx, op, past, present, &job);
  if (op->shares_keys) return attend_for_beams(ctx, &job);
  const Tensor *beams = run_input(ctx, op->beams);
  if (beams && beams->dims[1] > 1) {
    job.key = follow_beams(ctx, beams, job.offset, job.key);
    job.value = follow_beams(ctx, beams, job.offset, job.value);
  }
  attend_heads(ctx, &job);
  return OK;
}

// Beams read each other's caches.
static void lanes_separate(Lanes *lanes, const void *state) {
  const MultiHead *op = state;
  if (op->shares_keys || node_input(op->node, op->beams)) return;
  lanes_masks(lanes, op->masks,
              INPUT_BIT(QUERY) | INPUT_BIT(KEY) | INPUT_BIT(VALUE) | INPUT_BIT(op->past) |
                  INPUT_BIT(op->past + 1));
}

#define CACHES(past) (INPUT_BIT(past) | INPUT_BIT((past) + 1))
#define SEPARATE(past)                                                                             \
  .min_inputs = 1, .max_outputs = 4, .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED,            \
  .state_inputs = CACHES(past), .state_outputs = CACHES(PRESENT_KEY),                              \
  .stored_inputs = CACHES(KEY) | CACHES(past), .state_size = sizeof(MultiHead),                    \
  .infer = infer_separate, .run = run_separate, .lanes = lanes_separate

const Operator multi_head_operators[] = {
    {"Attention", DOMAIN_MICROSOFT, .min_inputs = 2, .max_inputs = 7, .max_outputs = 2,
     .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED, .state_size = sizeof(MultiHead),
     .parse = parse_projecting, .infer = infer_projecting, .prepare = prepare_projecting,
     .weights = INPUT_BIT(WEIGHTS) | INPUT_BIT(PROJECTION_BIAS),
     .state_inputs = INPUT_BIT(PROJECTED_PAST), .state_outputs = INPUT_BIT(1),
     .stored_inputs = INPUT_BIT(PROJECTED_PAST), .run = run_projecting, .lanes = lanes_projecting},
    {"QAttention", DOMAIN_MICROSOFT, .min_inputs = 5, .max_inputs = 9, .max_outputs = 2,
     .types = TYPES_BYTE, .compute = COMPUTE_WIDENED, .variant = &quantized_projection,
     .state_size = sizeof(MultiHead), .parse = parse_projecting, .infer = infer_projecting,
     .prepare = prepare_quantized_projection, .run = run_projecting, .lanes = lanes_projecting},
    {"MultiHeadAttention", DOMAIN_MICROSOFT, SEPARATE(SEPARATE_PAST), .max_inputs = 10,
     .parse = parse_separate},
    {"DecoderMaskedMultiHeadAttention", DOMAIN_MICROSOFT, SEPARATE(DECODER_PAST), .max_inputs = 11,
     .parse = parse_decoder},
    {"BeamAttention", DOMAIN_INTERNAL, SEPARATE(SEPARATE_PAST), .max_inputs = 10,
     .parse = parse_shared},
    {0},
};
