// The standard's Attention, and its preview FlexAttention.
#include <math.h>

#include "ops/attention/attend.h"
#include "ops/control/iteration.h"
#include "ops/movement/copy.h"
#include "tensor/convert.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { RESULT, PRESENT_KEY, PRESENT_VALUE, SCORES };

typedef struct {
  int64_t heads, key_heads;
  double scale;
  float softcap;
  bool causal;
  int64_t left_window, right_window; // The keys that a query sees beside its own; -1 for all
  bool mask_repeats;                 // A mask of one column is broadcast, and not padded
  ScoreStage stage;
} StandardAttention;

// A job takes 0 for the default, so a scale of zero becomes one that no sum can tell from it.
static double parse_scale(ParseContext *ctx) {
  double scale = parse_real(ctx, "scale", 0);
  return scale == 0 && parse_has(ctx, "scale") ? 1e-300 : scale;
}

static Status parse_attention(ParseContext *ctx, void *state) {
  StandardAttention *op = state;
  op->heads = parse_bounded(ctx, "q_num_heads", 0, 0, INT32_MAX);
  op->key_heads = parse_bounded(ctx, "kv_num_heads", 0, 0, INT32_MAX);
  op->scale = parse_scale(ctx);
  op->softcap = parse_real(ctx, "softcap", 0);
  op->causal = parse_flag(ctx, "is_causal", false);
  parse_ignore(ctx, "softmax_precision"); // The softmax is never less precise than float
  op->left_window = parse_bounded(ctx, "left_window_size", -1, -1, INT64_MAX);
  op->right_window = parse_bounded(ctx, "right_window_size", -1, -1, INT64_MAX);
  op->mask_repeats = ctx->opset < 24;
  op->stage = parse_bounded(ctx, "qk_matmul_output_mode", 0, SCORES_SCALED, SCORES_NORMALIZED);
  TRY(require_result(ctx->node));
  return require_pair(ctx->node, PAST_KEY, "past_key and past_value");
}

static Status infer_operands(InferContext *ctx, int64_t heads, int64_t key_heads,
                             HeadsShape *shapes) {
  TRY(require_stored_type(ctx, KEY, QUERY));
  TRY(require_type(ctx, VALUE, TYPES_FLOAT));
  for (int index = QUERY; index <= VALUE; index++)
    TRY(infer_heads(ctx, index, index == QUERY ? heads : key_heads, &shapes[index]));
  TRY(require_attention_shapes(ctx, shapes[QUERY], shapes[KEY], shapes[VALUE]));
  HeadsShape result = shapes[QUERY];
  result.columns = shapes[VALUE].columns;
  infer_heads_output(ctx, RESULT, ctx->inputs[QUERY]->type, ctx->inputs[QUERY]->rank, result);
  return OK;
}

static Status check_mask(InferContext *ctx, HeadsShape scores) {
  const Fact *mask = infer_input(ctx, MASK);
  if (!mask) return OK;
  TRY(require_type(ctx, MASK, TYPES_NUMBER | TYPE_BIT(TYPE_BOOL)));
  Dim dims[] = {scores.batch, scores.heads, scores.rows, scores.columns};
  // It may be shorter than the keys.
  if (mask->rank > 0 && !dim_at_most(dim_add(dims[3], dim_of(1)), mask->dims[mask->rank - 1]))
    dims[3] = mask->dims[mask->rank - 1];
  return require_broadcast_to(ctx, MASK, 4, dims);
}

static Status infer_attention(InferContext *ctx, const void *state) {
  const StandardAttention *op = state;
  HeadsShape shapes[VALUE + 1];
  TRY(infer_operands(ctx, op->heads, op->key_heads, shapes));
  Dim past[2];
  for (int i = 0; i < 2; i++) {
    TRY(require_stored_type(ctx, PAST_KEY + i, KEY + i));
    TRY(infer_cache(ctx, PAST_KEY + i, shapes[KEY + i], &past[i]));
    shapes[KEY + i].rows = dim_add(past[i], shapes[KEY + i].rows);
    infer_heads_output(ctx, PRESENT_KEY + i, present_type(ctx, PAST_KEY + i, KEY + i), 4,
                       shapes[KEY + i]);
  }
  TRY(require_equal(ctx, past[0], past[1], "the lengths of past_key and past_value"));
  TRY(require_type(ctx, KEY_COUNTS, TYPES_INDEX));
  TRY(require_shape(ctx, KEY_COUNTS, 1, &shapes[QUERY].batch));
  HeadsShape scores = shapes[QUERY];
  scores.columns = shapes[KEY].rows;
  infer_heads_output(ctx, SCORES, ctx->inputs[QUERY]->type, 4, scores);
  return check_mask(ctx, scores);
}

static const Tensor *additive_mask(RunContext *ctx, const Tensor *mask, ElementType type) {
  if (mask->type != TYPE_BOOL) return tensor_as(ctx->scratch, mask, type);
  Tensor *terms = tensor_new(ctx->scratch, TYPE_F32, mask->rank, mask->dims);
  static const float choices[] = {-INFINITY, 0};
  const uint8_t *flags = mask->data;
  float *floats = terms->data;
  for (int64_t i = 0; i < mask->count; i++)
    floats[i] = choices[flags[i] != 0];
  return tensor_as(ctx->scratch, terms, type);
}

// The mask as terms to add, with a column for each key.
static Heads full_mask(RunContext *ctx, const StandardAttention *op, int64_t keys) {
  if (!run_input(ctx, MASK)) return (Heads){0};
  const Tensor *mask = additive_mask(ctx, ctx->inputs[MASK], ctx->inputs[QUERY]->type);
  Heads given = heads_broadcast(mask);
  if (given.columns >= keys) return given;
  int64_t dims[] = {given.batch, given.heads, given.rows, keys};
  Tensor *full = tensor_new(ctx->scratch, mask->type, 4, dims);
  Tensor hidden = {.type = TYPE_F32, .count = 1, .data = &(float){-INFINITY}};
  fill_tensor(ctx->pool, tensor_as(ctx->scratch, &hidden, mask->type), 0, full);
  bool repeats = given.columns == 1 && (op->mask_repeats || mask->rank == 0);
  StridedCopy copy;
  copy_begin(&copy, 0, 0);
  copy_add_axis(&copy, full->count / keys, given.columns, keys);
  copy_add_axis(&copy, repeats ? keys : given.columns, !repeats, 1);
  strided_copy(ctx->pool, &copy, mask, full);
  return heads_broadcast(full);
}

// A job hides the keys after a query's position, and those more than `window` before the next one.
// So a window to the right moves that position. Where `key_counts` gives the keys of each entry,
// its queries are the last of them.
static void place_queries(RunContext *ctx, const StandardAttention *op, int64_t past,
                          AttentionJob *job) {
  const int64_t furthest = job->query.rows + job->key.rows;
  const int64_t ahead = op->causal ? 0 : clamp_i64(op->right_window, 0, furthest);
  job->causal = op->causal || op->right_window >= 0;
  if (op->left_window >= 0) job->window = min_i64(op->left_window, furthest) + 1 + ahead;
  job->offset = past + ahead;
  if (!job->key_counts || run_input(ctx, PAST_KEY)) return;
  int64_t *offsets = NEW_BUFFER(ctx->scratch, int64_t, job->query.batch);
  for (int64_t entry = 0; entry < job->query.batch; entry++)
    offsets[entry] = clamp_i64(job->key_counts[entry], 0, job->key.rows) - job->query.rows + ahead;
  job->offsets = offsets;
}

// No query sees the keys past these, so a cache's spare room costs nothing.
static int64_t filled_rows(const AttentionJob *job) {
  if (!job->key_counts || job->scores) return job->key.rows;
  int64_t rows = 0;
  for (int64_t entry = 0; entry < job->query.batch; entry++)
    rows = max_i64(rows, job->key_counts[entry]);
  return min_i64(rows, job->key.rows);
}

static Status run_attention(RunContext *ctx, const void *state) {
  const StandardAttention *op = state;
  Heads cached[2];
  int64_t past = run_input(ctx, PAST_KEY) ? ctx->inputs[PAST_KEY]->dims[2] : 0;
  for (int i = 0; i < 2; i++)
    cached[i] = heads_append(ctx, heads_of(run_input(ctx, PAST_KEY + i), 0), past,
                             heads_of(ctx->inputs[KEY + i], op->key_heads),
                             heads_of(run_output(ctx, PRESENT_KEY + i), 0));
  const Tensor *counts = run_input(ctx, KEY_COUNTS);
  AttentionJob job = {heads_of(ctx->inputs[QUERY], op->heads),
                      cached[0],
                      cached[1],
                      heads_of(ctx->outputs[RESULT], op->heads),
                      .scale = op->scale,
                      .softcap = op->softcap,
                      .key_counts = counts ? tensor_as(ctx->scratch, counts, TYPE_I64)->data : NULL,
                      .scores = run_output(ctx, SCORES),
                      .stage = op->stage};
  place_queries(ctx, op, past, &job);
  job.key.rows = job.value.rows = filled_rows(&job);
  job.masks[0] = full_mask(ctx, op, job.key.rows);
  attend_heads(ctx, &job);
  return OK;
}

static void lanes_attention(Lanes *lanes, const void *state) {
  bool mask_has_batch =
      lanes->input_count > MASK && lanes->inputs[MASK] && lanes->inputs[MASK]->rank == 4;
  lane_batch(lanes, mask_has_batch ? ALL_INPUTS : ~INPUT_BIT(MASK));
}

typedef struct {
  const Node *node;
  double scale;
  ElementType precision; // Of the bodies' operands; unknown for the default
  int bodies[2];         // Before and after the softmax; -1 for none
} FlexAttention;

static Status parse_flex(ParseContext *ctx, void *state) {
  FlexAttention *op = state;
  op->node = ctx->node;
  op->scale = parse_scale(ctx);
  op->precision = parse_type(ctx, "softmax_precision", TYPE_UNKNOWN);
  if (op->precision && !type_in(op->precision, TYPES_FLOAT))
    return fail(INVALID_MODEL, "softmax_precision is %s, but must be a floating-point type",
                type_name(op->precision));
  for (int i = 0; i < 2; i++) {
    const char *name = i == 0 ? "score_mod" : "prob_mod";
    op->bodies[i] = parse_has(ctx, name) ? parse_body(ctx, name) : -1;
    TRY(require_body_operands(ctx->node, op->bodies[i], 1, 1));
  }
  return OK;
}

static ElementType widened(ElementType type) { return type == TYPE_F64 ? TYPE_F64 : TYPE_F32; }

static Status infer_flex(InferContext *ctx, const void *state) {
  const FlexAttention *op = state;
  HeadsShape shapes[VALUE + 1];
  TRY(require_same_types(ctx, INPUT_BIT(KEY) | INPUT_BIT(VALUE), QUERY));
  TRY(infer_operands(ctx, 0, 0, shapes));
  Dim dims[] = {shapes[QUERY].batch, shapes[QUERY].heads, shapes[QUERY].rows, shapes[KEY].rows};
  Fact scores = {KIND_TENSOR, op->precision ? op->precision : widened(ctx->inputs[QUERY]->type), 4,
                 arena_copy(ctx->arena, dims, sizeof dims)};
  for (int i = 0; i < 2 && ctx->analysis; i++)
    if (op->bodies[i] >= 0) infer_body(ctx, op->bodies[i], &scores, NEW(ctx->arena, Fact));
  return OK;
}

static Status modify_scores(RunContext *ctx, const FlexAttention *op, int body, Tensor *scores) {
  if (body < 0) return OK;
  const Tensor *input = op->precision ? tensor_as(ctx->scratch, scores, op->precision) : scores,
               *result;
  TRY(run_body(ctx, body, &input, &result));
  if (result->kind != KIND_TENSOR || result->type != input->type ||
      !tensor_same_shape(result, input))
    return fail(RUN_FAILED, "a modifier must give what it got: %s %s", type_name(input->type),
                dims_format(ctx->scratch, input->dims, input->rank));
  copy_tensor(ctx->pool, tensor_as(ctx->scratch, result, scores->type), scores);
  return OK;
}

// With a body, the rule is not called for each run. So it is called here.
static Status allocate_flex_output(RunContext *ctx, const FlexAttention *op) {
  Fact facts[VALUE + 1], output;
  const Fact *inputs[] = {&facts[QUERY], &facts[KEY], &facts[VALUE]};
  for (int i = QUERY; i <= VALUE; i++)
    facts[i] = fact_of_shape(ctx->scratch, ctx->inputs[i]);
  InferContext rule = {op->node, VALUE + 1, 1, inputs, &output, ctx->scratch};
  TRY(require_type(&rule, QUERY, TYPES_FLOAT));
  TRY(infer_flex(&rule, op));
  Tensor shape = fact_shaped(&output);
  return run_allocate(ctx, RESULT, shape.type, shape.rank, shape.dims);
}

static Status run_flex(RunContext *ctx, const void *state) {
  const FlexAttention *op = state;
  bool has_bodies = op->bodies[0] >= 0 || op->bodies[1] >= 0;
  if (has_bodies) TRY(allocate_flex_output(ctx, op));
  Tensor *output = ctx->outputs[RESULT], *result = output;
  ElementType type = widened(op->precision == TYPE_F64 ? TYPE_F64 : output->type);
  if (type != output->type) result = tensor_new(ctx->scratch, type, 4, output->dims);
  Heads operands[VALUE + 1];
  for (int i = QUERY; i <= VALUE; i++)
    operands[i] = heads_of(tensor_as(ctx->scratch, ctx->inputs[i], type), 0);
  AttentionJob job = {operands[QUERY], operands[KEY], operands[VALUE], heads_of(result, 0),
                      .scale = op->scale};
  if (has_bodies) {
    Tensor *scores = attention_scores(ctx, &job);
    TRY(modify_scores(ctx, op, op->bodies[0], scores));
    attention_weights(ctx, &job, scores);
    TRY(modify_scores(ctx, op, op->bodies[1], scores));
    attention_mix(ctx, &job, scores);
  } else {
    attend_heads(ctx, &job);
  }
  if (result != output)
    convert_elements(type, result->data, 0, output->type, output->data, 0, output->count);
  return OK;
}

static void lanes_flex(Lanes *lanes, const void *state) {
  const FlexAttention *op = state;
  if (op->bodies[0] < 0 && op->bodies[1] < 0) lane_batch(lanes, ALL_INPUTS);
}

#define CACHES (INPUT_BIT(PAST_KEY) | INPUT_BIT(PAST_VALUE))

const Operator standard_attention_operators[] = {
    {"Attention", .since = 23, .min_inputs = 3, .max_inputs = 7, .max_outputs = 4,
     .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .state_inputs = CACHES,
     .state_outputs = INPUT_BIT(PRESENT_KEY) | INPUT_BIT(PRESENT_VALUE),
     .stored_inputs = CACHES | INPUT_BIT(KEY) | INPUT_BIT(VALUE),
     .state_size = sizeof(StandardAttention), .parse = parse_attention, .infer = infer_attention,
     .run = run_attention, .lanes = lanes_attention},
    {"FlexAttention", "ai.onnx.preview", .min_inputs = 3, .types = TYPES_FLOAT,
     .state_size = sizeof(FlexAttention), .parse = parse_flex, .infer = infer_flex, .run = run_flex,
     .lanes = lanes_flex},
    {0},
};
