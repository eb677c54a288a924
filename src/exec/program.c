#include "exec/program.h"

#include "exec/constants.h"

typedef struct {
  Arena *arena;
  const Model *model;
  Inference *inference;
  const ProgramOptions *options;
  Arena *packing;       // Scratch for one `prepare`
  const Tensor **owned; // By value id: the session's copy of a constant
} Compiler;

// One graph being compiled.
typedef struct {
  Compiler *compiler;
  Program *program;
  Map slots; // From a value's id to its slot
} Scope;

static const Tensor *own_initializer(Compiler *compiler, const Value *value) {
  if (!compiler->owned[value->id])
    compiler->owned[value->id] =
        keep_constant(compiler->arena, compiler->options->store, value, false);
  return compiler->owned[value->id];
}

static int add_slot(Scope *scope, const Tensor *constant) {
  PUSH(scope->compiler->arena, scope->program->constants, constant);
  return scope->program->constants.count - 1;
}

static int slot_of(Scope *scope, const Value *value) {
  if (!value) return NO_SLOT;
  int *slot = map_get_bytes(&scope->slots, &value->id, sizeof value->id);
  if (slot) return *slot;
  slot = NEW(scope->slots.arena, int);
  *slot = add_slot(scope, value_constant(value) ? own_initializer(scope->compiler, value) : NULL);
  map_set_bytes(&scope->slots, &value->id, sizeof value->id, slot);
  return *slot;
}

static int consumed_slot(Scope *scope, const Tensor *constant) {
  model_release_pages(scope->compiler->model, constant);
  Tensor *shape = NEW(scope->compiler->arena, Tensor);
  *shape = tensor_shaped(constant->type, constant->rank, constant->dims);
  return add_slot(scope, shape);
}

static Status prepare(Compiler *compiler, const Operation *operation, unsigned *consumed) {
  const Node *node = operation->node;
  *consumed = 0;
  if (!operation->op->prepare || compiler->options->is_claimed) return OK;
  const Fact **facts = NEW_ARRAY(compiler->options->scratch, const Fact *, node->input_count);
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i]) facts[i] = inference_fact(compiler->inference, node->inputs[i]);
  PrepareContext ctx = {.node = node,
                        .facts = facts,
                        .weights = operation->op->weights,
                        .tuning = compiler->options->tuning,
                        .store = compiler->options->store,
                        .arena = compiler->arena,
                        .scratch = compiler->packing};
  TRY(operation->op->prepare(&ctx, operation->state));
  arena_reset(compiler->packing);
  *consumed = ctx.consumed;
  return OK;
}

static Status compile_graph(Compiler *compiler, const Graph *graph, ValueList captures,
                            const Program **compiled);

// A body uses outer constants directly.
static ValueList variable_captures(Arena *arena, const Graph *body) {
  const ValueList all = graph_captures(arena, body);
  ValueList variables = {0};
  for (int i = 0; i < all.count; i++)
    if (!value_constant(all.items[i])) PUSH(arena, variables, all.items[i]);
  return variables;
}

static int input_slot(Scope *scope, const Operation *operation, int index, unsigned consumed) {
  const Compiler *compiler = scope->compiler;
  const bool *is_claimed = compiler->options->is_claimed;
  const Value *input = operation->node->inputs[index];
  const Tensor *constant = value_constant(input);
  if (!constant) return slot_of(scope, input);
  const bool is_handed_over =
      is_claimed && is_claimed[operation->node->id] && tensor_bytes(constant) > SMALL_WEIGHT_BYTES;
  if (is_handed_over || input_in(index, consumed)) return consumed_slot(scope, constant);
  if (is_claimed || !input_in(index, operation->op->weights)) return slot_of(scope, input);
  return add_slot(scope, keep_constant(compiler->arena, compiler->options->store, input, true));
}

static Status compile_node(Scope *scope, const Node *node) {
  Compiler *compiler = scope->compiler;
  Arena *arena = compiler->arena;
  Step step = {.first_body = scope->program->bodies.count, .body_count = node_body_count(node)};
  unsigned consumed;
  TRY(interrupt_poll(&compiler->options->interrupt));
  TRY(status_in_node(operation_parse(arena, node, &step.operation), node));
  TRY(status_in_node(prepare(compiler, &step.operation, &consumed), node));

  LIST(int) reads = {0};
  for (int i = 0; i < node->input_count; i++)
    PUSH(arena, reads, input_slot(scope, &step.operation, i, consumed));
  for (int index = 0; index < step.body_count; index++) {
    const ValueList captures =
        variable_captures(compiler->options->scratch, node_body(node, index));
    Body body = {.first_capture = reads.count};
    TRY(compile_graph(compiler, node_body(node, index), captures, &body.program));
    PUSH(arena, scope->program->bodies, body);
    for (int i = 0; i < captures.count; i++)
      PUSH(arena, reads, slot_of(scope, captures.items[i]));
  }
  step.reads = reads.items;
  step.read_count = reads.count;
  step.writes = NEW_ARRAY(arena, int, node->output_count);
  for (int i = 0; i < node->output_count; i++)
    step.writes[i] = slot_of(scope, node->outputs[i]);
  PUSH(arena, scope->program->steps, step);
  return OK;
}

static Status compile_graph(Compiler *compiler, const Graph *graph, ValueList captures,
                            const Program **compiled) {
  Program *program = NEW(compiler->arena, Program);
  *program = (Program){graph->inputs.count, captures.count, .output_count = graph->outputs.count};
  program->is_delegated = compiler->options->is_claimed != NULL;
  Scope scope = {compiler, program, {compiler->options->scratch}};
  program->defaults = NEW_ARRAY(compiler->arena, const Tensor *, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++) {
    const Value *input = graph->inputs.items[i];
    slot_of(&scope, input);
    if (input->initializer) program->defaults[i] = own_initializer(compiler, input);
  }
  for (int i = 0; i < captures.count; i++)
    slot_of(&scope, captures.items[i]);
  FOR_EACH_NODE(node, graph)
    TRY(compile_node(&scope, node));
  program->outputs = NEW_ARRAY(compiler->arena, int, graph->outputs.count);
  for (int i = 0; i < graph->outputs.count; i++)
    program->outputs[i] = slot_of(&scope, graph->outputs.items[i].value);
  *compiled = program;
  return OK;
}

Status program_compile(Arena *arena, const Model *model, Inference *inference,
                       const ProgramOptions *options, const Program **program) {
  Compiler compiler = {arena,
                       model,
                       inference,
                       options,
                       arena_child(options->scratch),
                       NEW_ARRAY(options->scratch, const Tensor *, model->value_limit)};
  return compile_graph(&compiler, model->graph, (ValueList){0}, program);
}
