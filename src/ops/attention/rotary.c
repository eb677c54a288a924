#include "ops/attention/rotary.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/attention/rotary.h"
#include "tensor/convert.h"

enum { TASK_FLOATS = 8192 };

Status require_rotation_tables(InferContext *ctx, int index, int rank, Dim head_columns) {
  const Fact *cosines = ctx->inputs[index];
  TRY(require_stored_type(ctx, index, 0));
  TRY(require_stored_type(ctx, index + 1, 0));
  TRY(require_rank(ctx, index, rank, rank));
  TRY(require_shape(ctx, index + 1, rank, cosines->dims));
  if (!dim_at_most(dim_add(head_columns, dim_of(1)), dim_mul(cosines->dims[rank - 1], dim_of(2))))
    return OK;
  return fail(RUN_FAILED, "the tables %s have too many angles for heads of size %s",
              fact_format(ctx->arena, cosines), dim_format(ctx->arena, head_columns));
}

static const Tensor *widened_rows(Arena *arena, const Tensor *table, const int64_t *rows,
                                  int64_t count) {
  const int64_t width = table->dims[table->rank - 1];
  Tensor *floats = tensor_new(arena, TYPE_F32, 2, (int64_t[]){count, width});
  for (int64_t i = 0; i < count; i++)
    convert_elements(table->type, table->data, rows[i] * width, TYPE_F32, floats->data, i * width,
                     width);
  return floats;
}

Status read_positions(RunContext *ctx, const Tensor *given, bool consecutive, const Heads *heads,
                      Rotation *rotation) {
  int64_t count = heads->batch * heads->rows;
  int64_t limit = dims_product(rotation->cosines->dims, 0, rotation->cosines->rank - 1);
  const int64_t *read = tensor_as(ctx->scratch, given, TYPE_I64)->data;
  int64_t *positions = NEW_BUFFER(ctx->scratch, int64_t, count);
  for (int64_t i = 0; i < count; i++) {
    positions[i] = consecutive ? saturating_add(read[0], i % heads->rows) : read[i % given->count];
    if (positions[i] < 0 || positions[i] >= limit)
      return fail(INVALID_ARGUMENT, "position %" PRId64 " is out of range: expected 0 to %" PRId64,
                  positions[i], limit - 1);
  }
  rotation->positions = positions;
  if (rotation->cosines->type == TYPE_F32 && rotation->sines->type == TYPE_F32) return OK;
  rotation->cosines = widened_rows(ctx->scratch, rotation->cosines, positions, count);
  rotation->sines = widened_rows(ctx->scratch, rotation->sines, positions, count);
  for (int64_t i = 0; i < count; i++)
    positions[i] = i;
  return OK;
}

typedef struct {
  const Rotation *rotation;
  Heads from, to;
} RotationJob;

static void rotate_tokens(void *context, int64_t begin, int64_t end, int worker) {
  const RotationJob *job = context;
  const Rotation *rotation = job->rotation;
  const RotaryKernels *kernels = rotary_kernels();
  int64_t pairs = rotation->cosines->dims[rotation->cosines->rank - 1];
  int64_t rest = job->from.columns - 2 * pairs;
  for (int64_t token = begin; token < end; token++) {
    int64_t entry = token / job->from.rows, row = token % job->from.rows;
    const float *cosines =
        (const float *)rotation->cosines->data + rotation->positions[token] * pairs;
    const float *sines = (const float *)rotation->sines->data + rotation->positions[token] * pairs;
    for (int64_t head = 0; head < job->from.heads; head++) {
      const float *from = heads_floats(&job->from, entry, head, row);
      float *to = heads_floats(&job->to, entry, head, row);
      kernels->rotate(from, to, cosines, sines, pairs, rotation->interleaved);
      if (rest && to != from) memcpy(to + 2 * pairs, from + 2 * pairs, rest * sizeof(float));
    }
  }
}

void rotate_heads(Pool *pool, const Rotation *rotation, Heads from, Heads to) {
  RotationJob job = {rotation, from, to};
  pool_run_ranges(pool, from.batch * from.rows,
                  ceil_div(TASK_FLOATS, from.heads * from.columns + 1), rotate_tokens, &job);
}

// The two domains order their inputs differently.
typedef struct {
  int cosines, positions;
} RotaryInputs;
static const RotaryInputs standard_inputs = {1, 3}, microsoft_inputs = {2, 1};

typedef struct {
  const RotaryInputs *at;
  int64_t heads, turned; // 0 if not given
  bool interleaved;
} Rotary;

static void parse_heads(ParseContext *ctx, Rotary *op) {
  op->heads = parse_bounded(ctx, "num_heads", 0, 0, INT32_MAX);
  op->turned = parse_bounded(ctx, "rotary_embedding_dim", 0, 0, INT32_MAX);
  op->interleaved = parse_flag(ctx, "interleaved", false);
}

static Status parse_rotary(ParseContext *ctx, void *state) {
  Rotary *op = state;
  op->at = ctx->variant;
  parse_heads(ctx, op);
  if (!*ctx->node->domain) return OK;
  parse_fixed(ctx, "is_packed_batching", 0);
  const float scale = parse_real(ctx, "scale", 1);
  if (scale != 1)
    return fail(UNSUPPORTED, "attribute \"scale\" is %g, but only 1 is supported", scale);
  return OK;
}

// com.microsoft also takes the position of the first token alone.
static bool gives_first_position(const Rotary *op, int rank) {
  return op->at == &microsoft_inputs && rank < 2;
}

static Status infer_rotary_heads(InferContext *ctx, const Rotary *op, HeadsShape *shape) {
  const Fact *input = ctx->inputs[0], *cosines = ctx->inputs[op->at->cosines];
  if (input->rank != 3 || op->heads || op->turned || op->at != &microsoft_inputs)
    return infer_heads(ctx, 0, op->heads, shape);
  // The tables span a head, and so tell how many there are.
  TRY(require_rank(ctx, op->at->cosines, 2, 2));
  Dim columns = dim_mul(cosines->dims[1], dim_of(2));
  if (dim_is(columns, 0)) return fail(RUN_FAILED, "the tables have no angles");
  *shape =
      (HeadsShape){input->dims[0], dim_floor_div(input->dims[2], columns), input->dims[1], columns};
  return require_equal(ctx, input->dims[2], dim_mul(shape->heads, columns),
                       "the hidden size and that of all heads");
}

static Status infer_rotary(InferContext *ctx, const void *state) {
  const Rotary *op = state;
  const Fact *positions = infer_input(ctx, op->at->positions),
             *cosines = ctx->inputs[op->at->cosines];
  HeadsShape shape;
  TRY(infer_rotary_heads(ctx, op, &shape));
  TRY(require_rotation_tables(ctx, op->at->cosines, positions ? 2 : 3, shape.columns));
  Dim turned = op->turned ? dim_of(op->turned) : shape.columns,
      pairs = cosines->dims[cosines->rank - 1];
  TRY(require_equal(ctx, dim_floor_div(turned, dim_of(2)), pairs,
                    "half the rotated size and the width of the tables"));
  TRY(require_type(ctx, op->at->positions, TYPES_INDEX));
  if (positions && gives_first_position(op, positions->rank)) {
    TRY(require_scalar(ctx, op->at->positions));
  } else {
    int index = positions ? op->at->positions : op->at->cosines, rank = positions ? 2 : 3;
    TRY(require_rank(ctx, index, rank, rank));
    TRY(require_equal(ctx, shape.rows, ctx->inputs[index]->dims[1],
                      "the numbers of tokens and of positions"));
    TRY(require_broadcast_to(ctx, index, rank, (Dim[]){shape.batch, shape.rows, pairs}));
  }
  return infer_same(ctx, NULL);
}

static Status run_rotary(RunContext *ctx, const void *state) {
  const Rotary *op = state;
  const Tensor *input = ctx->inputs[0], *given = run_input(ctx, op->at->positions);
  Rotation rotation = {ctx->inputs[op->at->cosines], ctx->inputs[op->at->cosines + 1],
                       .interleaved = op->interleaved};
  int64_t heads = op->heads;
  if (!heads && input->rank == 3) heads = input->dims[2] / (2 * rotation.cosines->dims[1]);
  Heads from = heads_of(input, heads);
  if (!given) {
    Tensor *rows = tensor_new(ctx->scratch, TYPE_I64, 2, rotation.cosines->dims);
    for (int64_t i = 0; i < rows->count; i++)
      ((int64_t *)rows->data)[i] = i;
    given = rows;
  }
  TRY(read_positions(ctx, given, gives_first_position(op, given->rank), &from, &rotation));
  rotate_heads(ctx->pool, &rotation, from, heads_of(ctx->outputs[0], heads));
  return OK;
}

static void lanes_rotary(Lanes *lanes, const void *state) {
  const Rotary *op = state;
  const Fact *positions =
      op->at->positions < lanes->input_count ? lanes->inputs[op->at->positions] : NULL;
  int token_axis = lanes->inputs[0]->rank - 2;
  lane_through(lanes, 0);
  if (token_axis == 2) lane_through(lanes, 1);
  if (positions && gives_first_position(op, positions->rank)) return;
  lane_through(lanes, token_axis);
  int first = positions ? op->at->positions : op->at->cosines;
  for (int index = first; index <= first + !positions; index++) {
    lane_input(lanes, 0, index, 0);
    lane_input(lanes, token_axis, index, 1);
  }
}

// MRotaryEmbedding gives a token three positions, in time, height and width. Each angle follows
// one.
enum { STREAMS = 3, STREAM_POSITIONS = 1, STREAM_COSINES };

typedef struct {
  Rotary rotary;
  int64_t sections[STREAMS], pairs; // How many angles each stream has, and all together
  bool alternates;                  // The streams take turns, rather than follow each other
  float scale;
} MultimodalRotary;

static Status parse_multimodal(ParseContext *ctx, void *state) {
  MultimodalRotary *op = state;
  parse_heads(ctx, &op->rotary);
  op->alternates = parse_bounded(ctx, "mrope_layout", 0, 0, 1);
  op->scale = parse_real(ctx, "scale", 1);
  parse_fixed(ctx, "is_packed_batching", 0);
  const Integers sections = parse_integers(ctx, "mrope_section");
  if (sections.count != STREAMS) return fail(INVALID_MODEL, "mrope_section must have 3 entries");
  for (int i = 0; i < STREAMS; i++) {
    if (sections.items[i] < 0 || sections.items[i] > INT32_MAX)
      return fail(INVALID_MODEL, "mrope_section cannot hold %" PRId64, sections.items[i]);
    op->pairs += op->sections[i] = sections.items[i];
  }
  return OK;
}

static Status infer_multimodal(InferContext *ctx, const void *state) {
  const MultimodalRotary *op = state;
  HeadsShape shape;
  TRY(infer_heads(ctx, 0, op->rotary.heads, &shape));
  TRY(require_rotation_tables(ctx, STREAM_COSINES, 2, shape.columns));
  const Dim turned = op->rotary.turned ? dim_of(op->rotary.turned) : shape.columns;
  TRY(require_equal(ctx, turned, dim_of(2 * op->pairs),
                    "the rotated size and twice the sum of mrope_section"));
  TRY(require_equal(ctx, ctx->inputs[STREAM_COSINES]->dims[1], dim_of(op->pairs),
                    "the width of the tables and the sum of mrope_section"));
  TRY(require_type(ctx, STREAM_POSITIONS, TYPES_INDEX));
  TRY(require_shape(ctx, STREAM_POSITIONS, 3, (Dim[]){dim_of(STREAMS), shape.batch, shape.rows}));
  return infer_same(ctx, NULL);
}

static int stream_of(const MultimodalRotary *op, int64_t angle) {
  if (op->alternates) return angle / STREAMS < op->sections[angle % STREAMS] ? angle % STREAMS : 0;
  return (angle >= op->sections[0]) + (angle >= op->sections[0] + op->sections[1]);
}

// A table with a row for each token.
static const Tensor *mix_streams(Arena *scratch, const MultimodalRotary *op, const Tensor *table,
                                 const int64_t *positions, int64_t tokens) {
  const int64_t pairs = op->pairs;
  int64_t *offsets = NEW_BUFFER(scratch, int64_t, pairs);
  for (int64_t angle = 0; angle < pairs; angle++)
    offsets[angle] = stream_of(op, angle) * tokens;
  Tensor *mixed = tensor_new(scratch, TYPE_F32, 2, (int64_t[]){tokens, pairs});
  const float *from = table->data, scale = op->scale;
  float *to = mixed->data;
  for (int64_t token = 0; token < tokens; token++)
    for (int64_t angle = 0; angle < pairs; angle++)
      *to++ = from[positions[offsets[angle] + token] * pairs + angle] * scale;
  return mixed;
}

static Status run_multimodal(RunContext *ctx, const void *state) {
  const MultimodalRotary *op = state;
  const Heads from = heads_of(ctx->inputs[0], op->rotary.heads);
  const int64_t tokens = from.batch * from.rows;
  Rotation given = {ctx->inputs[STREAM_COSINES], ctx->inputs[STREAM_COSINES + 1]};
  TRY(read_positions(ctx, ctx->inputs[STREAM_POSITIONS], false,
                     &(Heads){.batch = STREAMS, .rows = tokens}, &given));
  int64_t *rows = NEW_BUFFER(ctx->scratch, int64_t, tokens);
  for (int64_t token = 0; token < tokens; token++)
    rows[token] = token;
  const Rotation mixed = {
      .cosines = mix_streams(ctx->scratch, op, given.cosines, given.positions, tokens),
      .sines = mix_streams(ctx->scratch, op, given.sines, given.positions, tokens),
      .positions = rows,
      .interleaved = op->rotary.interleaved};
  rotate_heads(ctx->pool, &mixed, from, heads_of(ctx->outputs[0], op->rotary.heads));
  return OK;
}

static void lanes_multimodal(Lanes *lanes, const void *state) {
  const int token_axis = lanes->inputs[0]->rank - 2;
  for (int axis = 0; axis <= token_axis; axis++)
    lane_through(lanes, axis);
  lane_input(lanes, 0, STREAM_POSITIONS, 1);
  lane_input(lanes, token_axis, STREAM_POSITIONS, 2);
}

#define ROTARY                                                                                     \
  .max_inputs = 4, .types = TYPES_SINGLE, .compute = COMPUTE_WIDENED,                              \
  .state_size = sizeof(Rotary), .parse = parse_rotary, .infer = infer_rotary, .run = run_rotary,   \
  .lanes = lanes_rotary

const Operator rotary_operators[] = {
    {"RotaryEmbedding", .since = 23, .min_inputs = 3, .stored_inputs = INPUT_BIT(1) | INPUT_BIT(2),
     .variant = &standard_inputs, ROTARY},
    {"RotaryEmbedding", DOMAIN_MICROSOFT, .min_inputs = 4,
     .stored_inputs = INPUT_BIT(2) | INPUT_BIT(3), .variant = &microsoft_inputs, ROTARY},
    {"MRotaryEmbedding", DOMAIN_MICROSOFT, .min_inputs = 4, .types = TYPES_SINGLE,
     .compute = COMPUTE_WIDENED, .stored_inputs = INPUT_BIT(2) | INPUT_BIT(3),
     .state_size = sizeof(MultimodalRotary), .parse = parse_multimodal, .infer = infer_multimodal,
     .run = run_multimodal, .lanes = lanes_multimodal},
    {0},
};
