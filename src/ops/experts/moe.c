// ONNX Runtime's MoE and QMoE: a mixture of experts, each a feed-forward block, of which a token
// goes through a few. The tokens are grouped by expert, so that an expert's weights are read once,
// and only if it is chosen.
#include <math.h>
#include <string.h>

#include "kernels/elementwise/gating.h"
#include "ops/attention/heads.h"
#include "ops/experts/projection.h"
#include "ops/experts/routing.h"

enum { LOGITS = 1, ROUTER_WEIGHTS = 14, QUANTIZED_INPUTS = 21 };
enum { UP, DOWN, VALUES, PROJECTIONS }; // fc1, fc2 and fc3
enum { TASK_FLOATS = 16384 };

// Where the values are that the activated columns of fc1 multiply.
typedef enum {
  VALUES_NONE,
  VALUES_INTERLEAVED,
  VALUES_SECOND_HALF,
  VALUES_SEPARATE, // They come from fc3
  VALUES_SQUARED,  // They are the activated columns themselves
} ValueLayout;

typedef struct {
  Projection projections[PROJECTIONS];
  int projection_count;
  int64_t chosen;
  bool normalizes;
  Activation activation; // Of fc1's product
  Gating gating;         // After that, unless the layout is VALUES_NONE
  ValueLayout layout;
} Experts;

static Status parse_expert_activation(ParseContext *ctx, Experts *op) {
  enum { RELU2 = 4, SWIGLU, GEGLU };
  static const ActivationKind kinds[] = {
      ACTIVATION_RELU, ACTIVATION_GELU_TANH,  ACTIVATION_SILU,     ACTIVATION_NONE,
      ACTIVATION_RELU, ACTIVATION_QUICK_GELU, ACTIVATION_GELU_TANH};
  const int type =
      parse_choice(ctx, "activation_type", "relu gelu silu identity relu2 swiglu geglu", 0);
  const ValueLayout fused = (ValueLayout)parse_bounded(ctx, "swiglu_fusion", 0, 0, 2);
  const Gating swiglu = {.activation = {kinds[SWIGLU], parse_real(ctx, "activation_alpha", 1)},
                         .limit = parse_real(ctx, "swiglu_limit", INFINITY),
                         .offset = parse_real(ctx, "activation_beta", 0),
                         .limits_last = parse_flag(ctx, "swiglu_limit_after_activation", false)};
  const bool has_values = op->projection_count > VALUES;
  if (type >= SWIGLU) {
    if (has_values == (fused != VALUES_NONE))
      return fail(INVALID_MODEL, "a gated activation needs either swiglu_fusion or fc3's weights");
    op->gating = type == SWIGLU ? swiglu : (Gating){{kinds[type]}, .limit = INFINITY};
    op->layout = has_values ? VALUES_SEPARATE : fused;
    return OK;
  }
  if (fused) return fail(INVALID_MODEL, "swiglu_fusion needs the activation swiglu or geglu");
  if (has_values && type == RELU2) return fail(UNSUPPORTED, "relu2 is not supported with fc3");
  op->activation.kind = kinds[type];
  op->gating.limit = INFINITY;
  op->layout = has_values ? VALUES_SEPARATE : type == RELU2 ? VALUES_SQUARED : VALUES_NONE;
  return OK;
}

static Status parse_shared(ParseContext *ctx, Experts *op) {
  op->projection_count = node_input(ctx->node, op->projections[VALUES].weights) ? 3 : 2;
  for (int i = 0; i < PROJECTIONS; i++) {
    const Projection *projection = &op->projections[i];
    const bool is_used = i < op->projection_count, is_quantized = projection->bits;
    const bool has_scales = is_quantized && node_input(ctx->node, projection->scales),
               has_zeros = is_quantized && node_input(ctx->node, projection->zeros);
    if (!node_input(ctx->node, projection->weights) &&
        (is_used || has_scales || has_zeros || node_input(ctx->node, projection->bias)))
      return fail(INVALID_MODEL, "fc%d_experts_weights is missing", i + 1);
    if (is_used && is_quantized && !has_scales)
      return fail(INVALID_MODEL, "fc%d_scales is missing", i + 1);
  }
  op->chosen = parse_bounded(ctx, "k", 1, 1, INT32_MAX);
  op->normalizes = parse_flag(ctx, "normalize_routing_weights", false);
  parse_fixed(ctx, "use_sparse_mixer", 0);
  return parse_expert_activation(ctx, op);
}

static Status parse_moe(ParseContext *ctx, void *state) {
  Experts *op = state;
  for (int i = 0; i < PROJECTIONS; i++)
    op->projections[i] = (Projection){.weights = 2 + 2 * i, .bias = 3 + 2 * i};
  return parse_shared(ctx, op);
}

static Status parse_qmoe(ParseContext *ctx, void *state) {
  static const char *const overrides[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                          "fc3_expert_weight_bits"};
  Experts *op = state;
  const char *type = parse_string(ctx, "quant_type", "int");
  if (strcmp(type, "int") != 0)
    return fail(UNSUPPORTED, "quant_type is \"%s\", but only \"int\" is supported", type);
  if (parse_bounded(ctx, "weights_prepacked", -1, -1, 1) == 1)
    return fail(UNSUPPORTED, "weights_prepacked is 1, which is a layout for CUDA");
  for (int index = ROUTER_WEIGHTS + 1; index < QUANTIZED_INPUTS; index++)
    if (node_input(ctx->node, index))
      return fail(UNSUPPORTED, "input %d, a global or activation scale, is not supported", index);
  const bool may_round = parse_integer(ctx, "accuracy_level", 0) == 4; // Which stands for int8
  const int64_t block = parse_bounded(ctx, "block_size", 0, 0, INT32_MAX);
  if (block && (block < 16 || block & (block - 1)))
    return fail(INVALID_MODEL, "block_size is %lld; expected a power of two from 16",
                (long long)block);
  const int64_t usual_bits = parse_bounded(ctx, "expert_weight_bits", 4, 2, 8);
  for (int i = 0; i < PROJECTIONS; i++) {
    const int bits = (int)parse_bounded(ctx, overrides[i], usual_bits, 2, 8);
    if (8 % bits) return fail(UNSUPPORTED, "fc%d has %d bits; expected 2, 4 or 8", i + 1, bits);
    op->projections[i] = (Projection){.weights = 2 + 3 * i,
                                      .scales = 3 + 3 * i,
                                      .bias = 4 + 3 * i,
                                      .zeros = 11 + i,
                                      .bits = bits,
                                      .block = block,
                                      .may_round = may_round};
  }
  TRY(parse_shared(ctx, op));
  // On the CPU, ONNX Runtime heeds that attribute only for router_weights.
  op->normalizes |= !node_input(ctx->node, ROUTER_WEIGHTS);
  return OK;
}

static bool is_fused(const Experts *op) {
  return op->layout == VALUES_INTERLEAVED || op->layout == VALUES_SECOND_HALF;
}

static Status check_projections(InferContext *ctx, const Experts *op, Dim experts, Dim hidden) {
  ProjectionShape shapes[PROJECTIONS] = {0};
  for (int i = 0; i < op->projection_count; i++)
    TRY(infer_projection(ctx, &op->projections[i], &shapes[i]));
  const Dim inner = shapes[DOWN].depth;
  const ProjectionShape expected[] = {{experts, dim_mul(inner, dim_of(1 + is_fused(op))), hidden},
                                      {experts, hidden, inner},
                                      {experts, inner, hidden}};
  for (int i = 0; i < op->projection_count; i++) {
    Status status = require_equal(ctx, shapes[i].experts, experts, "its experts and the router's");
    if (!status)
      status = require_equal(ctx, shapes[i].depth, expected[i].depth, "its terms and its input's");
    if (!status)
      status = require_equal(ctx, shapes[i].columns, expected[i].columns,
                             "its rows and those that the other sizes imply");
    if (status) return status_prefix(status, "in fc%d_experts_weights, ", i + 1);
  }
  return OK;
}

static Status infer_experts(InferContext *ctx, const void *state) {
  const Experts *op = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 2, 3));
  TRY(require_rank(ctx, LOGITS, 2, 2));
  TRY(require_same_types(ctx, INPUT_BIT(LOGITS) | INPUT_BIT(ROUTER_WEIGHTS), 0));
  const Dim experts = ctx->inputs[LOGITS]->dims[1];
  const Dim routed[] = {dim_product(input->dims, 0, input->rank - 1), experts};
  TRY(require_shape(ctx, LOGITS, 2, routed));
  TRY(require_shape(ctx, ROUTER_WEIGHTS, 2, routed));
  if (dim_is_integer(experts) && experts.value < op->chosen)
    return fail(RUN_FAILED, "k is %lld, but there are only %lld experts", (long long)op->chosen,
                (long long)experts.value);
  TRY(check_projections(ctx, op, experts, input->dims[input->rank - 1]));
  return infer_same(ctx, NULL);
}

static Status prepare_experts(PrepareContext *ctx, void *state) {
  Experts *op = state;
  for (int i = 0; i < op->projection_count; i++)
    prepare_projection(ctx, &op->projections[i]);
  return OK;
}

// One expert at work. The last four arrays have a row for each of its routes.
typedef struct {
  const Experts *op;
  int64_t hidden, inner;
  const float *input;
  float *output;
  const Route *routes;
  float *rows;           // The tokens, and in the end the results
  float *gates, *values; // What fc1 and fc3 make
  float *activated;
} Job;

static void gather_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Job *job = context;
  for (int64_t row = begin; row < end; row++)
    memcpy(job->rows + row * job->hidden, job->input + job->routes[row].token * job->hidden,
           job->hidden * sizeof(float));
}

static void gate_rows(void *context, int64_t begin, int64_t end, int worker) {
  const Job *job = context;
  const Experts *op = job->op;
  const int64_t inner = job->inner, width = is_fused(op) ? 2 * inner : inner;
  for (int64_t row = begin; row < end; row++) {
    const float *gates = job->gates + row * width;
    float *to = job->activated + row * inner;
    if (op->layout == VALUES_INTERLEAVED)
      gating_kernels()->gate_pairs(&op->gating, gates, to, inner);
    else
      gating_kernels()->gate(&op->gating, gates, job->values + row * width, to, inner);
  }
}

static void add_results(void *context, int64_t begin, int64_t end, int worker) {
  const Job *job = context;
  for (int64_t row = begin; row < end; row++) {
    float *sums = job->output + job->routes[row].token * job->hidden;
    gating_kernels()->add_scaled(sums, job->rows + row * job->hidden, job->routes[row].share, sums,
                                 job->hidden);
  }
}

static void run_expert(const RunContext *ctx, Arena *scratch, Job *job, int64_t expert,
                       int64_t rows) {
  const Experts *op = job->op;
  const int64_t grain = ceil_div(TASK_FLOATS, job->hidden);
  pool_run_ranges(ctx->pool, rows, grain, gather_rows, job);
  project(ctx, scratch, &op->projections[UP], expert,
          (Gemm){.rows = rows,
                 .a = {job->rows},
                 .c = job->gates,
                 .epilogue = {.activation = op->activation}});
  if (op->layout == VALUES_SEPARATE)
    project(ctx, scratch, &op->projections[VALUES], expert,
            (Gemm){.rows = rows, .a = {job->rows}, .c = job->values});
  if (op->layout != VALUES_NONE)
    pool_run_ranges(ctx->pool, rows, ceil_div(TASK_FLOATS / 2, job->inner), gate_rows, job);
  project(ctx, scratch, &op->projections[DOWN], expert,
          (Gemm){.rows = rows, .a = {job->activated}, .c = job->rows});
  pool_run_ranges(ctx->pool, rows, grain, add_results, job);
}

static void reserve_rows(Arena *scratch, Job *job, int64_t rows) {
  const Experts *op = job->op;
  const int64_t count = saturating_mul(rows, job->inner);
  job->rows = NEW_BUFFER(scratch, float, (rows * job->hidden));
  job->activated = NEW_BUFFER(scratch, float, count);
  job->gates = job->values = is_fused(op) ? NEW_BUFFER(scratch, float, 2 * count) : job->activated;
  if (op->layout == VALUES_SECOND_HALF) job->values += job->inner;
  if (op->layout == VALUES_SEPARATE) job->values = NEW_BUFFER(scratch, float, count);
}

static Status run_experts(RunContext *ctx, const void *state) {
  const Experts *op = state;
  const Tensor *logits = ctx->inputs[LOGITS], *weights = run_input(ctx, ROUTER_WEIGHTS);
  const Router router = {.tokens = logits->dims[0],
                         .experts = logits->dims[1],
                         .chosen = op->chosen,
                         .logits = logits->data,
                         .weights = weights ? weights->data : NULL,
                         .normalizes = op->normalizes};
  const Routing routing = route_tokens(ctx->pool, ctx->scratch, &router);
  Job job = {.op = op,
             .hidden = ctx->inputs[0]->count / router.tokens,
             .inner = ctx->inputs[op->projections[UP].weights]->dims[1] / (1 + is_fused(op)),
             .input = ctx->inputs[0]->data,
             .output = ctx->outputs[0]->data};
  reserve_rows(ctx->scratch, &job, routing.most);
  memset(job.output, 0, tensor_bytes(ctx->outputs[0]));
  Arena *scratch = arena_child(ctx->scratch);
  for (int64_t expert = 0; expert < router.experts; expert++) {
    const int64_t rows = routing.starts[expert + 1] - routing.starts[expert];
    if (!rows) continue;
    job.routes = routing.routes + routing.starts[expert];
    run_expert(ctx, scratch, &job, expert, rows);
    arena_reset(scratch);
  }
  return OK;
}

// The router has the tokens on one axis, so it shares none with an input that has them on two.
static void lanes_experts(Lanes *lanes, const void *state) {
  if (lanes->inputs[0]->rank == 2)
    lane_batch(lanes, INPUT_BIT(0) | INPUT_BIT(LOGITS) | INPUT_BIT(ROUTER_WEIGHTS));
}

#define MATRICES (INPUT_BIT(2) | INPUT_BIT(4) | INPUT_BIT(6))
#define SCALES (INPUT_BIT(3) | INPUT_BIT(6) | INPUT_BIT(9))
#define EXPERTS                                                                                    \
  .min_inputs = 3, .types = TYPES_SINGLE, .flags = OP_WHOLE_BATCH, .compute = COMPUTE_WIDENED,     \
  .state_size = sizeof(Experts), .infer = infer_experts, .prepare = prepare_experts,               \
  .run = run_experts, .lanes = lanes_experts

const Operator moe_operators[] = {
    {"MoE", DOMAIN_MICROSOFT, EXPERTS, .max_inputs = 8, .parse = parse_moe, .weights = MATRICES,
     .stored_inputs = MATRICES},
    {"QMoE", DOMAIN_MICROSOFT, EXPERTS, .max_inputs = QUANTIZED_INPUTS, .parse = parse_qmoe,
     .weights = SCALES, .stored_inputs = SCALES},
    {0},
};
