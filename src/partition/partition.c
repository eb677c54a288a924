// Cuts the assigned partitions out of the main graph, and has their providers compile them.
#include <float.h>

#include "graph/copy.h"
#include "graph/edit.h"
#include "onnx/onnx.h"
#include "partition/screen.h"

static Node *copy_node(Graph *graph, Node *before, const Node *node, Value *const *inputs) {
  Node *copy = graph_add_node(graph, before,
                              (NodeSpec){node->op_type, node->domain, node, inputs,
                                         node->input_count, node->output_count, node->opset});
  node_copy_attributes(copy, node);
  for (int i = 0; i < node->output_count; i++)
    if (!node->outputs[i]) copy->outputs[i] = NULL;
  return copy;
}

// Gives the partition its own copy of the shape arithmetic that it reads. Otherwise a Shape and the
// Reshape that uses it would split a partition in two.
static void internalize_shapes(Partitioner *partitioner, int partition) {
  Graph *graph = partitioner->model->graph;
  Arena *scratch = arena_child(partitioner->options->scratch);
  bool *is_needed = NEW_ARRAY(scratch, bool, partitioner->model->node_limit);
  Value **copies = NEW_ARRAY(scratch, Value *, partitioner->model->value_limit);
  for (const Node *node = graph->last; node; node = node->previous) {
    if (assignment_of(partitioner, node)->partition != partition && !is_needed[node->id]) continue;
    for (int i = 0; i < node->input_count; i++)
      if (node->inputs[i] && is_shape_arithmetic(partitioner, node->inputs[i]) &&
          !is_given_length(partitioner, node, i))
        is_needed[node->inputs[i]->producer->id] = true;
  }
  FOR_EACH_NODE(node, graph) {
    Node *member = assignment_of(partitioner, node)->partition == partition ? node : NULL;
    if (is_needed[node->id]) {
      member = copy_node(graph, node, node, node->inputs);
      PUSH(partitioner->options->scratch, partitioner->nodes,
           (Assignment){SHAPE_ARITHMETIC, partition});
      for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i]) continue;
        copies[node->outputs[i]->id] = member->outputs[i];
        inference_set_fact(partitioner->inference, member->outputs[i],
                           *inference_fact(partitioner->inference, node->outputs[i]));
      }
    }
    for (int i = 0; member && i < member->input_count; i++)
      if (member->inputs[i] && copies[member->inputs[i]->id] &&
          !is_given_length(partitioner, member, i))
        node_set_input(member, i, copies[member->inputs[i]->id]);
  }
  arena_free(scratch);
}

// A partition on its way out of the main graph and into a model of its own.
typedef struct {
  Partitioner *partitioner;
  int index;
  Model *model;
  Viewer viewer;
  Map inner; // From an outer value's id
  NodeList members;
  ValueList inputs, outputs;
  int result_count; // Of the outputs. The others are only watched
  LIST(gimbal_node) claimed;
  LIST(int) claimed_ids;                 // Of their inner nodes
  LIST(const gimbal_operand *) operands; // By the id of the inner value
} Cut;

static const Declared *declaration(Cut *cut, const gimbal_operand *operand) {
  DeclaredAxis *axes = NEW_ARRAY(cut->model->arena, DeclaredAxis, operand->rank);
  for (size_t axis = 0; axis < operand->rank; axis++)
    axes[axis].size = operand->shape[axis];
  const Declared declared = {KIND_TENSOR, (ElementType)operand->type, (int)operand->rank, axes};
  return arena_copy(cut->model->arena, &declared, sizeof declared);
}

static void pair(Cut *cut, const Value *outer, Value *inner) {
  value_rename(inner, outer->name);
  map_set_bytes(&cut->inner, &outer->id, sizeof outer->id, inner);
  while (cut->operands.count <= inner->id)
    PUSH(cut->model->arena, cut->operands, NULL);
  cut->operands.items[inner->id] = view_value(&cut->viewer, outer);
}

static Value *inner_value(Cut *cut, Value *outer) {
  Value *inner = outer ? map_get_bytes(&cut->inner, &outer->id, sizeof outer->id) : NULL;
  if (inner || !outer) return inner;
  if (value_constant(outer)) {
    inner = graph_add_constant(cut->model->graph, outer->name, outer->initializer);
  } else {
    inner = graph_add_input(cut->model->graph, outer->name,
                            declaration(cut, view_value(&cut->viewer, outer)));
    PUSH(cut->inner.arena, cut->inputs, outer);
  }
  pair(cut, outer, inner);
  return inner;
}

static bool is_read_outside(const Cut *cut, const Value *value) {
  FOR_EACH_USE(use, value)
    if (!use->node || assignment_of(cut->partitioner, use->node)->partition != cut->index)
      return true;
  return false;
}

static void add_output(Cut *cut, Value *outer) {
  graph_add_output(cut->model->graph, outer->name, inner_value(cut, outer),
                   declaration(cut, view_value(&cut->viewer, outer)));
  PUSH(cut->inner.arena, cut->outputs, outer);
}

static void move_in(Cut *cut, Node *node) {
  Arena *scratch = cut->inner.arena;
  Value **inputs = NEW_ARRAY(scratch, Value *, node->input_count);
  for (int i = 0; i < node->input_count; i++)
    inputs[i] = inner_value(cut, node->inputs[i]);
  const Node *copy = copy_node(cut->model->graph, NULL, node, inputs);
  for (int i = 0; i < node->output_count; i++) {
    Value *output = node->outputs[i];
    if (output) pair(cut, output, copy->outputs[i]);
    if (output && is_read_outside(cut, output)) add_output(cut, output);
  }
  PUSH(scratch, cut->members, node);
  if (assignment_of(cut->partitioner, node)->owner == SHAPE_ARITHMETIC) return;
  PUSH(cut->model->arena, cut->claimed, view_node(&cut->viewer, node));
  PUSH(scratch, cut->claimed_ids, copy->id);
}

static const gimbal_operand *const *view_list(Cut *cut, ValueList values) {
  const gimbal_operand **operands =
      NEW_ARRAY(cut->model->arena, const gimbal_operand *, values.count);
  for (int i = 0; i < values.count; i++)
    operands[i] = view_value(&cut->viewer, values.items[i]);
  return operands;
}

// Makes outputs of the values to be watched. Returns the limit of each input and output.
static const float *add_checks(Cut *cut) {
  const CheckList checks =
      plan_checks(cut->partitioner, cut->inner.arena, cut->members, cut->inputs);
  float *limits = NEW_ARRAY(cut->model->arena, float, checks.count + cut->outputs.count);
  float *of_outputs = limits + cut->inputs.count;
  for (int i = 0; i < cut->outputs.count; i++)
    of_outputs[i] = FLT_MAX;
  for (int i = 0; i < cut->inputs.count; i++)
    limits[i] = checks.items[i].limit;
  for (int i = cut->inputs.count; i < checks.count; i++) {
    int output = 0;
    while (output < cut->outputs.count && cut->outputs.items[output] != checks.items[i].value)
      output++;
    if (output == cut->outputs.count) add_output(cut, checks.items[i].value);
    of_outputs[output] = checks.items[i].limit;
  }
  return limits;
}

static void release_compiled(void *resource) {
  const Partition *partition = resource;
  partition->provider->table->release_compiled(partition->compiled);
}

static Status compile(Cut *cut, Partition *partition) {
  Arena *arena = cut->model->arena, *scratch = cut->inner.arena;
  const Provider *provider = partition->provider;
  const float *limits = provider_needs_ordinary_values(provider) ? add_checks(cut) : NULL;
  gimbal_partition *description = NEW(arena, gimbal_partition);
  *description = (gimbal_partition){
      cut->claimed.items,        view_list(cut, cut->inputs), view_list(cut, cut->outputs),
      cut->claimed.count,        cut->inputs.count,           cut->outputs.count,
      cut->viewer.operands.count};
  if (provider->table->wants_onnx) {
    TRY(onnx_serialize(cut->model, scratch, NULL, &description->onnx_size));
    uint8_t *bytes = NEW_BUFFER(scratch, uint8_t, description->onnx_size);
    TRY(onnx_serialize(cut->model, scratch, bytes, &description->onnx_size));
    description->onnx = bytes;
  }
  partition->description = description;
  bool *is_length = NEW_ARRAY(arena, bool, cut->inputs.count);
  for (int i = 0; i < cut->inputs.count; i++)
    is_length[i] = is_shape_arithmetic(cut->partitioner, cut->inputs.items[i]);
  partition->is_length = is_length;
  partition->weights = cut->operands.items;
  partition->views = NEW_ARRAY(arena, const gimbal_node *, cut->model->node_limit);
  bool *is_claimed = NEW_ARRAY(scratch, bool, cut->model->node_limit);
  for (int i = 0; i < cut->claimed.count; i++) {
    partition->views[cut->claimed_ids.items[i]] = &cut->claimed.items[i];
    is_claimed[cut->claimed_ids.items[i]] = true;
  }
  TRY(program_compile(arena, cut->model, NULL,
                      &(ProgramOptions){.scratch = scratch, .is_claimed = is_claimed},
                      &partition->program));
  if (limits) partition->screen = screen_new(arena, partition->program, limits);

  gimbal_failure failure = {0};
  if (!provider->table->compile(provider->instance, description, cut->partitioner->options->threads,
                                &partition->compiled, &failure))
    return provider_error(provider->name, &failure);
  arena_defer(arena, release_compiled, partition);
  return OK;
}

static void replace_members(Cut *cut, const Partition *partition) {
  Partitioner *partitioner = cut->partitioner;
  Arena *arena = cut->model->arena;
  Node *node = graph_add_node(partitioner->model->graph, NULL,
                              (NodeSpec){"Partition", DOMAIN_INTERNAL, NULL, cut->inputs.items,
                                         cut->inputs.count, cut->result_count});
  PUSH(partitioner->options->scratch, partitioner->nodes, (Assignment){ON_CPU, NO_PARTITION});
  const NodeOrigin origin = {arena_format(arena, "%s_%d", partition->provider->name, cut->index),
                             "Partition", cut->outputs.items[0]->name, node->id};
  node->origin = arena_copy(arena, &origin, sizeof origin);
  node->delegate = delegate_new(arena, partition, node);
  declare_states(partitioner, partition->provider, node, cut->outputs.items);
  for (int i = 0; i < cut->result_count; i++)
    node_swap_outputs(node, i, cut->outputs.items[i]->producer, cut->outputs.items[i]->slot);
  for (int i = cut->members.count - 1; i >= 0; i--)
    node_remove(cut->members.items[i]);
}

// Leaves the members where they are. Takes over the error.
static void return_to_cpu(Cut *cut, Status error) {
  const Partitioner *partitioner = cut->partitioner;
  const char *reason = arena_string(cut->model->arena, status_message(error));
  status_free(error);
  for (int i = 0; i < cut->members.count; i++) {
    Assignment *assignment = assignment_of(partitioner, cut->members.items[i]);
    if (assignment->owner == SHAPE_ARITHMETIC) continue;
    assignment->owner = ON_CPU;
    NodePlacement *placement = &partitioner->placements->items[assignment->placement];
    *placement = (NodePlacement){placement->origin, CPU_PROVIDER, reason, placement->domain};
  }
}

static Status hand_over(Partitioner *partitioner, int index) {
  const Model *outer = partitioner->model;
  Arena *scratch = arena_child(partitioner->options->scratch);
  Cut cut = {partitioner, index, model_new(outer->arena), {partitioner, {outer->arena}}, {scratch}};
  cut.model->ir_version = outer->ir_version;
  for (int i = 0; i < outer->opsets.count; i++)
    model_set_opset(cut.model, outer->opsets.items[i].domain, outer->opsets.items[i].version);
  FOR_EACH_NODE(node, outer->graph)
    if (assignment_of(partitioner, node)->partition == index) move_in(&cut, node);

  cut.result_count = cut.outputs.count;
  Model *for_cpu = model_copy(outer->arena, cut.model);

  Partition *partition = NEW(outer->arena, Partition);
  partition->log = partitioner->options->log;
  partition->provider = partitioner->options->providers.items[partitioner->owners.items[index]];
  Status refusal = compile(&cut, partition);
  if (refusal) {
    return_to_cpu(&cut, refusal);
  } else {
    if (!partitioner->options->forbids_cpu)
      TRY(fallback_compile(for_cpu, scratch, partitioner->options, &partition->fallback));
    log_message(partition->log, LOG_INFO, "%s runs partition %d: %d nodes, %d inputs, %d outputs",
                partition->provider->name, index, cut.claimed.count, cut.inputs.count,
                cut.result_count);
    replace_members(&cut, partition);
  }
  arena_free(scratch);
  return OK;
}

static void report_fallbacks(const Partitioner *partitioner, NodePlacementList placements) {
  const Log *log = partitioner->options->log;
  int count = 0;
  for (int i = 0; i < placements.count; i++) {
    const NodePlacement *placement = &placements.items[i];
    if (!placement->reason || placement->reason == SHAPE_ARITHMETIC_REASON) continue;
    log_message(log, count++ ? LOG_INFO : LOG_WARNING, "%s falls back to the CPU: %s",
                origin_describe(partitioner->options->scratch, placement->origin),
                placement->reason);
  }
  if (count > 1)
    log_message(log, LOG_WARNING,
                "%d of %d nodes fall back to the CPU; `gimbal inspect --provider` lists them",
                count, placements.count);
}

Status partition_model(Model *model, Inference *inference, const PartitionOptions *options,
                       NodePlacementList *placements) {
  for (int i = 0; i < options->providers.count; i++)
    arena_defer(model->arena, provider_release, provider_retain(options->providers.items[i]));
  TRY(fuse_for_providers(model, inference, options));
  graph_remove_dead(model->graph);
  Partitioner partitioner = {model, inference, options, .placements = placements};
  assign_nodes(&partitioner);
  for (int i = 0; i < partitioner.owners.count; i++)
    internalize_shapes(&partitioner, i);
  graph_remove_dead(model->graph);
  for (int i = 0; i < partitioner.owners.count; i++)
    TRY(hand_over(&partitioner, i));
  report_fallbacks(&partitioner, *placements);
  TRY(graph_sort(model->graph));
  graph_remove_dead(model->graph);
  return OK;
}
