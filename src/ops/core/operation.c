// The steps that every operator goes through: parsing, the shape rule and the kernel.
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "ops/core/operator.h"
#include "tensor/convert.h"

static Status check_operands(const Operator *op, const Node *node) {
  const int most_inputs = op->max_inputs ? op->max_inputs : op->min_inputs;
  const int most_outputs = op->max_outputs ? op->max_outputs : 1;
  if (node->input_count < op->min_inputs)
    return fail(INVALID_MODEL, "%d inputs are given, but at least %d are needed", node->input_count,
                op->min_inputs);
  if (node->input_count > most_inputs)
    return fail(INVALID_MODEL, "%d inputs are given, but at most %d are allowed", node->input_count,
                most_inputs);
  if (node->output_count < 1 || node->output_count > most_outputs)
    return fail(INVALID_MODEL, "%d outputs are given, but there must be from 1 to %d",
                node->output_count, most_outputs);

  const bool needs_all = most_inputs == VARIADIC && node_body_count(node) == 0;
  for (int i = 0; i < (needs_all ? node->input_count : op->min_inputs); i++)
    if (!node->inputs[i]) return fail(INVALID_MODEL, "input %d is missing", i);
  if (node->output_count == 1 && !node->outputs[0])
    return fail(INVALID_MODEL, "the output is missing");
  return OK;
}

typedef struct {
  const Operation *operation;
  ParseContext ctx;
} Parsing;

// ONNX leaves the names that start with two underscores to tools. consumed_inputs, of the opsets
// before 6, only told a runtime which memory it might reuse.
static bool is_annotation(const Attribute *attribute) {
  return !strncmp(attribute->name, "__", 2) || !strcmp(attribute->name, "consumed_inputs");
}

static Status refuse_unread(const ParseContext *ctx) {
  const Node *node = ctx->node;
  Text names = {ctx->arena};
  int count = 0;
  for (int i = 0; i < node->attribute_count; i++)
    if (!ctx->is_read[i] && !is_annotation(&node->attributes[i]))
      text_add(&names, "%s\"%s\"", count++ ? ", " : "",
               printable(ctx->arena, node->attributes[i].name));
  if (!count) return OK;
  return fail(INVALID_MODEL, "%s%s%s of opset %d is not known to take the attribute%s %s",
              node->domain, *node->domain ? "." : "", node->op_type, node->opset,
              count > 1 ? "s" : "", text_string(&names));
}

static Status call_parse(void *context) {
  Parsing *parsing = context;
  ParseContext *ctx = &parsing->ctx;
  const Operator *op = parsing->operation->op;
  const Node *node = ctx->node;
  ctx->is_read = NEW_ARRAY(ctx->arena, bool, node->attribute_count);
  if (op->parse) TRY(op->parse(ctx, parsing->operation->state));
  // An internal node has the attributes of the nodes that it replaces, which were checked there.
  if (!(op->flags & OP_OPEN_ATTRIBUTES) && strcmp(node->domain, DOMAIN_INTERNAL) != 0)
    TRY(refuse_unread(ctx));
  if (node_body_count(node) <= ctx->bodies) return OK;
  return fail(INVALID_MODEL, "an attribute holds a graph that the operator has no use for");
}

Status operation_parse(Arena *arena, const Node *node, Operation *operation) {
  if (node->delegate) {
    *operation = *node->delegate;
    return OK;
  }
  TRY(require_known_opset(node->domain, node->opset));
  const Operator *op = operator_find(node->domain, node->op_type, node->opset);
  if (!op)
    return fail(UNSUPPORTED, "there is no operator %s%s%s at opset %d", node->domain,
                *node->domain ? "." : "", node->op_type, node->opset);
  TRY(check_operands(op, node));
  *operation = (Operation){op, node, arena_zeroed(arena, 1, op->state_size)};
  if (!op->parse && !node->attribute_count) return OK;

  // Guarded, so that an error which is already waiting in the context cannot leak.
  Parsing parsing = {operation,
                     {.node = node,
                      .opset = node->opset,
                      .variant = op->variant,
                      .default_axis = op->default_axis,
                      .arena = arena}};
  Status status = guarded(call_parse, &parsing);
  if (!parsing.ctx.error || parsing.ctx.error == status) return status;
  status_free(status);
  return parsing.ctx.error;
}

static Status check_output(const Fact *output, int index) {
  int64_t dims[MAX_RANK];
  for (int axis = 0; axis < output->rank && axis < MAX_RANK; axis++)
    dims[axis] = dim_is_integer(output->dims[axis]) ? output->dims[axis].value : 1;
  Status status = tensor_check_shape(output->type, output->rank, dims);
  if (!status) return OK;
  return status_prefix(status_recode(status, RUN_FAILED), "output %d cannot be made: ", index);
}

static bool is_partial(const Fact *fact) {
  return fact->kind == KIND_TENSOR && (fact->rank < 0 || fact->type == TYPE_UNKNOWN);
}

Status operation_infer(const Operation *operation, InferContext *ctx) {
  const Operator *op = operation->op;
  for (int i = 0; i < ctx->output_count; i++)
    ctx->outputs[i] = (Fact){.rank = -1};

  bool can_tell = true;
  for (int i = 0; i < ctx->input_count; i++) {
    const Fact *input = ctx->inputs[i];
    if (!input) continue;
    const bool is_refused = input->kind != KIND_TENSOR && !(op->flags & OP_CONTAINERS);
    if (is_refused && (input->kind != KIND_OPTIONAL || !ctx->analysis))
      return fail(INVALID_MODEL, "input %d must be a tensor, not a sequence, map or optional", i);
    if (is_refused || (is_partial(input) && !(op->flags & OP_PARTIAL_FACTS))) can_tell = false;
  }
  if (op->types && ctx->input_count && ctx->inputs[0] && ctx->inputs[0]->kind == KIND_TENSOR &&
      ctx->inputs[0]->type != TYPE_DIM)
    TRY(require_type(ctx, 0, op->types));

  Status status = can_tell ? op->infer(ctx, operation->state) : OK;
  if (ctx->deferred) {
    status_free(status);
    return OK;
  }
  TRY(status);
  for (int i = 0; i < ctx->output_count; i++) {
    if (!node_output(ctx->node, i)) continue;
    TRY(check_output(&ctx->outputs[i], i));
    if (!ctx->analysis && !fact_is_concrete(&ctx->outputs[i])) ctx->deferred = true;
  }
  return OK;
}

static ElementType computed_type(Compute compute, const Tensor *tensor) {
  const TypeSet converted = compute == COMPUTE_WIDENED ? TYPES_HALF : TYPES_FLOAT;
  if (tensor->kind != KIND_TENSOR || !type_in(tensor->type, converted)) return tensor->type;
  return compute == COMPUTE_DOUBLE ? TYPE_F64 : TYPE_F32;
}

int state_input_of(const Operator *op, int output) {
  if (!input_in(output, op->state_outputs)) return -1;
  unsigned inputs = op->state_inputs;
  for (int earlier = 0; earlier < output; earlier++)
    if (input_in(earlier, op->state_outputs)) inputs &= inputs - 1;
  return __builtin_ctz(inputs);
}

static unsigned stored_outputs(const Operator *op) {
  unsigned outputs = 0;
  for (int output = 0; op->state_outputs >> output; output++) {
    const int input = state_input_of(op, output);
    if (input >= 0 && input_in(input, op->stored_inputs)) outputs |= INPUT_BIT(output);
  }
  return outputs;
}

static bool any_converted(Compute compute, const Tensor *const *tensors, int count,
                          unsigned stored) {
  for (int i = 0; i < count; i++)
    if (tensors[i] && !input_in(i, stored) &&
        computed_type(compute, tensors[i]) != tensors[i]->type)
      return true;
  return false;
}

// An input that `prepare` consumed has no data, and stays as it is.
static Status run_converted(const Operation *operation, const RunContext *ctx) {
  const Compute compute = operation->op->compute;
  const Tensor **inputs = NEW_ARRAY(ctx->scratch, const Tensor *, ctx->input_count);
  Tensor **outputs = NEW_ARRAY(ctx->scratch, Tensor *, ctx->output_count);
  for (int i = 0; i < ctx->input_count; i++) {
    const Tensor *input = inputs[i] = ctx->inputs[i];
    if (input && input->data && !input_in(i, operation->op->stored_inputs))
      inputs[i] = tensor_as(ctx->scratch, input, computed_type(compute, input));
  }
  for (int i = 0; i < ctx->output_count; i++) {
    Tensor *output = outputs[i] = ctx->outputs[i];
    if (output && computed_type(compute, output) != output->type &&
        !input_in(i, stored_outputs(operation->op)))
      outputs[i] =
          tensor_new(ctx->scratch, computed_type(compute, output), output->rank, output->dims);
  }
  RunContext converted = *ctx;
  converted.inputs = inputs;
  converted.outputs = outputs;
  TRY(operation->op->run(&converted, operation->state));
  for (int i = 0; i < ctx->output_count; i++)
    if (outputs[i] != ctx->outputs[i])
      convert_elements(outputs[i]->type, outputs[i]->data, 0, ctx->outputs[i]->type,
                       ctx->outputs[i]->data, 0, outputs[i]->count);
  return OK;
}

Status operation_run(const Operation *operation, const Shaping *shaping, RunContext *ctx) {
  ctx->plan = shaping->plan;
  if (shaping->is_empty) return OK;
  return shaping->converts ? run_converted(operation, ctx)
                           : operation->op->run(ctx, operation->state);
}

Status operation_shape(const Operation *operation, Arena *arena, const Tensor *const *inputs,
                       Tensor *const *outputs, Shaping *shaping) {
  const Node *node = operation->node;
  Fact *facts = NEW_ARRAY(arena, Fact, node->input_count + node->output_count);
  const Fact **input_facts = NEW_ARRAY(arena, const Fact *, node->input_count);
  for (int i = 0; i < node->input_count; i++) {
    if (!inputs[i]) continue;
    facts[i] = fact_of_shape(arena, inputs[i]);
    if (inputs[i]->data || !inputs[i]->count) facts[i].constant = inputs[i];
    input_facts[i] = &facts[i];
  }
  InferContext ctx = {node,        node->input_count,         node->output_count,
                      input_facts, facts + node->input_count, arena};
  TRY(operation_infer(operation, &ctx));

  *shaping = (Shaping){ctx.plan, ctx.deferred, .is_empty = !ctx.deferred};
  for (int i = 0; i < node->output_count; i++) {
    if (!outputs[i]) continue;
    *outputs[i] = ctx.deferred ? (Tensor){0} : fact_shaped(&ctx.outputs[i]);
    if (outputs[i]->count) shaping->is_empty = false;
  }
  const Operator *op = operation->op;
  shaping->converts = op->compute != COMPUTE_NATIVE && !ctx.deferred &&
                      (any_converted(op->compute, inputs, node->input_count, op->stored_inputs) ||
                       any_converted(op->compute, (const Tensor *const *)outputs,
                                     node->output_count, stored_outputs(op)));
  return OK;
}

static void *allocate_lasting(RunContext *ctx, int output, int64_t bytes) {
  return arena_buffer(ctx->lasting, bytes, 1);
}

Status operation_compute(const Operation *operation, const Shaping *shaping, RunContext *ctx) {
  static const Runner runner = {allocate_lasting};
  if (operation->op->flags & OP_VIEW) {
    if (shaping->deferred) *ctx->outputs[0] = *ctx->inputs[0];
    ctx->outputs[0]->data = ctx->inputs[0]->data;
    return OK;
  }
  for (int i = 0; i < ctx->output_count && !shaping->deferred; i++)
    if (ctx->outputs[i])
      ctx->outputs[i]->data = allocate_lasting(ctx, i, tensor_bytes(ctx->outputs[i]));
  ctx->runner = &runner;
  return operation_run(operation, shaping, ctx);
}

Status operation_evaluate(const Operation *operation, Arena *arena, Pool *pool,
                          const Tensor *const *inputs, const Tensor **outputs) {
  const Node *node = operation->node;
  const bool is_view = operation->op->flags & OP_VIEW;
  Arena *scratch = arena_child(arena);
  const Tensor **aligned = NEW_ARRAY(scratch, const Tensor *, node->input_count);
  Tensor **results = NEW_ARRAY(scratch, Tensor *, node->output_count);
  for (int i = 0; i < node->input_count; i++) {
    const bool must_copy =
        inputs[i] && inputs[i]->kind == KIND_TENSOR && !tensor_is_aligned(inputs[i]);
    aligned[i] = must_copy && !(is_view && i == 0) ? tensor_clone(scratch, inputs[i]) : inputs[i];
  }
  for (int i = 0; i < node->output_count; i++)
    outputs[i] = results[i] = node->outputs[i] ? NEW(arena, Tensor) : NULL;

  Shaping shaping;
  RunContext ctx = {
      node->input_count, node->output_count, aligned, results, NULL, pool, scratch, arena};
  Status status = operation_shape(operation, scratch, aligned, results, &shaping);
  if (!status) status = operation_compute(operation, &shaping, &ctx);
  arena_free(scratch);
  return status;
}
