// com.microsoft's EmbedLayerNormalization and its 8-bit form: the input layer of BERT.
#include "kernels/reduce/normalize.h"
#include "ops/attention/heads.h"
#include "ops/movement/copy.h"
#include "ops/movement/gather.h"
#include "ops/movement/operands.h"
#include "ops/quantized/byte_operands.h"
#include "tensor/convert.h"

enum { WORDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, BIAS, MASK, POSITIONS };
enum { NORMALIZED, LENGTHS, SUM };
// The 8-bit form has no positions. Its inputs from WORD_TABLE to BIAS have these so much later.
enum { TO_SCALE = 6, TO_ZERO = 11, QUANTIZED_INPUTS = BIAS + TO_ZERO + 1 };

static bool is_quantized(int input_count) { return input_count == QUANTIZED_INPUTS; }

static Status check_embedding_formats(InferContext *ctx) {
  TRY(require_type(ctx, WORD_TABLE, TYPES_BYTE));
  for (int index = WORD_TABLE; index <= BIAS; index++) {
    if (!ctx->inputs[index]) continue;
    if (!ctx->inputs[index + TO_SCALE])
      return fail(INVALID_MODEL, "input %d, a scale, is missing", index + TO_SCALE);
    TRY(require_type(ctx, index + TO_SCALE, TYPE_BIT(TYPE_F32)));
    TRY(require_same_type(ctx, index + TO_ZERO, index));
    TRY(require_scalar(ctx, index + TO_SCALE));
    TRY(require_scalar(ctx, index + TO_ZERO));
  }
  return OK;
}

static Status parse_embedding(ParseContext *ctx, void *state) {
  const Node *node = ctx->node;
  *(float *)state = parse_real(ctx, "epsilon", 1e-12f);
  if (*node->op_type != 'Q') parse_ignore(ctx, "mask_index_type"); // The outputs tell that
  for (int index = WORD_TABLE; index <= BIAS; index++)
    if (!node_input(node, index) && (index != SEGMENT_TABLE || node_input(node, SEGMENTS)))
      return fail(INVALID_MODEL, "input %d is missing", index);
  if (node->input_count != QUANTIZED_INPUTS && *node->op_type == 'Q')
    return fail(INVALID_MODEL, "there are %d inputs; expected %d", node->input_count,
                QUANTIZED_INPUTS);
  return require_result(node);
}

static Status infer_embedding(InferContext *ctx, const void *state) {
  const Fact *words = ctx->inputs[WORDS], *table = ctx->inputs[WORD_TABLE];
  TRY(require_rank(ctx, WORDS, 2, 2));
  TRY(require_rank(ctx, WORD_TABLE, 2, 2));
  const bool quantized = is_quantized(ctx->input_count);
  TRY(quantized ? check_embedding_formats(ctx) : require_type(ctx, WORD_TABLE, TYPES_SINGLE));
  for (int index = POSITION_TABLE; index <= BIAS; index++) {
    const Fact *input = ctx->inputs[index];
    if (!input) continue;
    int rank = index < SCALE ? 2 : 1;
    TRY(require_same_type(ctx, index, WORD_TABLE));
    TRY(require_rank(ctx, index, rank, rank));
    TRY(require_equal_axis(ctx, WORD_TABLE, 1, index, rank - 1));
  }
  static const int per_token[] = {SEGMENTS, MASK, POSITIONS};
  for (int i = 0; i < COUNT_OF(per_token); i++) {
    int index = per_token[i];
    if (!infer_input(ctx, index) || (quantized && index == POSITIONS)) continue;
    TRY(require_type(ctx, index, TYPES_INDEX));
    TRY(require_rank(ctx, index, 2, 2));
    TRY(require_equal_axis(ctx, WORDS, 1, index, 1));
    TRY((index == POSITIONS ? require_broadcast_to : require_shape)(ctx, index, 2, words->dims));
  }
  HeadsShape shape = {words->dims[0], dim_of(1), words->dims[1], table->dims[1]};
  infer_heads_output(ctx, NORMALIZED, quantized ? TYPE_F32 : table->type, 3, shape);
  infer_heads_output(ctx, SUM, table->type, 3, shape);
  infer_output(ctx, LENGTHS, TYPE_I32, 1)->dims[0] = shape.batch;
  return OK;
}

// Of input `index`, or of some of its rows.
static float *real_elements(RunContext *ctx, int index, const Tensor *elements) {
  float *reals = tensor_as(ctx->scratch, elements, TYPE_F32)->data;
  if (!is_quantized(ctx->input_count)) return reals;
  const ByteFormat format =
      format_at(ctx->inputs[index + TO_SCALE], ctx->inputs[index + TO_ZERO], 0, elements->type);
  for (int64_t i = 0; i < elements->count; i++)
    reals[i] = (reals[i] - (float)format.zero) * format.scale;
  return reals;
}

// As floats in scratch memory. Only the rows that are read are converted.
static Status look_up(RunContext *ctx, int index, const Tensor *indices, float **floats) {
  const Tensor *table = ctx->inputs[index];
  const int64_t *rows;
  TRY(resolve_indices(ctx->scratch, indices, table->dims, 1, &rows));
  Tensor *found =
      tensor_new(ctx->scratch, table->type, 2, (int64_t[]){indices->count, table->dims[1]});
  gather_blocks(ctx->pool, table, 1, table->dims[0], table->dims[1], rows, indices->count, found);
  *floats = real_elements(ctx, index, found);
  return OK;
}

static void count_tokens(RunContext *ctx, Tensor *lengths) {
  fill_tensor(ctx->pool, NULL, 0, lengths);
  const Tensor *mask = run_input(ctx, MASK);
  if (!mask) return;
  const int64_t *flags = tensor_as(ctx->scratch, mask, TYPE_I64)->data;
  for (int64_t i = 0; i < mask->count; i++)
    ((int32_t *)lengths->data)[i / mask->dims[1]] += flags[i] == 1;
}

static Status run_embedding(RunContext *ctx, const void *state) {
  const Tensor *const *inputs = ctx->inputs, *positions = is_quantized(ctx->input_count)
                                                              ? NULL
                                                              : run_input(ctx, POSITIONS);
  Tensor *output = ctx->outputs[NORMALIZED], *sum = run_output(ctx, SUM);
  if (run_output(ctx, LENGTHS)) count_tokens(ctx, ctx->outputs[LENGTHS]);
  if (output->count == 0) return OK;
  if (!positions) {
    Tensor *made = tensor_new(ctx->scratch, TYPE_I64, 1, &output->dims[1]);
    for (int64_t i = 0; i < made->count; i++)
      ((int64_t *)made->data)[i] = i;
    positions = made;
  }
  float *words, *places, *segments = NULL;
  TRY(look_up(ctx, WORD_TABLE, inputs[WORDS], &words));
  TRY(look_up(ctx, POSITION_TABLE, positions, &places));
  if (inputs[SEGMENTS]) TRY(look_up(ctx, SEGMENT_TABLE, inputs[SEGMENTS], &segments));
  int64_t period = positions->count * output->dims[2];
  for (int64_t first = 0; first < output->count; first += period)
    add_floats(words + first, places, words + first, period);
  bool is_float = output->type == TYPE_F32;
  RowNormalization job = {inputs[WORDS]->count,
                          output->dims[2],
                          words,
                          segments,
                          .scale = real_elements(ctx, SCALE, inputs[SCALE]),
                          .bias = real_elements(ctx, BIAS, inputs[BIAS]),
                          .epsilon = *(const float *)state,
                          .output = is_float ? output->data
                                             : NEW_BUFFER(ctx->scratch, float, output->count),
                          .sum = sum ? words : NULL};
  normalize_rows(ctx->pool, &job);
  if (!is_float)
    convert_elements(TYPE_F32, job.output, 0, output->type, output->data, 0, output->count);
  if (sum) convert_elements(TYPE_F32, words, 0, sum->type, sum->data, 0, sum->count);
  return OK;
}

static void lanes_embedding(Lanes *lanes, const void *state) {
  lane_batch(lanes,
             INPUT_BIT(WORDS) | INPUT_BIT(SEGMENTS) | INPUT_BIT(MASK) | INPUT_BIT(POSITIONS));
}

const Operator embedding_operators[] = {
    {"EmbedLayerNormalization", DOMAIN_MICROSOFT, .min_inputs = 1, .max_inputs = 9,
     .max_outputs = 3, .types = TYPES_INDEX, .state_size = sizeof(float), .parse = parse_embedding,
     .infer = infer_embedding, .run = run_embedding, .lanes = lanes_embedding},
    {"QEmbedLayerNormalization", DOMAIN_MICROSOFT, .min_inputs = 1, .max_inputs = QUANTIZED_INPUTS,
     .max_outputs = 2, .types = TYPES_INDEX, .state_size = sizeof(float), .parse = parse_embedding,
     .infer = infer_embedding, .run = run_embedding, .lanes = lanes_embedding},
    {0},
};
