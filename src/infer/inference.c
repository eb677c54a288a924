#include "infer/state.h"

// Loops revisit their bodies until shapes settle, which nesting makes exponential. Past this many
// visits for each node of the model, bodies yield unknowns.
enum { BODY_VISITS_PER_NODE = 64 };

static ValueEntry *value_entry(Inference *inference, const Value *value) {
  while (inference->values.count <= value->id)
    PUSH(inference->arena, inference->values, (ValueEntry){0});
  return &inference->values.items[value->id];
}

static NodeEntry *new_node_entry(Inference *inference, const Node *node) {
  while (inference->nodes.count <= node->id)
    PUSH(inference->arena, inference->nodes, NULL);
  return inference->nodes.items[node->id] = NEW(inference->arena, NodeEntry);
}

static const NodeEntry *node_entry(const Inference *inference, const Node *node) {
  return node->id < inference->nodes.count ? inference->nodes.items[node->id] : NULL;
}

void inference_set_fact(Inference *inference, const Value *value, Fact fact) {
  if (fact.kind == KIND_TENSOR && fact.rank < 0 && !fact.lost_at) fact.lost_at = value->id;
  complete_contents(inference, &fact, value->id);
  const Fact *stored = arena_copy(inference->arena, &fact, sizeof fact);
  *value_entry(inference, value) = (ValueEntry){value, stored, value_constant(value)};
}

static Fact constant_fact(Inference *inference, const Value *value) {
  Fact fact = fact_of_shape(inference->arena, value->initializer);
  for (int axis = 0; axis < fact.rank; axis++)
    fact.dims[axis].origin = value->id;
  const bool has_elements = !value->halves || value->initializer->data;
  if (has_elements && tensor_is_aligned(value->initializer)) fact.constant = value->initializer;
  return fact;
}

static Fact declared_fact(Inference *inference, const Declared *declared, int32_t id) {
  if (!declared) return (Fact){.rank = -1};
  Fact fact = {declared->kind, declared->type, .rank = -1};
  if (declared->kind == KIND_SEQUENCE && declared->element) fact.type = declared->element->type;
  if (declared->kind != KIND_TENSOR || declared->rank < 0 || declared->rank > MAX_RANK) return fact;

  fact.rank = declared->rank;
  fact.dims = NEW_ARRAY(inference->arena, Dim, fact.rank);
  for (int axis = 0; axis < fact.rank; axis++) {
    const DeclaredAxis *stated = &declared->axes[axis];
    if (stated->size >= 0)
      fact.dims[axis] = dim_of(stated->size);
    else if (stated->symbol && !inference->options.distinct_axes)
      fact.dims[axis] = dim_symbol(inference->analysis.dims, stated->symbol, id);
    else
      fact.dims[axis] = dim_unknown(inference->analysis.dims, id, true);
    fact.dims[axis].origin = id;
  }
  return fact;
}

const Fact *inference_fact(Inference *inference, const Value *value) {
  const ValueEntry *entry = value_entry(inference, value);
  const Tensor *constant = value_constant(value);
  if (constant && entry->initializer != constant)
    inference_set_fact(inference, value, constant_fact(inference, value));
  else if (!entry->fact)
    inference_set_fact(inference, value, (Fact){.rank = -1});
  return value_entry(inference, value)->fact;
}

static const Fact **facts_of(Inference *inference, Arena *arena, Value *const *values, int count) {
  const Fact **facts = NEW_ARRAY(arena, const Fact *, count);
  for (int i = 0; i < count; i++)
    if (values[i]) facts[i] = inference_fact(inference, values[i]);
  return facts;
}

static void free_status(void *status) { status_free(status); }

static Status record_failure(Inference *inference, const Node *node, Status status) {
  const bool is_fatal = !inference->options.tolerant && !node->graph->owner;
  if (is_fatal || status_code(status) == OUT_OF_MEMORY) return status_in_node(status, node);
  arena_defer(inference->arena, free_status, status);
  PUSH(inference->arena, inference->failures,
       (InferenceFailure){node, status_code(status), status_message(status)});
  return OK;
}

// An output of unknown rank owes that to the first input that has one, or else to its own node.
static int32_t inherited_loss(const InferContext *ctx) {
  for (int i = 0; i < ctx->input_count; i++)
    if (ctx->inputs[i] && ctx->inputs[i]->rank < 0) return ctx->inputs[i]->lost_at;
  return 0;
}

Status inference_visit(Inference *inference, const Node *node) {
  Arena *arena = inference->arena;
  InferContext ctx = {node,
                      node->input_count,
                      node->output_count,
                      facts_of(inference, arena, node->inputs, node->input_count),
                      NEW_ARRAY(arena, Fact, node->output_count),
                      arena,
                      &inference->analysis};
  NodeEntry *entry = new_node_entry(inference, node);
  Status status = operation_parse(arena, node, &entry->operation);
  entry->is_parsed = !status;
  if (!status) status = operation_infer(&entry->operation, &ctx);
  entry->has_failed = status != OK;
  if (status)
    TRY(record_failure(inference, node, status));
  else
    track_contents(inference, &entry->operation, &ctx);

  for (int i = 0; i < node->output_count; i++) {
    if (!node->outputs[i]) continue;
    Fact fact = entry->has_failed ? (Fact){.rank = -1} : ctx.outputs[i];
    if (fact.rank < 0 && !fact.lost_at) fact.lost_at = inherited_loss(&ctx);
    inference_set_fact(inference, node->outputs[i], fact);
  }
  return OK;
}

// Facts from an earlier visit may rest on shapes that no longer hold.
static void forget_graph(Inference *inference, const Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++)
    inference_set_fact(inference, graph->inputs.items[i], (Fact){.rank = -1});
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->output_count; i++)
      if (node->outputs[i]) value_entry(inference, node->outputs[i])->fact = NULL;
    for (int body = 0; body < node_body_count(node); body++)
      forget_graph(inference, node_body(node, body));
  }
}

static void visit_body(Analysis *analysis, const Graph *body, const Fact *inputs, Fact *outputs) {
  Inference *inference = (Inference *)analysis;
  forget_graph(inference, body);
  if (inference->body_budget > 0) {
    for (int i = 0; i < body->inputs.count; i++)
      inference_set_fact(inference, body->inputs.items[i], inputs[i]);
    FOR_EACH_NODE(node, body) {
      inference->body_budget--;
      Status status = inference_visit(inference, node);
      status_free(status);
      if (status) unwind_out_of_memory(0); // The only error that a body does not just record
    }
  }
  for (int i = 0; i < body->outputs.count; i++)
    outputs[i] = *inference_fact(inference, body->outputs.items[i].value);
}

static void add_constraint(Analysis *analysis, const Node *node, Dim a, Dim b) {
  Inference *inference = (Inference *)analysis;
  PUSH(inference->arena, inference->constraints, (Constraint){node, a, b});
}

static void refill_budget(Inference *inference) {
  inference->body_budget = (int64_t)BODY_VISITS_PER_NODE * inference->model->node_limit;
}

Inference *inference_new(Arena *arena, const Model *model, InferenceOptions options) {
  Inference *inference = NEW(arena, Inference);
  *inference = (Inference){{dim_pool_new(arena), add_constraint, visit_body, options.distinct_axes},
                           arena,
                           model,
                           options};
  refill_budget(inference);
  for (int i = 0; i < model->graph->inputs.count; i++) {
    const Value *input = model->graph->inputs.items[i];
    inference_set_fact(inference, input, declared_fact(inference, input->declared, input->id));
  }
  return inference;
}

Status inference_run(Inference *inference) {
  inference->constraints.count = inference->failures.count = 0;
  refill_budget(inference);
  FOR_EACH_NODE(node, inference->model->graph)
    TRY(inference_visit(inference, node));
  return OK;
}

DimPool *inference_dims(Inference *inference) { return inference->analysis.dims; }
ConstraintList inference_constraints(const Inference *inference) { return inference->constraints; }
InferenceFailureList inference_failures(const Inference *inference) { return inference->failures; }

const Value *inference_value(const Inference *inference, int32_t id) {
  return id > 0 && id < inference->values.count ? inference->values.items[id].value : NULL;
}

const Operation *inference_operation(const Inference *inference, const Node *node) {
  const NodeEntry *entry = node_entry(inference, node);
  return entry && entry->is_parsed ? &entry->operation : NULL;
}

static bool ranks_are_known(const Fact *const *facts, int count) {
  for (int i = 0; i < count; i++)
    if (facts[i] && facts[i]->kind == KIND_TENSOR && facts[i]->rank < 0) return false;
  return true;
}

bool inference_lanes(Inference *inference, const Node *node, Arena *arena, Lanes *lanes) {
  *lanes = lanes_new(
      arena, facts_of(inference, arena, node->inputs, node->input_count), node->input_count,
      facts_of(inference, arena, node->outputs, node->output_count), node->output_count);
  const NodeEntry *entry = node_entry(inference, node);
  if (!entry || entry->has_failed || !ranks_are_known(lanes->inputs, lanes->input_count) ||
      !ranks_are_known(lanes->outputs, lanes->output_count))
    return false;
  if (entry->operation.op->lanes) entry->operation.op->lanes(lanes, entry->operation.state);
  return true;
}
